"""Backups, archives and the health route, and one helper for several studies."""

import datetime as dt
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import httpx
import polars as pl
import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.base.release import VERSION
from hushcount.donor.https import HttpsServer
from hushcount.study.backup import back_up
from hushcount.study.servers import leader, pools
from hushcount.study.servers.helper import Studies
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.store import Store
from support.collector import Collector
from support.donors import donate, join, seen
from support.studies import START, make_lock, write_study
from support.two_servers import LATER, PULSE, Both, servers


def test_a_backup_of_a_running_study_loses_nothing_that_donors_send_again(tmp_path, hushcount):
    arms = 'groups = ["a", "b"]\nrandomise = true\nenrol_days = 10'
    with servers(tmp_path / "live", extra=arms) as both:
        (early,), copy = both.collector.invite(1), tmp_path / "copy"
        join(tmp_path / "early", both.collector.url, 2, token=early)
        assert donate(tmp_path / "early", 9) == ["sent"]
        hushcount("backup", both.collector.study, "-o", copy)
        assert "is there already" in hushcount("backup", both.collector.study, "-o", copy, refused=True).stderr
        with closing(Store(both.collector.store)) as store:
            ((drawn,),), ((bound,),) = store.invite(1), store.invite(1, "b")
        for name, token in ("drawn", drawn), ("bound", bound):
            join(tmp_path / name, both.collector.url, 5, token=token)
            assert donate(tmp_path / name, 19) == ["sent", "sent"]

        both.collector.kill()
        both.collector.study = copy / "study.toml"
        both.collector.start()
        with pytest.raises(HushcountError, match="not one of the study's"):
            join(tmp_path / "forged", both.collector.url, 5, token=drawn[:32] + bound[32:])
        assert all(donate(tmp_path / name, 20) == ["sent", "sent"] for name in ("early", "drawn", "bound"))
        assert "--moved" in hushcount(*both.command("--yes"), refused=True).stderr
        hushcount(*both.command("--yes", "--moved"))
    counts = api.tally(both.lock, copy / "study.sqlite").counts["pulse", 0]
    groups = [seen(tmp_path / name).group for name in ("early", "drawn", "bound")]
    found = sorted(
        (group, 60 + at)
        for group, row in zip("ab", counts, strict=False)
        for at, n in enumerate(row[2:])
        for _ in range(n)
    )
    assert found == sorted(zip(groups, (68, 71, 71), strict=True)) and groups[2] == "b"
    assert api.status(copy / "study.toml").misallocated == 0


def test_a_backup_taken_while_reports_arrive_is_whole(tmp_path):
    with servers(tmp_path / "live") as both, ThreadPoolExecutor(1) as pool:
        study, sending, counts = api.load_study(both.collector.study), pool.submit(both.send, [3] * 60), []
        while not counts or not sending.done():
            back_up(study, study.store, copy := tmp_path / f"copy{len(counts)}")
            with closing(Store(copy / "study.sqlite")) as store:
                assert store._db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                assert leader.keyring_of(store).public_key == both.keys.leader
                counts.append(sum(count for _, count in store.pools.unsummed()))
        sending.result()
        with closing(Store(study.store)) as store, leader.alone(store), pytest.raises(HushcountError, match="`close`"):
            back_up(study, study.store, tmp_path / "during")
    assert counts == sorted(counts) and not (tmp_path / "during").exists() and not list(tmp_path.glob(".*"))


def test_shares_are_erased_in_parts_and_a_stopped_run_is_finished_by_the_next(tmp_path, monkeypatch):
    def shares_left():
        with closing(Store(both.collector.store)) as store:
            return store._db.execute("SELECT count(report) FROM sealed").fetchone()[0]

    with servers(tmp_path) as both:
        both.send([3] * 7)
        monkeypatch.setattr(pools, "_ERASED_AT_ONCE", 2)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(pools.database, "empty_log", lambda *_: 1 / 0)
            both.close()
        assert shares_left() == 5
        both.close()
        assert shares_left() == 0 and both.values() == [63] * 7


def test_one_helper_serves_two_studies_apart_and_ends_one(tmp_path, hushcount):
    with servers(tmp_path / "one") as first:
        lock, helper = (
            make_lock(tmp_path / "two", PULSE.format(first.helper.url, 100), name="Two / b", days=14, total=200),
            first.helper,
        )
        with Collector(tmp_path / "two" / "study.toml") as collector:
            (token,) = collector.invite(1)
            with pytest.raises(HushcountError, match="has not accepted this study"):
                join(tmp_path / "home", collector.url, token=token)
            said = hushcount("helper", helper.study, "--accept", tmp_path / "two" / "study.lock", "--no-serve").stderr
            (token_file,) = helper.study.glob("studies/*/study-token.txt")
            own = token_file.read_text().strip()
            assert str(token_file) in said and own != first.token
            join(tmp_path / "home", collector.url, token=token)
            donate(tmp_path / "home", 7)
            first.send([1])
            assert len({HttpsServer(helper.url).key(name).key for name in (lock.name, first.lock.name)}) == 2

            second = Both(collector, helper, lock)
            assert "has not accepted the lock" in second.close()[0].trouble  # with the first study's token
            assert first.close() and first.values() == [61]
            assert "--study" in hushcount("helper", helper.study, "--end", "--yes", refused=True).stderr
            hushcount("helper", helper.study, "--end", "--yes", "--study", first.lock.name)
            assert httpx.get(f"{helper.url}/v1/key", trust_env=False).status_code == 410
            hushcount("close", collector.study, "--token", own, "--today", LATER, "--yes")
            assert second.values() == [66]


