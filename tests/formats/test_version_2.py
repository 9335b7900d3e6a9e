"""Files as release 0.2.0 stored them, which 2/README.md describes. Neither they nor these expectations may change."""

import datetime as dt
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from hushcount import api, boards
from hushcount.base.errors import HushcountError
from hushcount.core.member import steps
from hushcount.core.member.overview import overview
from hushcount.device.link import renode
from hushcount.donor.https import HttpsServer
from hushcount.study import locking as lock
from hushcount.study.audit.servers import running
from hushcount.study.servers import leader
from hushcount.study.servers.app import make_app
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store
from support.donors import computer, opened, sync

COLLECTOR, HELPER = "http://127.0.0.1:40979", "http://127.0.0.1:44033"  # at that time
UNUSED_TOKEN = "455bda13e07191e40923697d3fbb630f48874d22ac694e47"


def day(number):
    return dt.date(2027, 3, 1) + dt.timedelta(number)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("2"), tmp_path / "2")


@pytest.fixture
def locked(folder):
    return lock.current(api.load_study(folder / "study.toml"))


def test_the_study_file_and_its_lock_keep_their_digests_and_epsilon(locked):
    assert (locked.format, locked.id[:32]) == (2, "7bc90cae1e533e7d5442301f69bc3804")
    assert locked.digests == {
        "change": "62b58eed03792231",
        "activity": "99d3150b65d92003",
        "floors": "b7504f4ae67f5ebd",
        "fitness": "2d3d283a02f95411",
        "pulse": "19ae43ba29c8bc18",
        "unwell": "14bfee5d73412b69",
        "activity.learn": "1ab41cbdcc9cf2e8",
    }
    assert locked.schedule.most_spent == 518_000_000


def test_a_report_file_with_released_sums_is_read_whole(folder):
    results = api.estimate(folder / "study.toml", folder / "reports.parquet")
    assert (sum(estimate.reports for estimate in results.estimates), results.left_out) == (400 * (3 + 3 + 4), [])
    assert results.by_measure["change"][0].mean.value == pytest.approx(-9.9, abs=0.1)


def test_reports_by_subset_selection_keep_their_digest_and_their_shares(folder):
    study = api.load_study(folder / "subset/study.toml")
    assert lock.current(study).digests == {"mood": "dbdc3f972e604546"}
    [estimate] = api.estimate(study, folder / "subset/reports.parquet").estimates
    assert estimate.reports == 4000
    assert estimate.shares == pytest.approx([0, 0.75, 0, 0, 0, 0, 0.25, 0], abs=0.06)


def test_the_learnt_histogram_gives_the_same_ranks_again(folder, locked):
    (folder / "study.lock").unlink()
    again = api.lock(folder / "study.toml").measures["activity"].ranking
    assert len(again.scenarios) == 2
    for new, old in zip(again.scenarios, locked.measures["activity"].ranking.scenarios, strict=True):
        assert new.cuts == pytest.approx(old.cuts, rel=0.02)


def test_the_store_keeps_its_assigned_tokens_and_the_sums_of_closed_periods(folder):
    with closing(Store(folder / "study.sqlite")) as store:
        assert store.invited(UNUSED_TOKEN).group == "coached"
    results = api.estimate(folder / "study.toml", folder / "study.sqlite")
    assert [estimate.reports for estimate in results.by_measure["pulse"]] == [32, 32, 30, 0]
    assert [estimate.reports for estimate in results.by_measure["change"]] == [32, 0, 0]
    assert results.differences[0].value == pytest.approx(1250, abs=30)
    by_band = {name: [band.mean.value for band in results.by_measure[name][0].bands] for name in ("floors", "fitness")}
    assert by_band["floors"] + by_band["fitness"] == pytest.approx([10, 14, 7125, 11_125], rel=0.03)


def test_the_key_folder_gives_a_new_store_its_sums_back(folder):
    def rows(store):
        with closing(store):
            leader.keyring_of(store)
            return store.pools.rows()

    before = rows(Store(folder / "study.sqlite"))
    (folder / "study.sqlite").unlink()
    assert len(before) == 8 and rows(Store(folder / "study.sqlite")) == before


@pytest.mark.parametrize("name", ["helper", "study.keys"])
def test_a_copied_key_folder_is_noticed_and_then_gives_no_second_answer(folder, name):
    keyring = Keyring(folder / name)
    assert keyring.damage == "copied"
    keyring.trust_copy()
    answers = list(keyring.totals())
    assert [keyring.answer_once(each.pool.id, pytest.fail) for each in answers] == answers and len(answers) == 8


