"""A lock of format 3, and the reports of 40 synthetic donors who walk 5,000 steps on day 0 and 100 more each day.

Neither the files nor these expectations may change.
"""

import datetime as dt
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from hushcount import api
from hushcount.core.member import steps
from hushcount.donor.https import HttpsServer
from hushcount.study import locking as lock
from hushcount.study.audit.servers import running
from hushcount.study.servers import leader
from hushcount.study.servers.app import make_app
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store
from support.donors import opened, seen

FOLDER = Path(__file__).with_name("3")
COLLECTOR, HELPER = "http://127.0.0.1:38873", "http://127.0.0.1:36637"  # when two-servers/ was made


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


def test_a_donor_and_both_servers_carry_on_and_each_report_counts_once(tmp_path, monkeypatch):
    folder, today = shutil.copytree(FOLDER / "two-servers", tmp_path / "study"), dt.date(2027, 3, 29)
    locked = lock.current(api.load_study(folder / "study.toml"))
    before = seen(folder / "donor")
    assert (before.sent, before.waiting, before.epsilon_spent) == (1, 2, 300)
    with opened(folder / "donor") as donor:
        assert [day[0][1] for _, day in sorted(donor.record.readings.items())] == list(range(60, 81))
    # Nothing is sent to the ports of that time, which anything may have now.
    now, reach = {}, HttpsServer.__init__
    monkeypatch.setattr(HttpsServer, "__init__", lambda self, url, *a, **k: reach(self, now.get(url, url), *a, **k))
    with (
        BackgroundCollector(folder / "helper", "--name", "A trials unit", "--moved", command="helper") as helper,
        closing(Store(folder / "study.sqlite")) as served,
        running(make_app(locked, None, served), today) as collector,
    ):
        now |= {COLLECTOR: collector.url, HELPER: helper.url}
        with opened(folder / "donor", 22) as donor:
            steps.contact(donor)
            steps.send(donor)
        with closing(Store(folder / "study.sqlite")) as store:
            leader.keyring_of(store).trust_copy()
            token = (folder / "helper" / "study-token.txt").read_text().strip()
            leader.close_pools(store, HttpsServer(HELPER, rehearsed=today), token)
    after, counts = seen(folder / "donor"), api.tally(locked, folder / "study.sqlite").counts
    assert (after.sent, after.waiting, after.epsilon_spent) == (3, 0, 300)
    pulses = [[60 + at for at, n in enumerate(counts["pulse", week][0, 2:]) for _ in range(n)] for week in range(3)]
    assert pulses == [[61, 62, 62, 66], [65, 65, 73], [79]]
