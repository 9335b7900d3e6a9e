"""Our matrices are small. BLAS's threads gain nothing on them, and on a busy computer they waste most of the time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@contextmanager
def one_thread() -> Iterator[None]:
    """It also works as a decorator. Afterwards the caller's own setting is back."""
    with _controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _controller() -> Any:
    import numpy  # noqa: F401 (The controller sees only the libraries that are loaded.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
