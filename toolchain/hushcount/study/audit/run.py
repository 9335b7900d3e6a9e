"""Checking the privacy promises of a lock against the code that ships."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from hushcount.base import native
from hushcount.base.errors import HushcountError
from hushcount.base.models import stored_in
from hushcount.base.notices import progress
from hushcount.core.hosted import HostedFirmware
from hushcount.core.lock import Lock
from hushcount.core.privacy.release import Release, Scale
from hushcount.study.audit.hosted import EndToEnd, reset_findings
from hushcount.study.audit.noise import Finding, NoiseAudit

_AT_ONCE = 6


def audit(
    lock: Lock,
    models: Path,
    images: Path | None = None,
    *,
    samples: int = 500_000,
    seed: int | None = None,
    sources: Mapping[str, str] | None = None,
) -> list[Finding]:
    """With a folder for their `images`, the boards are checked too.

    `sources` replace runtime files of the same name in the checks that run on this computer.
    """
    if not lock.releases:
        return []
    rng = np.random.default_rng(seed)  # These keys guard nothing, so they need not come from the system.
    # The boards and the servers mostly wait, for other programs and for the disk, so they run beside the rest.
    with _workers() as pool:
        on_boards = _start_boards(lock, models, images, pool) if images else []
        on_servers = {name: pool.submit(_check_servers, lock, name) for name in lock.shared}
        with progress("Auditing", len(lock.releases) + 1 + len(on_servers) + len(on_boards)) as advance:
            for started in (*on_boards, *on_servers.values()):
                started.add_done_callback(lambda _: advance(1))
            encoders = native.library(sources)
            firmware, by_measure = HostedFirmware(lock, stored_in(models), sources), {}
            for name, release in lock.releases.items():
                on_device = _on_device(release)
                noise = NoiseAudit(name, on_device, encoders, rng).findings(samples) if on_device else []
                by_measure[name] = noise + EndToEnd(lock, name, firmware, encoders, rng).findings(samples // 5)
                advance(1)
            of_device = reset_findings(lock, firmware, encoders, rng)
            advance(1)
            for name, started in on_servers.items():
                by_measure[name][:0] = started.result()
            of_boards = [finding for started in on_boards for finding in started.result()]
    if images and not of_boards:
        raise HushcountError("the study fits none of the boards; make it smaller, or audit it with --no-boards")
    return [*chain.from_iterable(by_measure.values()), *of_device, *of_boards]


@contextmanager
def _workers() -> Iterator[Executor]:
    """After an error or Ctrl-C, no further check is begun."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start_boards(lock: Lock, models: Path, images: Path, pool: Executor) -> list[Future[list[Finding]]]:
    from hushcount.device.link import renode
    from hushcount.study.audit import boards

    renode.require_support("audit with --no-boards")
    return boards.start(lock, models, images, pool)


def _check_servers(lock: Lock, name: str) -> list[Finding]:
    from hushcount.study.audit import servers  # The web framework takes long to load.

    return servers.findings(lock, name)


def _on_device(release: Release) -> Release | None:
    """The noise that the device itself adds."""
    if release.shared is None:
        return release
    if (light := release.shared.on_device) is None:
        return None
    return Release(every_days=1, scale=Scale.of_bins((1, light.levels), None), mechanism=light)
