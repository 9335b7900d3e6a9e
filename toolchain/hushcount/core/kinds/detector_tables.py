"""A detector as the C structures of hc_anomaly.h, for the host and for generated source alike."""

from __future__ import annotations

from itertools import chain

from hushcount.base.csource import Table, Value
from hushcount.base.native import C
from hushcount.core.kinds.detector import INDEX_BYTES, Detector, Summary


def table(summary: Summary, name: str) -> Table:
    """An hc_indexer if the summary is a detector with an index, and otherwise an hc_detector."""
    if isinstance(summary, Detector) and summary.index:
        return indexer(summary, name)
    return Table("hc_detector", name, _fields(summary, name))


def indexer(summary: Summary, name: str) -> Table:
    index = summary.index if isinstance(summary, Detector) else None
    own = index.model_dump(include={"seed", "gain"}) if index else {}
    return Table("hc_indexer", name, own | {"detector": _fields(summary, name)})


def _fields(summary: Summary, name: str) -> dict[str, Value]:
    one = 1 << C.HC_ANOMALY_RATE_BITS
    fields: dict[str, Value] = {
        "sample_rate": -(-one // summary.step_minutes),
        "block_rate": -(-one * summary.blocks // summary.samples),
        "sensor_count": len(summary.sensors),
        "features": summary.features,
    }
    fields |= summary.model_dump(include={"first_minute", "samples", "blocks", "fewest_samples"})
    arrays: dict[str, tuple[str, Value]] = {"sensors": ("hc_anomaly_sensor", [s.model_dump() for s in summary.sensors])}
    if isinstance(summary, Detector):
        fields |= summary.model_dump(include={"threshold", "gap", "gain", "fewest_features"})
        fields |= {"direction_count": len(summary.directions), "centre_count": len(summary.centres)}
        scales = [{"middle": middle, "gain": gain} for middle, gain in zip(summary.middles, summary.gains, strict=True)]
        arrays["scales"] = ("hc_anomaly_scale", scales)
        arrays["directions"] = ("int8_t", list(chain(*summary.directions)))
        arrays["centres"] = ("int8_t", list(chain(*summary.centres)))
        arrays["penalties"] = ("uint32_t", summary.handicaps)
    return fields | {field: Table(ctype, f"{name}_{field}", rows) for field, (ctype, rows) in arrays.items()}


def shown_bytes(detector: Detector) -> int:
    return INDEX_BYTES if detector.index else 0


def state_words(detector: Detector) -> int:
    """A measure's state is a multiple of 8 bytes."""
    return (shown_bytes(detector) + detector.day_bytes + 7) // 8 * 2


def table_bytes(detector: Detector) -> int:
    """The flash that `table` takes on a 32-bit chip."""
    rows = 4 + len(detector.directions) + len(detector.centres)
    return 64 + 20 * len(detector.sensors) + rows * detector.features + 4 * len(detector.centres)