def test_the_donors_carry_on_and_the_study_is_closed_to_the_known_answer(folder, locked, monkeypatch):
    # Nothing is sent to the ports of that time, which anything may have now. So the collector runs in this process.
    now, reach = {}, HttpsServer.__init__
    monkeypatch.setattr(HttpsServer, "__init__", lambda self, url, *a, **k: reach(self, now.get(url, url), *a, **k))
    options = "--name", "A test helper", "--moved", "--accept", folder / "study.lock"
    with (
        BackgroundCollector(folder / "helper", *options, command="helper") as helper,
        closing(Store(folder / "study.sqlite")) as served,
        running(make_app(locked, None, served), day(35)) as collector,
    ):
        now |= {COLLECTOR: collector.url, HELPER: helper.url}
        for board, decile, total_steps in (("host", 2, 130_625), ("nrf52840", 4, 157_875)):
            with opened(home := folder / f"donor-{board}") as donor:
                seen, readings = overview(donor.record), donor.record.readings
                assert (seen.sent, seen.waiting, seen.epsilon_spent) == (6, 2, pytest.approx(414, abs=0.01))
                assert donor.record.outcomes("activity")[-1].value == decile
                assert sum(day[0][1] for (column, _), day in readings.items() if column == "steps") == total_steps
                donor.record.forget("readings")  # The last week's days can now come only from the device's memory.
            sync(home, 28, None)
            with opened(home, 32) as donor:
                steps.send(donor)
                seen = overview(donor.record)
                assert (seen.sent, seen.waiting, seen.epsilon_spent) == (10, 0, pytest.approx(518, abs=0.01))
        with closing(Store(folder / "study.sqlite")) as store:
            leader.keyring_of(store).trust_copy()
            token = (folder / "helper" / "study-token.txt").read_text().strip()
            closed = leader.close_pools(store, HttpsServer(HELPER, rehearsed=day(35)), token)
    assert [(each.reports, each.dropped, each.trouble) for each in closed] == [(16, 0, None)] * 2 + [(1, 0, None)] * 2

    results = api.estimate(locked, folder / "study.sqlite")
    means = [results.of_group("change", arm)[1].mean.value for arm in locked.groups]
    assert means == pytest.approx([625, 1875], abs=150)
    # The last week has one report in each arm. Its first sum is 16 for each 625 steps, and its second 128 for data.
    last = api.tally(locked, folder / "study.sqlite").counts["change", 3]
    assert last[1, 2] > 16 and last[:2, 3].min() > 64


def later_json(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 9, "added": 1}))


def later_toml(path):
    path.write_text(path.read_text().replace("format = 1", "format = 9\nadded = 1"))


def later_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 9")


def later_parquet(path):
    later = {key: "9" if value == "1" else value for key, value in pl.read_parquet_metadata(path).items()}
    pl.read_parquet(path).write_parquet(path, metadata={key: later[key] for key in later if "hushcount" in key})


def later_memory(path):
    path.write_bytes(path.read_bytes().replace(b"memory 1", b"memory 9", 1))


def estimate_from(path):
    api.estimate(path.with_name("study.toml"), path)


def sync_without_the_study(path):
    with computer(None, 26).open(path.parent) as donor:
        steps.feed(donor, None)


def boot(path):
    renode.prepare_memory(path, SimpleNamespace(board=boards.board("nrf52840")))


@pytest.mark.parametrize(
    ("pattern", "from_later_release", "use"),
    [
        ("study.toml", later_toml, api.load_study),
        ("study.lock", later_json, lock.open_lock),
        ("study.learnt.json", later_json, lambda path: api.lock(path.with_name("study.toml"))),
        ("study.sqlite", later_database, Store),
        ("study.sqlite", later_database, estimate_from),
        ("reports.parquet", later_parquet, estimate_from),
        ("helper/key.json", later_json, lambda path: Keyring(path.parent).public_key),
        ("study.keys/*.answer", later_json, lambda path: Keyring(path.parent)),
        ("donor-host/*/donor.sqlite", later_database, sync_without_the_study),
        ("donor-host/*/readings.parquet", later_parquet, sync_without_the_study),
        ("donor-nrf52840/*/nrf52840.memory", later_memory, boot),
    ],
)
def test_a_later_version_is_refused_and_left_as_it_is(folder, pattern, from_later_release, use):
    from_later_release(path := min(folder.glob(pattern)))
    content = path.read_bytes()
    with pytest.raises(HushcountError, match=rf"{path.name}.*(has format '?9|later release).*upgrade") as refusal:
        use(path)
    assert "added" not in str(refusal.value) and path.read_bytes() == content
