"""Closing, and what operators do wrong."""

import asyncio
import datetime as dt
import resource
import shutil
import sqlite3
import threading
from contextlib import closing

import httpx
import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.core import wire
from hushcount.core.calendar import day_number
from hushcount.core.sealing import Pool
from hushcount.donor.https import HttpsServer
from hushcount.study.servers import helper, leader
from hushcount.study.servers.keyring import Keyring, today
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store, uncounted
from support.collector import relay
from support.donors import READINGS, donate, join
from support.studies import START, make_lock
from support.two_servers import LATER, PULSE, servers


def shares_kept(both):
    with closing(sqlite3.connect(both.collector.store)) as db:
        return db.execute("SELECT count(report) FROM sealed").fetchone()[0]


def test_from_donors_devices_to_the_sums_that_simulate_gives(tmp_path, hushcount):
    with servers(tmp_path) as both:
        with pytest.raises(HushcountError, match="leave out --to"):
            join(tmp_path / "x", both.collector.url, to_file=tmp_path / "mine.parquet")
        with pytest.raises(HushcountError, match="only to its collector"):
            join(tmp_path / "x", tmp_path / "study.lock", to_file=tmp_path / "mine.parquet")
        join(tmp_path / "a", both.collector.url, token=both.collector.invite(1)[0])
        assert donate(tmp_path / "a", 14) == ["sent", "sent"]
        assert not api.estimate(both.lock, both.collector.store).estimates[0].reports

        assert "can be closed on 2027-03-22" in hushcount(*both.command(today=START + dt.timedelta(14))).stderr
        hushcount("export", "study.toml", "-o", "export.parquet", cwd=tmp_path)
        api.simulate(tmp_path / "study.toml", READINGS, tmp_path / "simulated.parquet")
        for reports in [tmp_path / "simulated.parquet"], [tmp_path / "export.parquet", both.collector.store]:
            assert api.tally(both.lock, reports).counts["pulse", 0][0].tolist() == both.counts()
        assert both.values() == [66]
        assert not both.collector.kill() + both.helper.kill()


def test_killing_either_server_at_any_step_loses_and_doubles_nothing(tmp_path, monkeypatch):
    with servers(tmp_path) as both:
        both.send([3] * 7 + [21])  # The last is no symbol.
        both.collector.kill()
        monkeypatch.setattr(leader, "_PART_BYTES", 3 * Pool.of(both.lock, "pulse", 0, None).report_size)
        post = HttpsServer.post
        for allowed in range(5):  # The last of these loses the helper's answer on its way.
            left = iter(range(allowed))

            def cut(*arguments, left=left):
                answer = post(*arguments)
                if next(left, None) is None:
                    raise KeyboardInterrupt
                return answer

            monkeypatch.setattr(HttpsServer, "post", cut)
            with pytest.raises(KeyboardInterrupt):
                both.close()
        assert len(Keyring(both.helper.study).answered()) == 1
        monkeypatch.setattr(HttpsServer, "post", post)
        both.helper.kill()
        with pytest.raises(HushcountError, match="cannot be reached"):
            both.close()
        both.helper.start()
        assert [(each.reports, each.dropped) for each in both.close()] == [(7, 1)]
        assert both.values() == [63] * 7 and not both.close()
        assert (shares_kept(both), uncounted(both.collector.store)) == (1, [("pulse", "dropped", 1)])


def test_close_shows_what_it_would_lose_and_runs_alone(tmp_path, hushcount):
    with servers(tmp_path) as both:
        both.send([1] * 5 + [21])
        both.collector.invite(580)
        refused = hushcount(*both.command(), refused=True)
        assert "580" in refused.stdout and "shut out up to 580 invited donors" in refused.stderr
        with closing(Store(both.collector.store)) as store, leader.alone(store):
            assert "another `close`" in hushcount(*both.command("--yes"), refused=True).stderr
        both.send([2])  # It still takes reports.
        assert "6 1" in " ".join(hushcount(*both.command("--yes")).stdout.split()).partition("Closed")[2]
        assert both.values() == [61] * 5 + [62]


def test_no_report_is_dropped_unasked_and_many_need_more_than_yes(tmp_path, hushcount):
    with servers(tmp_path) as both:
        both.send([1] * 5 + [21])
        assert "1 of its 6 reports do not verify" in hushcount(*both.command(), refused=True).stderr
        both.send([21] * 3)
        assert "only 5 of its 9 reports verify" in hushcount(*both.command("--yes"), refused=True).stderr
        assert shares_kept(both) == 9
        hushcount(*both.command("--anyway"))
        assert (both.values(), shares_kept(both)) == ([61] * 5, 4)


