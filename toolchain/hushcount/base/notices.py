"""Progress and notices. They go to standard error, so that standard output holds only results."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Listener(Protocol):
    def notice(self, message: str) -> None: ...

    def progress(self, description: str, total: int) -> Callable[[int], None]: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def told_to(listener: Listener) -> Iterator[None]:
    """Within the block, this thread's notices and progress go there instead, as for a page."""
    before = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(before)


def notice(message: str) -> None:
    if listener := _listener.get():
        listener.notice(message)
    else:
        print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, or one line in a log. Yields a function that adds finished work."""
    if listener := _listener.get():
        yield listener.progress(description, total)
        return
    if not sys.stderr.isatty():
        notice(f"{description} ...")
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda done: bar.advance(task, done)
