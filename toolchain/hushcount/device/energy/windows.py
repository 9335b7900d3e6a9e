"""The energy of each window in which the marker was high, in all and above idle."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.device.energy.trace import Floats, Samples, read_samples

IDLE_SECONDS = 0.1  # Idle is the mean power with the marker low, this long before and after a window.
_PIECE_SECONDS = IDLE_SECONDS / 20
_START, _SECONDS, _HIGH_SECONDS, _JOULES, _MARKED = range(5)


@dataclass(frozen=True)
class EnergyWindow:
    seconds: float
    microjoules: float
    above_idle_microjoules: float
    start_seconds: float  # on the meter's clock
    idle_microwatts: float
    whole: bool  # False if the trace begins or ends within it


def measure_trace(
    path: Path, volts: float | None, watch: Callable[[Samples], None] | None = None
) -> list[EnergyWindow]:
    """Memory grows with the number of windows, and not with the length of the trace. `watch` sees every sample."""
    if volts is not None and not 0 < volts <= 60:
        raise HushcountError(f"--volts is {volts:g}; give the supply in volts, such as 3.3")
    settled: list[Floats] = []
    recent = np.empty((5, 0))
    for samples in read_samples(path, volts):
        if watch:
            watch(samples)
        recent = np.concatenate([recent, _pieces(samples)], axis=1)
        # What is old enough can be judged now. Idle time that is far from every window is forgotten.
        ends = recent[_START] + recent[_SECONDS]
        old = ends < ends[-1] - IDLE_SECONDS
        needed = _near_a_window(recent, settled)
        if (old & needed).any():
            settled.append(recent[:, old & needed])
        recent = recent[:, ~old]
    pieces = np.concatenate([*settled, recent], axis=1)
    if not pieces[_MARKED].any():
        problem = "the marker is never high" if pieces.size else "there are no samples"
        raise HushcountError(f"{path}: {problem}; record with the marker pin wired to the first digital channel")
    if not pieces[_SECONDS, pieces[_MARKED] == 0].any():
        raise HushcountError(f"{path}: the marker is never low, so idle is not known; record from before it rises")
    return _windows(pieces)


def _pieces(samples: Samples) -> Floats:
    """Sums over each run of marked samples, and over short runs of the others."""
    marked = samples.high > 0
    cell = np.where(marked, np.inf, np.floor(samples.starts / _PIECE_SECONDS))
    firsts = np.flatnonzero(np.concatenate([[True], cell[1:] != cell[:-1]]))
    sums = (np.add.reduceat(samples.seconds * each, firsts) for each in (1, samples.high, samples.watts))
    return np.stack([samples.starts[firsts], *sums, marked[firsts]])


def _near_a_window(pieces: Floats, settled: list[Floats]) -> np.typing.NDArray[np.bool_]:
    """`settled` came before. Its last window is in its last entry that has one."""
    earlier = next((each[:, each[_MARKED] > 0] for each in reversed(settled) if each[_MARKED].any()), pieces[:, :0])
    marked = np.concatenate([earlier[:, -1:], pieces[:, pieces[_MARKED] > 0]], axis=1)
    begun = np.searchsorted(marked[_START], pieces[_START] + pieces[_SECONDS] + IDLE_SECONDS, "right")
    over = np.searchsorted(marked[_START] + marked[_SECONDS], pieces[_START] - IDLE_SECONDS)
    return begun > over


def _windows(pieces: Floats) -> list[EnergyWindow]:
    marked = pieces[_MARKED] > 0
    firsts = np.flatnonzero(np.concatenate([[True], marked[1:] != marked[:-1]]))
    starts = pieces[_START, firsts][marked[firsts]]
    spans, seconds, joules = np.add.reduceat(pieces[_SECONDS:_MARKED], firsts, axis=1)[:, marked[firsts]]

    low = pieces[:, ~marked]
    first = np.searchsorted(low[_START] + low[_SECONDS], starts - IDLE_SECONDS, "right")
    end = np.searchsorted(low[_START], starts + spans + IDLE_SECONDS)
    totals = np.cumsum(np.pad(low[[_SECONDS, _JOULES]], ((0, 0), (1, 0))), axis=1)
    idle_seconds, idle_joules = totals[:, end] - totals[:, first]
    # Rounded timestamps can leave a window with no idle time beside it.
    idle = np.full(len(starts), totals[1, -1] / totals[0, -1])
    np.divide(idle_joules, idle_seconds, out=idle, where=idle_seconds > 0)

    # A sample at an edge is part idle. All that it has above idle belongs to the window.
    above = joules - idle * spans
    whole = np.ones(len(starts), bool)
    whole[0] &= not marked[0]
    whole[-1] &= not marked[-1]
    fields = (seconds, (above + idle * seconds) * 1e6, above * 1e6, starts, idle * 1e6, whole)
    return [EnergyWindow(*row) for row in zip(*(each.tolist() for each in fields), strict=True)]
