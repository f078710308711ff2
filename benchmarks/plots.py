"""The small figures in docs/images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Points = Mapping[str, Sequence[tuple[float, float]]]
COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#D55E00",
)  # Okabe and Ito's, safe for colour blindness


def axes(x_label: str, y_label: str, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    plot = Figure(size, layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    plot.set_prop_cycle(color=COLOURS)
    plot.spines[["top", "right"]].set_visible(False)
    return plot


def save(plot: Axes, path: Path) -> None:
    if plot.get_legend_handles_labels()[0]:
        plot.legend(frameon=False)
    assert isinstance(plot.figure, Figure)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "stepsim"}):
        plot.figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def scatter(path: Path, points: Points, x_label: str, y_label: str) -> None:
    """On logarithmic axes, with the line on which the two agree."""
    plot = axes(x_label, y_label, (5.0, 5.0))
    for name, pairs in points.items():
        plot.loglog(*zip(*pairs, strict=True), ".", label=name, alpha=0.7)
    plot.axline((1, 1), (10, 10), color="grey", linewidth=0.8)
    save(plot, path)
