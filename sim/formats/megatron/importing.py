"""A Megatron launch script or training log as a scenario."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sim.formats.megatron import log, unknowns, unmodelled
from sim.formats.megatron.flags import DEGREE_FLAGS, Flags, Launch, Unknown
from sim.formats.megatron.job_keys import job_keys
from sim.formats.megatron.mixer_keys import mixer_keys
from sim.formats.megatron.model_keys import model_keys
from sim.formats.plain_text import LOG_BYTES, read_text
from sim.spec.errors import ScenarioError
from sim.spec.resolve import Document, merge
from sim.spec.units import parse_count

_FLAG_OF_KEY = {
    "model.layers": "num-layers",
    "model.hidden": "hidden-size",
    "model.ffn_hidden": "ffn-hidden-size",
    **{f"layout.{axis}": flag for axis, flag in DEGREE_FLAGS.items()},
    "training.seq_len": "seq-length",
    "training.micro_batch": "micro-batch-size",
    "training.global_batch": "global-batch-size",
}


@dataclass(frozen=True)
class Imported:
    """The scenario read from a script or log, with what the file leaves open and what was left out."""

    document: Document  # a scenario, but for the missing keys
    missing: dict[str, str]  # each dotted key that must still be given, and why
    unmodelled: tuple[str, ...]  # flags that change speed or memory and are left out
    notes: tuple[str, ...]
    measured: Document | None  # from a log: step_time_s or oom, peak_memory_bytes, reserved_memory_bytes

    def check_complete(self) -> None:
        """Raise if any key is missing, since a scenario's own defaults must not stand in for it."""
        if self.missing:
            needs = "; ".join(f"--set {key}=... ({why})" for key, why in self.missing.items())
            raise ScenarioError(f"{self.document['name']}: still needs {needs}")


def import_megatron(
    path: str | Path,
    overrides: Mapping[str, object] | None = None,
    variables: Mapping[str, str] | None = None,
    launch: int = 1,
) -> Imported:
    """The scenario that a Megatron launch script, YAML file of flags or training log describes.

    `overrides` are the dotted keys that the caller will lay over the document; they are not asked for.
    `variables` is a script's environment, with "1", "2"... for its arguments. `launch` chooses among the runs
    of a script that has several.
    """
    return import_text(read_text(Path(path), LOG_BYTES), Path(path), overrides, variables, launch)


def import_text(
    text: str,
    path: Path,
    overrides: Mapping[str, object] | None = None,
    variables: Mapping[str, str] | None = None,
    launch: int = 1,
) -> Imported:
    """As `import_megatron`, for a caller that has already read the file, since a log can be large."""
    given = _dotted(overrides or {})
    try:
        found = _read_launch(path, text, variables or {}, launch)
        return _translate(_completed(found, given), given, path.stem)
    except ScenarioError as error:
        named = str(error).startswith((str(path), f"{path.name}, line"))
        raise ScenarioError(str(error) if named else f"{path}: {error}") from None


def _dotted(overrides: Mapping[str, object]) -> Document:
    """The given keys, with those inside a mapping of values."""
    given: Document = {}
    for key, value in overrides.items():
        if isinstance(value, Mapping) and "base" not in value:
            given |= _dotted({f"{key}.{inner}": each for inner, each in value.items()})
        else:
            given[key.strip().lower().removesuffix(".base")] = value
    return given


def _completed(launch: Launch, given: Document) -> Launch:
    """The launch with given sizes for flags that it leaves open, since other keys follow from them."""
    counts = {}
    for key in given.keys() & {*_FLAG_OF_KEY, "cluster.devices"}:
        with suppress(ValueError):  # the scenario reports it
            counts[key] = parse_count(given[key])
    values = dict(launch.flags.values)
    for key, flag in _FLAG_OF_KEY.items():
        if key in counts and not unknowns.is_known(values.get(flag, [])):
            values[flag] = [str(counts[key])]
    return replace(launch, flags=Flags(values), devices=counts.get("cluster.devices", launch.devices))


def _read_launch(path: Path, text: str, variables: Mapping[str, str], launch: int) -> Launch:
    if log.is_log(text):
        return log.read_log(text)
    from sim.formats.megatron import script  # loads the bash parser

    if path.suffix.lower() in (".yaml", ".yml"):
        return script.read_yaml(path, variables)
    if path.suffix.lower() in (".log", ".out"):
        raise ScenarioError("no arguments block; give the log of rank 0 from its first line")
    return script.read_script(path, text, variables, launch)


def _translate(launch: Launch, given: Document, name: str) -> Imported:
    flags = launch.flags
    unmodelled.refuse_other_architectures(flags)
    values: Document = {"name": name}
    missing = {}
    for key, work_out in (model_keys(flags) | mixer_keys(flags) | job_keys(flags, launch.devices)).items():
        try:
            values[key] = work_out()
        except Unknown as reason:
            missing[key] = str(reason)
    document: Document = {}
    for key, value in (values | launch.settings).items():
        section, dot, inner = key.partition(".")
        if value is not None:
            document = merge(document, {section: {inner: value} if dot else value})
    left_out = unmodelled.unmodelled(flags, launch.devices)
    notes = [*launch.notes, *([] if launch.lists_defaults else unmodelled.doubts(flags))]
    missing = {key: why for key, why in missing.items() if not _is_given(key, given | launch.settings)}
    return Imported(document, missing, tuple(left_out), tuple(notes), launch.measured)


def _is_given(key: str, given: Document) -> bool:
    """Whether a key is given: by itself, by a key inside it, or by a preset for its section."""
    return any(f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in given)
