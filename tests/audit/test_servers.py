"""The audit's checks of a collector and a helper."""

import pytest
from scipy import stats

from hushcount.base import resources
from hushcount.core.privacy.shared import Symbols
from hushcount.core.sealing import HELPER
from hushcount.study.audit import audit
from hushcount.study.audit.noise import FALSE_ALARM
from hushcount.study.audit.servers import findings, is_likely
from hushcount.study.privacy import laplace
from hushcount.study.servers import summing
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.pools import Pools
from support.donating import FLAG, MEAN
from support.shares import shared_lock


def failed(lock, tmp_path):
    return [finding.promise for finding in audit(lock, tmp_path, samples=20_000) if not finding.holds]


def test_the_audit_passes_sound_servers(tmp_path):
    assert failed(shared_lock(MEAN | {"by_age": [18, 40, 60]}, local=6), tmp_path) == []


@pytest.mark.parametrize("epsilon", [0.01, 100])
def test_the_audit_passes_sound_servers_at_the_least_and_the_largest_epsilon(epsilon):
    found = findings(shared_lock(FLAG | {"range": [0, 99], "epsilon": epsilon}, epsilon_total=100), "x")
    assert [finding.holds for finding in found] == [True] * 11


@pytest.mark.parametrize("mean", [0.01, 4, 512])
def test_the_noise_is_held_to_the_limits_of_the_stated_false_alarm_rate(mean):
    low, high = map(int, stats.nbinom(360, 1 / (1 + mean)).interval(1 - FALSE_ALARM))
    assert all(is_likely(total, 360, mean) for total in (low, high))
    assert not any(is_likely(total, 360, mean) for total in (low - 1, high + 1, 2**127) if total >= 0)


def plant_silent_helper(monkeypatch):
    answer = summing.Summing.answer

    def silent(self, deposit=""):
        with monkeypatch.context() as patch:
            if self._role == HELPER:
                patch.setattr(laplace, "with_noise", lambda _, sums: sums)
            return answer(self, deposit)

    monkeypatch.setattr(summing.Summing, "answer", silent)


def plant_no_slots(monkeypatch):
    monkeypatch.setattr(Keyring, "claim", lambda self, pool, slots: [True for _ in slots])


FAULTS = {
    "helper alone adds": plant_silent_helper,
    "collector alone adds": lambda patch: patch.setattr(Symbols, "sensitivity", 1),
    "answers a pool once": lambda patch: patch.setattr(
        Keyring, "answer_once", lambda self, pool, make, once=Keyring.answer_once: (once(self, pool, make), make())[1]
    ),
    "repeated report": lambda patch: (
        patch.setattr(summing, "max", lambda *_: b"", raising=False),
        plant_no_slots(patch),
    ),
    "helper counts one report for a slot": plant_no_slots,
    "helper counts one": lambda patch: patch.setattr(  # It forgets the slots of the pools that it has answered.
        Keyring, "answer_once", lambda self, *a, once=Keyring.answer_once: (self.forget_claims(), once(self, *a))[1]
    ),
    "collector counts one report for a slot": lambda patch: patch.setattr(  # It looks only at the report's own pool.
        Pools, "is_late", lambda self, row: row.pool.id in self.summed()
    ),
    "only a lock that it accepted": lambda patch: patch.setattr(
        "hushcount.study.servers.helper.filter", lambda _, locks: iter([*locks, shared_lock(FLAG)]), raising=False
    ),
}


@pytest.mark.parametrize("promise", FAULTS)
def test_the_audit_catches_a_planted_fault(promise, monkeypatch):

    FAULTS[promise](monkeypatch)
    lock = shared_lock(FLAG | {"range": [0, 99], "epsilon": 0.5})
    assert any(promise in finding.promise and not finding.holds for finding in findings(lock, "x"))


OUTCOMES = {"kind": "mean", "outcomes": {"steps": {}, "sleep_min": {}}, "epsilon": 1}
ADJUSTED = OUTCOMES | {"baseline_days": 3, "every_days": 4, "min_days": 2, "outcomes": {"steps": {"slope": 0.7}}}


@pytest.mark.parametrize(
    "measure",
    [
        OUTCOMES | {"by_age": [18, 60], "epsilon": 100},
        ADJUSTED | {"covariates": {"sex": {}, "age": {}, "steps": {}, "bmi": {"usual": 27, "sd": 5}}},
        {"kind": "association", "column": "steps", "by": "resting_hr", "epsilon": 0.01},
    ],
)
def test_the_audit_passes_sound_sums(measure, tmp_path):
    assert failed(shared_lock(measure), tmp_path) == []


def test_the_audit_catches_noise_that_is_only_enough_for_one_of_the_outcomes(monkeypatch):
    lock = shared_lock(OUTCOMES | {"outcomes": {name: {"range": [0, 1]} for name in "abcd"}})
    scale = lock.shared["x"].noise_scale / 4
    monkeypatch.setattr(
        laplace, "with_noise", lambda _, sums: [each + laplace.discrete_laplace(scale) for each in sums]
    )
    assert sum("alone adds" in finding.promise and not finding.holds for finding in findings(lock, "x")) == 2


@pytest.mark.parametrize(
    ("file", "old", "new", "promise"),
    [
        ("hc_block.c", "size < room ? size : room", "size + size / 4 + 0 * room", "one donor moves an outcome's sums"),
        ("hc_sums.c", "hc_fixed_product(term->slope, above)", "above", "readings are estimated as what they are"),
    ],
)
def test_the_audit_catches_a_fault_in_the_sums(file, old, new, promise, tmp_path):
    source = resources.sources(resources.RUNTIME, file)[file]
    assert old in source
    found = audit(shared_lock(ADJUSTED), tmp_path, samples=20_000, sources={file: source.replace(old, new)})
    assert any(finding.promise.startswith(promise) and not finding.holds for finding in found)
