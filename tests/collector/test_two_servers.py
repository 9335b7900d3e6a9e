"""A collector and a helper as real processes on loopback."""

import datetime as dt
import resource
import shutil
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx
import pytest
from scipy import stats

from hushcount import api
from hushcount.audit import audit
from hushcount.audit.noise import FALSE_ALARM
from hushcount.audit.servers import findings, is_likely
from hushcount.base.errors import HushcountError
from hushcount.collector import helper, leader, summing
from hushcount.collector.background import BackgroundCollector
from hushcount.collector.keyring import Keyring
from hushcount.donor import outbox, source
from hushcount.donor.folder import DonorFolder, joined_folder
from hushcount.privacy.shared import Shared
from hushcount.reports import client, wire
from hushcount.reports.sealing import Pool
from hushcount.reports.store import Store
from support.collector import Collector
from support.donating import FLAG, MEAN
from support.donors import READINGS, join, sync
from support.shares import shared_lock
from support.studies import START, make_lock

LATER = START + dt.timedelta(60)
PULSE = (
    '[helper]\nurl = "{}"\n[measure.pulse]\nkind = "counts"\ncolumn = "heart_rate"\nrange = [60, 79]\nepsilon = {}\n'
)


@dataclass
class Both:
    collector: Collector
    helper: BackgroundCollector
    lock: object

    @property
    def token(self):
        return (self.helper.study / "study-token.txt").read_text().strip()

    def send(self, symbols, period=0):
        pool, study = Pool.of(self.lock, "pulse", period, None), source.Collector(self.collector.url)
        keys = [bytes.fromhex(client.Server(each.url).key().key) for each in (self.collector, self.helper)]
        for token, symbol in zip(self.collector.invite(len(symbols)), symbols, strict=True):
            report = wire.SentReport(
                measure="pulse", digest=pool.digest, period=period, report=pool.seal(symbol, *keys).hex()
            )
            for _ in range(2):
                study.send(wire.Batch(format=1, study=self.lock.name, reports=[report]), token)

    def close(self, **options):
        with closing(Store(self.collector.store)) as store:
            return list(leader.close_pools(store, leader.keyring_of(store), self.token, LATER, **options))

    def counts(self, period=0):
        return api.tally(self.lock, self.collector.store).counts["pulse", period][0].tolist()


@contextmanager
def servers(folder, epsilon=100):
    """At ε = 100 the noise is all but surely 0."""
    with BackgroundCollector(folder / "helper", "--name", "A trials unit", command="helper") as second:
        lock = make_lock(folder, PULSE.format(second.url, epsilon), days=14, total=200)
        with Collector(folder / "study.toml") as first:
            yield Both(first, second, lock)


def test_from_donors_devices_to_the_sums_that_simulate_gives(tmp_path, hushcount, capsys):

    with servers(tmp_path) as both:
        tokens = both.collector.invite(2)
        with pytest.raises(HushcountError, match="leave out --to"):
            join(tmp_path / "x", both.collector.url, to_file=tmp_path / "mine.parquet")
        with pytest.raises(HushcountError, match="only to its collector"):
            join(tmp_path / "x", tmp_path / "study.lock", to_file=tmp_path / "mine.parquet")
        for name, token in zip("ab", tokens, strict=True):
            join(tmp_path / name, both.collector.url, token=token)
            _, entries = sync(tmp_path / name, 14)
            assert [len(entry.report.report) > 1000 for entry in entries] == [True, True]
        assert '"A trials unit"' in capsys.readouterr().err
        assert [entry.state for entry in sync(tmp_path / "a", 15)[1]] == ["sent", "sent"]
        assert not api.estimate(both.lock, both.collector.store).estimates[0].reports

        closing_ = ["close", "study.toml", "--today", START + dt.timedelta(14), "--token"]
        assert "refuses this token" in hushcount(*closing_, "wrong", cwd=tmp_path, refused=True).stderr
        assert "can be closed on 2027-03-22" in hushcount(*closing_, both.token, cwd=tmp_path).stderr
        with DonorFolder.open(joined_folder(tmp_path / "b", None)) as folder:
            outbox.pass_on(folder, None)
            assert [entry.state for entry in folder.outbox()] == ["late", "sent"]
        hushcount("export", "study.toml", "-o", "export.parquet", cwd=tmp_path)
        api.simulate(tmp_path / "study.toml", READINGS, tmp_path / "simulated.parquet")
        for reports in [tmp_path / "simulated.parquet"], [tmp_path / "export.parquet", both.collector.store]:
            assert api.tally(both.lock, reports).counts["pulse", 0][0].tolist() == both.counts()
        assert both.counts() == [1, 1, *(level == 6 for level in range(20))]
        assert not both.collector.kill() + both.helper.kill()


def test_killing_either_server_at_any_step_loses_and_doubles_nothing(tmp_path, monkeypatch):
    with servers(tmp_path) as both:
        both.send([3] * 7 + [21])  # The last is no symbol.
        both.collector.kill()
        monkeypatch.setattr(leader, "_PART_BYTES", 3 * Pool.of(both.lock, "pulse", 0, None).report_size)
        post = client.Server.post
        for allowed in range(5):  # The last of these loses the helper's answer on its way.
            left = iter(range(allowed))

            def cut(*arguments, left=left):
                answer = post(*arguments)
                if next(left, None) is None:
                    raise KeyboardInterrupt
                return answer

            monkeypatch.setattr(client.Server, "post", cut)
            with pytest.raises(KeyboardInterrupt):
                both.close()
        assert len(list(Keyring(both.helper.study).answers())) == 1
        monkeypatch.setattr(client.Server, "post", post)
        both.helper.kill()
        with pytest.raises(HushcountError, match="cannot be reached"):
            both.close()
        both.helper.start()
        assert [(each.reports, each.dropped) for each in both.close()] == [(7, 1)]
        assert both.counts()[:6] == [7, 1, 0, 0, 0, 7] and not both.close()


