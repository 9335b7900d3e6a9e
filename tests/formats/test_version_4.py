"""A rolling trial in mid-course, and an archive. Neither the files nor these expectations may change."""

import datetime as dt
import json
import shutil
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from hushcount import api
from hushcount.donor.https import HttpsServer
from hushcount.study import locking
from hushcount.study.allocation import seed_of
from hushcount.study.audit.servers import running
from hushcount.study.servers import leader
from hushcount.study.servers.app import make_app
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store
from support.donors import donate, seen
from support.studies import START

FOLDER = Path(__file__).with_name("4")
COLLECTOR, HELPER = "http://127.0.0.1:35299", "http://127.0.0.1:39973"  # when it was made


def walked(day_0):
    days = range(28)
    return pl.DataFrame(
        {"date": [START + dt.timedelta(day_0 + day) for day in days], "steps": [6000 + day // 7 * 500 for day in days]}
    )


def test_a_trial_carries_on_with_its_arms_and_updates(tmp_path, monkeypatch):
    folder, end = shutil.copytree(FOLDER, tmp_path / "study"), START + dt.timedelta(60)
    study = api.load_study(folder / "study.toml")
    lock, before = locking.current(study), seen(folder / "donor")
    assert (lock.format, lock.id[:32]) == (4, "b924d8616a293a637fbb9e90737aa009")
    assert (before.group, before.waiting, before.epsilon_spent) == ("control", 1, 100)
    # Nothing is sent to the ports of that time, which anything may have now.
    now, reach = {}, HttpsServer.__init__
    monkeypatch.setattr(HttpsServer, "__init__", lambda self, url, *a, **k: reach(self, now.get(url, url), *a, **k))
    with (
        BackgroundCollector(folder / "helper", "--name", "A trials unit", "--moved", command="helper") as helper,
        closing(Store(study.store)) as served,
        running(
            make_app(lock, None, served, seed=seed_of(lock, study.seed_file)), START + dt.timedelta(35)
        ) as collector,
    ):
        now |= {COLLECTOR: collector.url, HELPER: helper.url}
        assert len({HttpsServer(HELPER).key(name).key for name in (lock.name, "autumn")}) == 2
        assert donate(folder / "donor", 35, walked(7)) == ["sent"]
        with closing(Store(study.store)) as store:
            leader.keyring_of(store).trust_copy()
            token = (folder / "helper" / "study-token.txt").read_text().strip()
            leader.close_pools(store, HttpsServer(HELPER, rehearsed=end), token)
    status = api.status(study, today=end)
    assert status.misallocated == 0 and sorted(status.links["state"]) == ["finished"] * 3 + ["withdrew"]
    reports, _, levels, *_ = api.tally(lock, study.store).counts["primary", 0].sum(axis=0)
    # Less 5,000 and half the baseline's excess: three at 7,000 steps, and one at 6,500. The noise's SD is 35.
    assert (reports, 20 * (levels / 4 - 127)) == (4, pytest.approx(1375, abs=250))


def test_an_archive_gives_its_figures():
    archive = FOLDER / "archive"
    kept = json.loads((archive / "results.json").read_text())["differences"]
    found = api.estimate(archive / "study.toml", archive / "reports.parquet").differences
    assert [(each.group, each.interval.value) for each in found] == [
        (kept[0]["group"], pytest.approx(kept[0]["value"]))
    ]
