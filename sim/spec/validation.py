"""A resolved document becomes a scenario, or one message that says what is wrong."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sim.spec.errors import ScenarioError

T = TypeVar("T", bound=BaseModel)
_MOST_FAULTS = 3


def validate(section: type[T], document: dict[str, Any]) -> T:
    """The `section` built from a document, or one ScenarioError that names its first faults."""
    try:
        return section.model_validate(document)
    except ValidationError as error:
        faults: dict[str, str] = {}
        for fault in error.errors():
            # Pydantic names the branch of a union among the keys; those hold brackets.
            key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
            faults.setdefault(key, _describe(fault))
        # A fabric's fault shows twice when it comes with the device.
        told = {text: f"{key}: {text}" if key else text for key, text in reversed(faults.items())}
        missing = [key for key, text in faults.items() if text == _MISSING]
        if missing:
            told[_MISSING] = f"{', '.join(missing)}: {_MISSING}"
        raise ScenarioError("; ".join(list(reversed(told.values()))[:_MOST_FAULTS])) from None


_MISSING = "missing; add it to the file or give it with --set"


def _describe(fault: Any) -> str:
    value = str(fault["input"])[:60]
    match fault["type"]:
        case "missing":
            return _MISSING
        case "value_error":
            return str(fault["ctx"]["error"])
        case "less_than_equal":
            return f"{value} is past the limit of {fault['ctx']['le']:,}"
        case "model_type" | "dict_type":
            return f"expected a mapping of keys to values, not '{value}'"
        case "tuple_type":
            return f"expected a list such as [a, b], not '{value}'"
    return f"{fault['msg'].replace('Input should', 'must')}, not '{value}'"
