"""`study.lock`: the integers that ship. The device, the decoder and the stated ε all come from it."""

from hushcount.lock.format import Lock, LockedMeasure, parse_lock
from hushcount.lock.make import current, update

__all__ = ["Lock", "LockedMeasure", "current", "parse_lock", "update"]
