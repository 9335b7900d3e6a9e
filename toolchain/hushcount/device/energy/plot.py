"""A picture of a whole trace, gathered as it streams by."""

from pathlib import Path

import numpy as np

from hushcount.base import files, outputs, pages
from hushcount.device.energy.trace import Samples

_BINS = 4096
_SOFTWARE = "hushcount energy"
PLOT = outputs.OutputKind("a plot that `energy` wrote", lambda path: _SOFTWARE.encode() in outputs.head(path))


class Plot:
    def __init__(self) -> None:
        self._origin: float | None = None
        self._width = 1e-7  # of a bin, in seconds; it doubles whenever the trace outgrows the bins
        self._sums = np.zeros((3, _BINS))  # seconds, joules, and seconds with the marker high

    def add(self, samples: Samples) -> None:
        self._origin = samples.starts[0] if self._origin is None else self._origin
        while samples.starts[-1] - self._origin >= _BINS * self._width:
            self._sums = np.pad(self._sums[:, ::2] + self._sums[:, 1::2], ((0, 0), (0, _BINS // 2)))
            self._width *= 2
        bins = np.minimum((samples.starts - self._origin) / self._width, _BINS - 1).astype(np.intp)
        self._sums += [np.bincount(bins, samples.seconds * each, _BINS) for each in (1, samples.watts, samples.high)]

    def write(self, path: Path) -> None:
        (filled,) = np.nonzero(self._sums[0])
        seconds, joules, high = self._sums[:, filled]
        times = filled * self._width + (self._origin or 0)
        figure = pages.figure(10, 4)
        axes = figure.subplots()
        axes.step(times, 1000 * joules / seconds, where="post", linewidth=0.8, label="Power")
        across = axes.get_xaxis_transform()
        axes.fill_between(
            times, high > 0, step="post", transform=across, color="C1", alpha=0.2, lw=0, label="Marker high"
        )
        axes.set(xlabel="Time, s", ylabel="Mean power, mW")
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        with files.replacing(path) as draft:
            figure.savefig(draft, format="png", dpi=110, metadata={"Software": _SOFTWARE})
