"""What a scenario asks of a trace file."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sim.formats.tables import column_name
from sim.spec.errors import ScenarioError
from sim.spec.scenario import Scenario

_SPELLINGS = {
    "step": "steps iter iteration iterations",
    "micro_batch": "micro_batches microbatch mb",
    "layer": "layers layer_id layer_idx layer_index",
    "source": "sources sender senders source_rank src",
    "expert": "experts expert_id expert_idx expert_index",
    "tokens": "token count counts num_tokens token_count",
    "k": "top_k topk",
}
NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in [name, *others.split()]}


def canonical(name: str) -> str:
    """Our name for a column, an axis or a key of trace_select."""
    return NAMES.get(column_name(name), column_name(name))


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first `most` values joined by commas, for a message."""
    texts = [str(value)[:40] for value in values]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def axis_names(axes: Sequence[str]) -> tuple[str, ...]:
    """An axis of ranks can only be the senders; a column of ranks might be the receivers."""
    return tuple("source" if canonical(axis) in ("rank", "ranks") else canonical(axis) for axis in axes)


@dataclass(frozen=True)
class Request:
    """All that reading a trace depends on: the path, trace_select, trace_axes and the model's sizes."""

    path: Path
    selection: tuple[tuple[str, str], ...]
    axes: tuple[str, ...] | None
    layers: int
    moe_layers: tuple[int, ...]
    mtp_layers: int
    experts: int
    top_k: int

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        """The request of a scenario that has routing.trace and a model with experts."""
        model, routing = scenario.model, scenario.routing
        if routing.trace is None or model.moe is None:
            raise ScenarioError("reading a trace needs routing.trace and a model with experts")
        selection = {canonical(key): value.strip() for key, value in (routing.trace_select or {}).items()}
        return cls(
            path=Path(routing.trace),
            selection=tuple(sorted(selection.items())),
            axes=axis_names(routing.trace_axes) if routing.trace_axes else None,
            layers=model.layers,
            moe_layers=tuple(model.moe_layers),
            mtp_layers=model.mtp_layers,
            experts=model.moe.experts,
            top_k=model.moe.top_k,
        )

    def select(self, offered: Collection[str]) -> dict[str, str]:
        """routing.trace_select as a dict. A key that is not among `offered` is an error."""
        for key, _ in self.selection:
            if key not in offered:
                raise ScenarioError(
                    f"{self.path}: routing.trace_select names '{key}', which this trace lacks; "
                    f"remove it, or choose from {listing(offered)}"
                )
        return dict(self.selection)

    def refuse_axes(self) -> None:
        """Refuse routing.trace_axes, for a format that names its own axes."""
        if self.axes:
            raise ScenarioError(f"{self.path}: this format names its own axes; remove routing.trace_axes")

    def wrong_experts(self, where: object, found: str) -> ScenarioError:
        """The error for a trace with another number of experts than the model."""
        return ScenarioError(
            f"{where}: {found}, but the model has {self.experts} experts, 0 to {self.experts - 1}; "
            "use a trace of this model, or set model.moe.experts"
        )

    def wrong_top_k(self, where: object, found: object) -> ScenarioError:
        """The error for a trace with another top_k than the model."""
        return ScenarioError(
            f"{where}: a token has {found} experts, but the model's top_k is {self.top_k}; "
            "use a trace of this model, or set model.moe.top_k"
        )
