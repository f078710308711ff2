"""Chrome trace JSON: one file for Perfetto, or one for each rank for HolisticTraceAnalysis."""

from sim.formats.chrome_trace.writing import write_chrome_trace, write_hta_traces

__all__ = ["write_chrome_trace", "write_hta_traces"]
