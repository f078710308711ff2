"""The JSON Schema of a scenario as it is written, with presets' names and `base`."""

from typing import Any

from sim.spec import presets
from sim.spec.scenario import Scenario

_NAMED = {"model": "Model", "cluster": "Cluster", "software": "Software", "device": "Device"}


def file_schema() -> dict[str, Any]:
    """The JSON Schema of a scenario file, in which every key is optional."""
    schema = Scenario.model_json_schema()
    sections = schema["$defs"]
    for section in (schema, *sections.values()):
        section.pop("required", None)  # any key may come from a base
    for kind, section in (("scenario", schema), *((kind, sections[title]) for kind, title in _NAMED.items())):
        name = {"type": "string", "description": "A preset or a file", "examples": presets.names(kind)}
        section["properties"]["base"] = name
        if kind != "scenario":
            holder = (sections["Cluster"] if kind == "device" else schema)["properties"]
            holder[kind] = {"anyOf": [name, holder[kind]]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
