"""Routing traces, in and out. Each format's reader gives a `Recording`, which `checks` makes a `Trace`."""

from sim.formats.traces.reading import read_trace, trace_identity
from sim.formats.traces.saving import save_trace
from sim.formats.traces.writing import write_trace

__all__ = ["read_trace", "save_trace", "trace_identity", "write_trace"]
