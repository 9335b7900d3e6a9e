"""A lock of format 3, and the reports of 40 synthetic donors who walk 5,000 steps on day 0 and 100 more each day.

Neither the files nor these expectations may change.
"""

from pathlib import Path

import pytest

from hushcount import api
from hushcount.study import locking as lock

FOLDER = Path(__file__).with_name("3")


def test_periods_start_when_the_baseline_ends_and_the_last_stops_with_the_study():
    locked = lock.current(api.load_study(FOLDER / "study.toml"))
    assert (locked.format, locked.id[:32]) == (3, "95d78b3c8f8e1e43c8e5e8e2272b80d9")
    assert locked.digests == {"change": "d9edf67559a16cc7", "level": "644ba9317ca7f206"}
    found = api.estimate(locked, FOLDER / "reports.parquet").estimates
    assert [(e.period, e.start.day, e.days) for e in found] == [
        (0, 11, 14),
        (1, 25, 6),
        (0, 1, 14),
        (1, 15, 14),
        (2, 29, 2),
    ]
    assert [e.mean.value for e in found] == pytest.approx([1200, 2200, 5650, 7050, 7850], abs=2)
