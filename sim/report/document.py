"""A page's parts, and the one self-contained file that they become."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined

from sim.report.charts import Spec

MOST_ROWS = 1000


class Tile(NamedTuple):
    name: str
    figure: str
    remark: str = ""


class Table(NamedTuple):
    """The first `left` columns are text; the rest are figures."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    charts: Sequence[Spec] = ()
    sentences: Sequence[str] = ()
    table: Table | None = None
    timeline: Spec | None = None
    side_by_side: bool = False


def page(
    title: str,
    subtitle: str,
    sections: Sequence[Section | None],
    tiles: Sequence[Tile] = (),
    warnings: Sequence[str] = (),
) -> str:
    from plotly.offline import get_plotlyjs

    parts = {"title": title, "subtitle": subtitle, "tiles": tiles, "warnings": warnings}
    return render(
        "page.html",
        **parts,
        sections=list(filter(None, sections)),
        plotly=get_plotlyjs(),
        most_rows=MOST_ROWS,
    )


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("sim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_function"] = _json
    templates.policies["json.dumps_kwargs"] = {}
    return templates


def _json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
