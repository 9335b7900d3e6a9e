"""A study's tables do the same when they are handed to the library as data as when they are generated as C."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from hushcount.base import native, resources
from hushcount.base.csource import Table
from hushcount.base.errors import HushcountError
from hushcount.base.models import store_model, stored_in
from hushcount.compiler import read_model
from hushcount.core.device import HostedDevice, HostedFirmware, blank_memory
from hushcount.core.kinds.ranking import dense_layers, network_table
from hushcount.core.lock import LOCKED_KINDS, parse_lock
from hushcount.study.privacy.choose import ReleaseOptions
from hushcount.study.rank.host import HostRanker
from support.generated import generated
from support.hosted import two_servers, wear, with_networks
from support.models import random_chain
from support.studies import every_kind, make_lock

SUMS = """
[helper]
url = "https://helper.example"
[measure.adjusted]
kind = "mean"
baseline_days = 7
outcomes.steps = {slope = 0.7, usual = 8000}
outcomes.sleep_min = {}
covariates.age = {usual = 48, sd = 18}
covariates.resting_hr = {usual = 65, sd = 8}
epsilon = 1
[measure.banded]
kind = "association"
column = "steps"
by = "resting_hr"
epsilon = 1
"""


class Generated(HostedDevice):
    """The firmware as a board has it."""

    def __init__(self, lock, models, memory):
        own = resources.sources(resources.APP, "donor.[ch]", "protocol.h")
        own |= resources.sources(resources.HOST, "ram_storage.[ch]")
        c = generated(lock, models, own, "donor.h", "ram_storage.h")
        self._ram = c.ffi.new("ram_storage *")
        c.lib.ram_storage_start(self._ram, c.pointer("uint8_t", memory), len(memory) // c.lib.HC_STORAGE_MIN_BLOCKS)
        c.lib.donor_start(c.ffi.addressof(self._ram, "storage"))
        super().__init__(native.Library(c.path, native.C).donor_command)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def locks(tmp_path_factory, models):
    first = Path(__file__).parents[2] / "formats" / "1" / "study.lock"
    return {
        "local": with_networks(every_kind(tmp_path_factory.mktemp("local")), models),
        "two servers": two_servers(tmp_path_factory.mktemp("shared")),
        "sums": make_lock(tmp_path_factory.mktemp("sums"), SUMS, days=56, total=200),
        "format 1": parse_lock(first.read_bytes(), first),
    }


def test_these_locks_have_every_kind_and_mechanism(locks):
    assert {type(each) for lock in locks.values() for each in lock.measures.values()} == set(LOCKED_KINDS)
    local = get_args(get_args(ReleaseOptions.model_fields["mechanism"].annotation)[0])
    assert {each.mechanism.name for lock in locks.values() for each in lock.releases.values()} == {
        *local,
        "two_servers",
        "sums",
    }


@pytest.mark.parametrize("name", ["local", "two servers", "sums", "format 1"])
def test_outcomes_reports_and_stored_bytes_are_those_of_the_generated_c(locks, models, name):
    lock, reported, deciles = locks[name], set(), set()
    firmware = HostedFirmware(lock, stored_in(models))
    for age in range(5, 80, 10):
        ours, theirs = blank_memory(), blank_memory()
        with firmware.boot(ours) as link:
            both = wear(link, lock, 56, age), wear(Generated(lock, models, theirs), lock, 56, age)
            for (outcomes, reports), expected in zip(*both, strict=True):
                assert (outcomes, reports) == expected
                assert ours == theirs
                reported |= {report.measure for report in reports}
                deciles |= {outcomes[0].value} if age < 60 else set()
    assert reported == set(lock.releases)
    assert name != "local" or len(deciles) > 4


def test_many_weeks_at_once_rank_as_the_generated_c_does_in_every_build(locks, models, monkeypatch):
    lock = locks["local"]
    ranking, c = lock.measures["activity"].ranking, generated(lock, models, {})
    ranker = c.ffi.cast("hc_ranker *", c.lib.this_study().measures[0].settings)
    weeks = np.random.default_rng(0).integers(0, 2 * 10**7, (333, 7), np.int32)
    for level in range(native.best_level() + 1):
        monkeypatch.setattr(native, "best_level", lambda level=level: level)
        host = HostRanker(ranking, models)
        for number in range(len(ranking.scenarios)):
            expected = [c.lib.hc_rank_days(ranker, ranker.scenarios + number, c.pointer("int32_t", w)) for w in weeks]
            assert host.deciles(number, weeks).tolist() == expected


def test_a_rank_whose_model_is_not_dense_layers_alone_is_refused(locks, models):
    digest = store_model(models, random_chain([7, 10]).softmax().tflite())
    ranking = locks["local"].measures["activity"].ranking
    with pytest.raises(HushcountError, match="not a chain of dense layers"):
        HostRanker(ranking.with_models([digest] * len(ranking.scenarios)), models)


def test_a_rank_whose_model_would_make_a_donors_reports_late_is_refused(locks, models):
    digest = store_model(models, random_chain([7, 256, 256, 10]).tflite())
    ranking = locks["local"].measures["activity"].ranking
    with pytest.raises(HushcountError, match="over 50,000 weights"):
        HostRanker(ranking.with_models([digest] * len(ranking.scenarios)), models)


def test_a_number_that_does_not_fit_its_field_is_never_cut_short():
    with pytest.raises(OverflowError):
        native.library().table(Table("hc_scale", "scale", {"steps": 1 << 16}))


def test_devices_that_run_at_once_share_nothing(locks, models):
    def booted(stack, name):
        memory = blank_memory()
        link = stack.enter_context(HostedFirmware(locks[name], stored_in(models)).boot(memory))
        return ((day, bytes(memory)) for day in wear(link, locks[name], 15))

    with ExitStack() as stack:
        alone = [list(booted(stack, name)) for name in locks]
        in_turn = list(zip(*(booted(stack, name) for name in locks), strict=True))
        with ThreadPoolExecutor(len(locks)) as pool:
            assert list(pool.map(list, [booted(stack, name) for name in locks])) == alone
    assert in_turn == list(zip(*alone, strict=True))


def test_a_damaged_model_is_refused_by_the_host_whenever_the_compiler_refuses_it():
    sound, random = random_chain([7, 4, 10]).tflite(), np.random.default_rng(0)
    for place in range(len(sound)):
        content = sound[:place] + random.bytes(1) + sound[place + 1 :]
        try:
            layers = dense_layers(content)
        except HushcountError:
            continue
        if layers:
            native.library().table(network_table(layers))
            assert read_model(content).widths == [layers[0].inputs, *(layer.outputs for layer in layers)]
