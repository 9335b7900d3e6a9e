"""Progress and notices. They go to standard error, so that standard output holds only results."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

FIRST_WAIT_SECONDS = 5.0
_QUIET_SECONDS = 2.0  # Quicker work says nothing in a log.


class Listener(Protocol):
    def notice(self, message: str) -> None: ...

    def progress(self, description: str, total: int) -> Callable[[int], None]: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_held: ContextVar[tuple[list[str], _Pace] | None] = ContextVar("held", default=None)


@contextmanager
def told_to(listener: Listener) -> Iterator[None]:
    """Within the block, this thread's notices and progress go there instead, as for a page."""
    before = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(before)


@contextmanager
def held(progress_lines: int = 0) -> Iterator[list[str]]:
    """This thread's notices go to the caller, unless the work fails, which they may explain."""
    kept: list[str] = []
    before = _held.set((kept, _Pace(progress_lines)))
    try:
        yield kept
    except Exception:
        sys.stderr.writelines(f"{message}\n" for message in kept)
        raise
    finally:
        _held.reset(before)


def notice(message: str, remedy: str = "") -> None:
    """A listener is not told the `remedy`, which needs a terminal."""
    if listener := _listener.get():
        return listener.notice(message)
    message += f"; {remedy}" * bool(remedy)
    if holding := _held.get():
        holding[0].append(message)
    else:
        print(message, file=sys.stderr, flush=True)


class _Pace:
    """When a log next hears how far the work is. Each wait is twice the last, so an hour takes ten lines."""

    def __init__(self, most_lines: float = math.inf) -> None:
        self.lines_left, self._wait, self._since = most_lines, FIRST_WAIT_SECONDS, time.monotonic()

    def take_turn(self) -> bool:
        if not self.lines_left or time.monotonic() - self._since < self._wait:
            return False
        self.lines_left, self._wait, self._since = self.lines_left - 1, 2 * self._wait, time.monotonic()
        return True


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, or a line now and then in a log. Yields a function that adds finished work."""
    holding, finished = _held.get(), 0
    pace = holding[1] if holding else _Pace()

    untold, began = [] if holding else [description], time.monotonic()

    def advance(done: int) -> None:
        nonlocal finished
        finished += done
        if untold and time.monotonic() - began > _QUIET_SECONDS:
            notice(f"{untold.pop()} ...")
        if finished < total and pace.take_turn():
            print(f"   {description}: {100 * finished // total}%", file=sys.stderr, flush=True)

    if listener := _listener.get():
        yield listener.progress(description, total)
    elif sys.stderr.isatty() and pace.lines_left:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(description), total=total)
            yield lambda done: bar.advance(task, done)
    else:
        yield advance
