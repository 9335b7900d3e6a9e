"""Energy from a meter's trace, for each time that a marker pin was high."""

from hushcount.device.energy.windows import EnergyWindow, measure_trace

__all__ = ["EnergyWindow", "measure_trace"]
