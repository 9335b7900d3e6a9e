"""Hiding how long some work took, by waiting until it has taken a fixed time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Padding:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._worked = seconds, 0.0

    @contextmanager
    def hiding(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._worked += time.monotonic() - began

    @property
    def rest(self) -> float:
        """Seconds to wait. Work that overruns is padded to a whole multiple, and so tells no more than that number."""
        return self.seconds - self._worked % self.seconds