def test_a_full_disk_or_a_backup_gives_no_second_answer(tmp_path):
    with servers(tmp_path, 0.01) as both:
        both.send([1, 2, 3])
        both.send([4], period=1)
        both.collector.process.terminate()
        both.collector.kill()
        with closing(Store(both.collector.store)) as store:
            store.empty_log(5)
        shutil.copytree(tmp_path, backup := tmp_path.with_name(tmp_path.name + "-backup"))

        resource.prlimit(both.helper.process.pid, resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        with pytest.raises(HushcountError, match="503"):
            both.close()
        resource.prlimit(both.helper.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert [each.reports for each in both.close()] == [3, 1]
        first = both.counts()

        shutil.copy(backup / "study.sqlite", both.collector.store)
        assert not both.close() and both.counts() == first

        for name in "study.keys", "helper":
            shutil.rmtree(tmp_path / name)
            shutil.copytree(backup / name, tmp_path / name)
        shutil.copy(backup / "study.sqlite", both.collector.store)
        with pytest.raises(HushcountError, match="503"):
            both.close()
        both.helper.kill()
        with pytest.raises(HushcountError, match="has been restored"):
            both.helper.start()
        with pytest.raises(HushcountError, match="has been restored"):
            Keyring(tmp_path / "study.keys").check()
        Keyring(both.helper.study).check("new key")
        both.helper.start()
        assert ["only 0 of its" in each.trouble for each in both.close()] == [True, True]
        assert httpx.post(both.helper.url + wire.SUMS_PATH, content=b"{}", trust_env=False).status_code == 401


def test_a_keyring_survives_a_kill_at_each_write_and_can_be_moved(tmp_path, monkeypatch):
    keyring, write = Keyring(tmp_path / "a"), Keyring._write_times
    for allowed in range(2):
        left = iter(range(allowed))
        monkeypatch.setattr(Keyring, "_write_times", lambda self, left=left: (next(left), write(self)))
        with pytest.raises(StopIteration):
            keyring.check()
        monkeypatch.undo()
        keyring.check()
    moved = Keyring(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    moved.check("moved")
    moved.check()
    assert moved.public_key == keyring.public_key


@pytest.mark.parametrize("url", ["https://study.example/helper", "http://127.0.0.1:9"])
def test_a_study_cannot_be_its_own_helper(url):
    with pytest.raises(HushcountError, match="no independent server"):
        source.fetch_keys(source.Collector("https://study.example"), shared_lock(MEAN).changed(helper=url), None)


def failed(lock, tmp_path):
    return [finding.promise for finding in audit(lock, tmp_path, samples=20_000) if not finding.holds]


def test_the_audit_passes_sound_servers(tmp_path):
    assert failed(shared_lock(MEAN | {"by_age": [18, 40, 60]}, local=6), tmp_path) == []


@pytest.mark.parametrize("epsilon", [0.01, 100])
def test_the_audit_passes_sound_servers_at_the_least_and_the_largest_epsilon(epsilon):
    found = findings(shared_lock(FLAG | {"range": [0, 99], "epsilon": epsilon}, epsilon_total=100), "x")
    assert [finding.holds for finding in found] == [True] * 8


@pytest.mark.parametrize("mean", [0.01, 4, 512])
def test_the_noise_is_held_to_the_limits_of_the_stated_false_alarm_rate(mean):
    low, high = map(int, stats.nbinom(360, 1 / (1 + mean)).interval(1 - FALSE_ALARM))
    assert all(is_likely(total, 360, mean) for total in (low, high))
    assert not any(is_likely(total, 360, mean) for total in (low - 1, high + 1, 2**127) if total >= 0)


def plant_silent_helper(monkeypatch):
    answer = summing.Summing.answer

    def silent(self, others=None):
        with monkeypatch.context() as patch:
            if others is None:
                patch.setattr(Shared, "with_noise", lambda _, sums: sums)
            return answer(self, others)

    monkeypatch.setattr(summing.Summing, "answer", silent)


FAULTS = {
    "helper alone adds": plant_silent_helper,
    "collector alone adds": lambda patch: patch.setattr(Shared, "sensitivity", 1),
    "answers a pool once": lambda patch: patch.setattr(
        Keyring, "answer_once", lambda self, pool, make, once=Keyring.answer_once: (once(self, pool, make), make())[1]
    ),
    "repeated report": lambda patch: patch.setattr(helper, "max", lambda *_: b"", raising=False),
}


@pytest.mark.parametrize("promise", FAULTS)
def test_the_audit_catches_a_planted_fault(promise, monkeypatch):

    FAULTS[promise](monkeypatch)
    lock = shared_lock(FLAG | {"range": [0, 99], "epsilon": 0.5})
    assert any(promise in finding.promise and not finding.holds for finding in findings(lock, "x"))