@pytest.mark.parametrize(
    ("revisions", "true_total"),
    [
        ([("[60, 79]", "[50, 89]"), ("days = 14", "days = 7")], None),
        ([("measure.pulse", "measure.beat")], 4),
        ([("epsilon = 1\n", "epsilon = 2\nevery_days = 14\n")], 3),
        ([("days = 14", "days = 28")], 4),  # thinned, so in other turns
        ([("days = 14", "days = 21", "total = 2", "total = 3")], None),
        ([("measure.pulse", "measure.beat", "total = 2", "total = 4"), ("measure.pulse", "measure.rate")], 4),
    ],
)
def test_a_helper_refuses_revisions_that_would_cost_a_forgetful_browser_more_than_it_is_told(
    tmp_path, revisions, true_total
):
    studies, measures = Studies(Keyring(tmp_path / "helper")), PULSE.format("https://helper.example", 1)
    studies.accept(make_lock(tmp_path, measures, days=14, total=2, extra='page = "https://page.example"'))
    locks = []
    for number, changes in enumerate(revisions):
        text = (tmp_path / "study.toml").read_text()
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        (tmp_path / f"{number}.toml").write_text(text)
        locks.append(api.lock(tmp_path / f"{number}.toml"))
    with pytest.raises(HushcountError, match=f"ε = {true_total} and be told 2") if true_total else nullcontext():
        for lock in locks:
            studies.accept(lock)
    assert len(studies.first.accepted.locks) == len(locks) + (not true_total)


def test_the_health_route_fails_when_a_servers_files_are_gone(tmp_path, hushcount):
    def health():
        return [httpx.get(f"{each.url}/health", trust_env=False) for each in (both.collector, both.helper)]

    with servers(tmp_path) as both:
        assert [each.json() for each in health()] == [{"status": "ok", "version": VERSION}] * 2
        both.collector.store.unlink()
        (both.helper.study / "key.json").unlink()
        assert [each.status_code for each in health()] == [503, 503]
    assert hushcount("--version").stdout == f"hushcount {VERSION}\n"


MEANS = """
[helper]
url = "{}"
[measure.primary]
kind = "mean"
column = "heart_rate"
by_age = [18]
epsilon = {}
[measure.local]
kind = "counts"
column = "heart_rate"
mechanism = "grr"
epsilon = 5
"""


@pytest.fixture
def archived(tmp_path, hushcount):
    study = write_study(
        tmp_path, MEANS.format("https://helper.example", 5), days=14, total=20, extra='groups = ["1", "北"]'
    )
    api.simulate(study, None, tmp_path / "r.parquet", donors=400, seed=0)
    hushcount("archive", study, tmp_path / "r.parquet", "-o", tmp_path / "out")
    return shutil.move(tmp_path / "out", tmp_path / "elsewhere")


def test_an_archive_gives_the_same_figures_again(archived, tmp_path, hushcount):
    kept = json.loads((archived / "results.json").read_text())
    assert kept == json.loads(hushcount("estimate", "study.toml", "reports.parquet", "--json", cwd=archived).stdout)
    assert kept == json.loads(hushcount("estimate", "study.toml", "r.parquet", "--json", cwd=tmp_path).stdout)
    sums = pl.read_csv(archived / "sums.csv").filter(measure="primary", period=1, group="北", band="M 18+")
    total = dict(sums.select("sum", "value").rows())
    (stated,) = (
        e["mean"]["value"]
        for e in kept["by_group_and_band"]
        if (e["period"], e["group"], e["band"]) == (1, "北", "M 18+")
    )
    assert 85 + 45 * total["w*p"] / total["w"] == pytest.approx(stated)
    assert VERSION in (archived / "README.txt").read_text()
    assert not [path for path in archived.iterdir() if str(tmp_path).encode() in path.read_bytes()]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_the_r_example_agrees_with_an_archive_and_notices_a_changed_sum(archived):
    def check():
        return subprocess.run(["Rscript", "check.R"], cwd=archived, capture_output=True, text=True)

    assert (done := check()).returncode == 0 and done.stdout.count("primary") == 4, done.stderr
    pl.read_csv(archived / "sums.csv").with_columns(pl.col("value") + 1).write_csv(archived / "sums.csv")
    assert check().returncode


def test_a_trial_is_archived_only_once_it_is_summed_and_then_with_its_seed(tmp_path, hushcount):
    with servers(tmp_path, extra='groups = ["a", "b"]\nrandomise = true', days=7) as both:
        (token,), out = both.collector.invite(1), tmp_path / "out"
        join(tmp_path / "home", both.collector.url, token=token)
        donate(tmp_path / "home", 7)
        assert (
            "run `hushcount close` first" in hushcount("archive", both.collector.study, "-o", out, refused=True).stderr
        )
        both.close(START + dt.timedelta(14))
        hushcount("archive", both.collector.study, "-o", out)
    assert (
        pl.read_csv(out / "arms.csv").rows() == [(1, seen(tmp_path / "home").group)] and (out / "study.seed").exists()
    )
    assert not [path for path in out.iterdir() if token[:8].encode() in path.read_bytes()]