def test_a_period_closes_only_when_the_helpers_clock_agrees(tmp_path, monkeypatch):
    with servers(tmp_path, start=dt.date.today() - dt.timedelta(9)) as both:
        monkeypatch.setattr("support.two_servers.LATER", None)
        both.send([1])
        with closing(Store(both.collector.store)) as store:
            closer = leader.Closer(
                store, leader.keyring_of(store), leader.HelperClient(HttpsServer(both.helper.url), both.token)
            )
            assert closer.recover() == closer.due(day_number(dt.date.today()) + 365) == []
    with pytest.raises(HushcountError, match="--today is for rehearsals"):
        HttpsServer("https://helper.example", rehearsed=LATER)


def test_two_copies_that_close_at_once_cannot_mix_their_parts(tmp_path):
    with servers(tmp_path) as both:
        part = wire.Part(pool=Pool.of(both.lock, "pulse", 0, None), run="a" * 64, leader_key=both.keys.leader.hex())
        asked = leader.HelperClient(HttpsServer(both.helper.url), both.token)
        for run in "ab":
            asked.send(part.model_copy(update={"first": True, "run": run * 64}))
        with pytest.raises(HushcountError, match="begun another"):
            asked.send(part.model_copy(update={"last": True}))
        assert asked.answered() == []


def test_rubbish_sums_erase_no_share_and_the_true_ones_still_count(tmp_path, monkeypatch):
    def spoilt(self, part, send=leader.HelperClient.send):
        verdict = send(self, part)
        if verdict.answer:
            verdict.answer.sums[0] += 10**9
        return verdict

    with servers(tmp_path) as both:
        both.send([1, 2])
        with monkeypatch.context() as patch:
            patch.setattr(leader.HelperClient, "send", spoilt)
            assert "impossible" in both.close()[0].trouble
        assert shares_kept(both) == 2
        both.close()
        assert (both.values(), shares_kept(both)) == ([61, 62], 0)


