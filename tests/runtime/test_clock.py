"""Dates that are wrong, and wearers who travel."""

import pytest

from hushcount.base.native import C
from hushcount.core.device import load_on_host
from hushcount.study.synthetic import synthetic_cohort
from support.studies import DAY0, booted, drain, enrol, feed, make_lock

STEPS = """
[measure.rank]
kind = "rank"
column = "steps"
cohort = "cohort.parquet"
method = "cuts"
pooled = true

[measure.mean]
kind = "distribution"
column = "steps"
range = [0, 1000]
every_days = 100
epsilon = 30
"""
NO_DATA = 1001


@pytest.fixture(scope="module")
def lock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clock")
    synthetic_cohort(100, 8).write_parquet(folder / "cohort.parquet")
    return make_lock(folder, STEPS, days=400, total=200)


def outputs(reports):
    return [int.from_bytes(report.payload, "little") for report in reports]


def walk(donor, days, steps):
    for day in days:
        feed(donor, DAY0 + day, (0, steps))
    donor.advance(DAY0 + days[-1] + 1)
    return donor.outcome("rank")


@pytest.mark.parametrize("days_worn", [0, 3])
@pytest.mark.parametrize("absurd", [65535, DAY0 + 3650])
def test_an_absurd_date_is_refused_and_costs_nothing(lock, absurd, days_worn):
    with booted(lock) as donor:
        enrol(donor)
        for day in range(days_worn):
            feed(donor, DAY0 + day, (0, 500))
        refused = donor.advance(absurd)
        assert (refused.code, refused.budget.spent) == ("HC_ERR_CLOCK", 0)
        assert refused.budget.settled < DAY0 + 3
        assert walk(donor, range(days_worn, 7), 500).value == 1
        assert outputs(drain(donor, DAY0 + 100)) == [500]


def test_after_a_wrong_year_ranks_go_on_and_no_period_is_answered_again(lock):
    with booted(lock) as donor:
        enrol(donor)
        walk(donor, [1], 500)
        assert outputs(drain(donor, DAY0 + 367)) == [500, NO_DATA, NO_DATA]
        walk(donor, [367], 700)
        outcome = walk(donor, range(3, 10), 90_000)
        assert (outcome.day, outcome.value) == (DAY0 + 9, 10)
        assert [(report.period, *outputs([report])) for report in drain(donor, DAY0 + 400)] == [(3, 700)]


def test_a_clock_that_was_reset_to_its_epoch_is_not_followed(lock):
    with booted(lock) as donor:
        enrol(donor)
        walk(donor, range(3), 500)
        assert donor.advance(0).code == "HC_ERR_CLOCK"
        assert walk(donor, range(3, 7), 500).value == 1


def test_flying_west_across_midnight_loses_no_step(lock):
    c, study = load_on_host(lock, None)
    ram, memory, device = C.new("ram_storage"), bytearray(b"\xff" * 4096), C.new("hc_device")
    c.ram_storage_start(ram, memory, 1024)
    state = bytearray(study.state_size)
    c.hc_open(device, study, state, ram.storage)
    c.hc_enrol(device, C.new("hc_enrolment", {"key": list(range(8))}))
    for day, minute, steps in (DAY0 + 1, 30, 100), (DAY0, 1380, 200), (DAY0 + 1, 600, 300):
        values = C.new("int32_t[]", [steps * 1000])
        assert c.hc_add_readings(device, C.new("hc_row", [values, day, minute])) == C.HC_OK
    report = C.new("hc_report")
    assert c.hc_advance(device, DAY0 + 100) == c.hc_next_report(device, report) == C.HC_OK
    assert int.from_bytes(bytes(report.bytes[0:2]), "little") == 600
