"""SGLang's expert statistics as JSON: `logical_count`, with all-zero rows for dense layers."""

from sim.formats.tables import TABLE_BYTES
from sim.formats.traces import arrays, json_text
from sim.formats.traces.recording import Recording
from sim.formats.traces.request import Request, listing
from sim.spec.documents import read_bytes
from sim.spec.errors import ScenarioError

KEY = "logical_count"
AXES = ("step", "layer", "expert")


def read(request: Request) -> Recording:
    """The token counts [step, layer, expert], or their last axes, in SGLang's JSON."""
    path = request.path
    document = json_text.parse(read_bytes(path, TABLE_BYTES), path)
    if isinstance(document, dict) and KEY not in document:
        raise ScenarioError(
            f"{path}: no '{KEY}' among its keys ({listing(document)}); "
            "give the recorder's statistics, not a placement or a config"
        )
    where = f"{path}, {KEY}"
    nested = document[KEY] if isinstance(document, dict) else document
    values = json_text.number_array(nested, where, len(request.axes or AXES))
    return arrays.read(arrays.Array(where, values, AXES[-values.ndim :]), request)
