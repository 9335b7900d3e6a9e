"""The reports that people's devices would send, made by the devices' own C."""

from hushcount.study.simulate.run import Simulated, simulate

__all__ = ["Simulated", "simulate"]