def test_a_helper_that_has_moved_is_found_and_no_request_is_over_a_megabyte(tmp_path, hushcount):
    with servers(tmp_path) as both:
        pool = Pool.of(both.lock, "pulse", 0, None)
        both.send([1] * (2 + leader._PART_BYTES // pool.report_size))
        with relay(both.helper) as moved:
            make_lock(tmp_path, PULSE.format(moved.url, 100), days=14, total=200)
            hushcount(*both.command())
        sizes = [len(request) for request in b"".join(moved.heard).split(b"POST /")]
        assert leader._PART_BYTES / 2 < max(sizes) < 1_000_000
        assert set(both.values()) == {61}


def test_a_restore_loses_no_period_that_was_closed_since_and_draws_no_second_noise(tmp_path, hushcount):
    with servers(tmp_path, 0.01) as both:
        both.send([1, 2, 3])
        both.back_up(backup := tmp_path / "backup")
        both.send([4])
        both.send([4], period=1)
        resource.prlimit(both.helper.process.pid, resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        with pytest.raises(HushcountError, match="503"):
            both.close()
        resource.prlimit(both.helper.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert [each.reports for each in both.close()] == [4, 1]
        first = both.counts(0), both.counts(1)

        both.restore(backup, keys=False)
        assert not both.close() and (both.counts(0), both.counts(1)) == first
        both.restore(backup, keys=True)
        assert "--moved" in hushcount(*both.command(), refused=True).stderr
        assert "Fetched back" in hushcount(*both.command("--moved")).stdout
        assert (both.counts(0), both.counts(1)) == first


def test_a_lost_key_stops_the_server_and_is_replaced_only_when_asked(tmp_path, hushcount):
    with servers(tmp_path) as both:
        join(tmp_path / "home", both.collector.url, token=both.collector.invite(1)[0])
        donate(tmp_path / "home", 7)
        before = both.keys
        assert "is sound" in hushcount(*both.command("--new-key", "--yes", today=START)).stderr
        assert both.keys == before

        both.collector.kill()
        shutil.rmtree(tmp_path / "study.keys")
        with pytest.raises(HushcountError, match="lacks the key"):
            both.collector.start()
        Keyring(tmp_path / "study.keys")
        assert "lacks the key" in hushcount(*both.command("--yes"), refused=True).stderr
        assert "refuses this token" in hushcount(*both.command("--new-key", "--token", "wrong"), refused=True).stderr
        assert "add --yes" in hushcount(*both.command("--new-key"), refused=True).stderr
        hushcount(*both.command("--new-key", "--yes"))

        both.collector.start()
        assert donate(tmp_path / "home", 8, None) == ["sent"]
        both.close()
        assert both.values() == [66]


def test_a_helper_that_may_have_forgotten_an_answer_gives_none(tmp_path, hushcount, monkeypatch):
    past = dt.date.today() - dt.timedelta(30)
    with servers(tmp_path, start=past) as both:
        both.send([1])
        both.send([2], period=1)
        both.close(past + dt.timedelta(14))
        key = both.keys.helper
        both.helper.kill()
        with BackgroundCollector(both.helper.study, "--new-key", "--yes", command="helper"):
            assert Keyring(both.helper.study).public_key == key

        for path in both.helper.study.glob("answers.sqlite*"):
            path.unlink()
        for options, cause in {(): "lost files", ("--moved",): "lost files", ("--new-key",): "add --yes"}.items():
            assert cause in hushcount("helper", both.helper.study, "--port", 0, *options, refused=True).stderr
        with BackgroundCollector(both.helper.study, "--new-key", "--yes", command="helper"):
            assert Keyring(both.helper.study).public_key != key
        both.helper.start()
        assert "give the period up" in hushcount(*both.command("--yes"), refused=True).stderr
        assert "No reports are waiting" in hushcount(*both.command("--yes", "--anyway")).stderr
        assert uncounted(both.collector.store) == [("pulse", "dropped", 1)]
        assert httpx.post(both.helper.url + wire.SUMS_PATH, content=b"{}", trust_env=False).status_code == 401


def test_the_helper_remembers_its_locks_and_destroys_its_key_after_the_study(tmp_path, hushcount, monkeypatch):
    with servers(tmp_path) as both:
        assert HttpsServer(both.helper.url).key().locks == [both.lock.id]

        def is_finished(days_later):
            day = max(today(), day_number(LATER)) + days_later
            return helper.is_finished(Keyring(both.helper.study), [both.lock], day)

        both.send([1])
        both.close()
        assert not is_finished(999)
        both.send([1], period=1)
        both.close()
        assert is_finished(helper.KEPT_DAYS)
        assert not helper.is_finished(Keyring(both.helper.study), [both.lock], today() + 1)

        assert "add --yes" in hushcount("helper", both.helper.study, "--end", refused=True).stderr
        monkeypatch.setattr(helper, "is_finished", lambda *_: True)

        async def start(app):
            async with app.router.lifespan_context(app):
                await asyncio.sleep(0)

        asyncio.run(start(helper.make_helper(Keyring(both.helper.study), "x")))
        with pytest.raises(HushcountError, match="destroyed its key"):
            HttpsServer(both.helper.url).key()
        assert '"secret":null' in (both.helper.study / "key.json").read_text()


def test_a_keyring_survives_a_kill_at_each_write_and_can_be_moved(tmp_path, monkeypatch):
    keyring, write = Keyring(tmp_path / "a"), Keyring._write_times
    for allowed in range(2):
        left = iter(range(allowed))
        monkeypatch.setattr(Keyring, "_write_times", lambda self, left=left: (next(left), write(self)))
        with pytest.raises(StopIteration):
            keyring.trust_copy()
        monkeypatch.undo()
        assert keyring.damage is None
        keyring.trust_copy()
    moved = Keyring(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert moved.damage == "copied"
    moved.trust_copy()
    assert (moved.damage, moved.public_key) == (None, keyring.public_key)


def test_nobody_writes_to_the_store_while_its_log_is_emptied(tmp_path):
    with closing(Store(tmp_path / "s.sqlite")) as one, closing(Store(tmp_path / "s.sqlite")) as other:
        with one._db.turn():
            writer = threading.Thread(target=lambda: list(other.invite(1)))
            writer.start()
            writer.join(0.3)
            assert one.count_invited() == 0
            with pytest.raises(HushcountError, match="another program is using it"):
                one.empty_log(0.01)
        writer.join()
        assert one.count_invited() == 1
