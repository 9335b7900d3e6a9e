"""Energy from a meter's trace, for each time that a marker pin was high."""

from hushcount.device.energy.windows import MarkedWindow, measure_trace

__all__ = ["MarkedWindow", "measure_trace"]
