"""What the device reports, and when."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushcount.core.device import Budget, Donor, HostedFirmware, blank_memory, text_reading
from hushcount.device.link import Refused
from hushcount.study.privacy.encoding import bloom_bits
from support.studies import DAY0, PULSE, booted, drain, enrol, feed, make_lock

TRUTHFUL = "every_days = 7\nepsilon = 30\n"  # so little noise that a report shows its answer


def outputs(reports):
    return [int.from_bytes(report.payload, "little") for report in reports]


@pytest.fixture(scope="module")
def pulse(tmp_path_factory):
    return make_lock(tmp_path_factory.mktemp("pulse"))


def test_a_period_gives_the_clipped_mean_of_its_plausible_days_or_no_data(tmp_path):
    lock = make_lock(tmp_path, PULSE.replace("every_days = 7\nepsilon = 2", TRUTHFUL), days=38, total=200)
    with booted(lock) as donor:
        enrol(donor)
        feed(donor, DAY0 - 1, (0, 200))
        feed(donor, DAY0, (0, 60), (1, None), (2, 62), (3, 0), (4, 0))
        feed(donor, DAY0 + 6, (1439, 95))
        feed(donor, DAY0 + 7, (0, 240), (1, 47_184_480), (2, 0))
        feed(donor, DAY0 + 21, (0, -5))
        feed(donor, DAY0 + 36, (0, 80))  # in the partial last period
        feed(donor, DAY0 + 38, (0, 200))  # after the study
        reports = drain(donor, DAY0 + 500)
    assert [report.period for report in reports] == [0, 1, 2, 3, 4, 5]
    assert outputs(reports) == [78, 219, 220, 220, 220, 80]


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    measure = f'[measure.c]\nkind = "counts"\ncolumn = "x"\nrange = [-2000000, 2000000]\nbins = 997\n{TRUTHFUL}'
    return make_lock(tmp_path_factory.mktemp("counts"), measure + 'mechanism = "grr"', days=7, total=30)


@given(st.lists(st.integers(-2_100_000_000, 2_100_000_000), min_size=1, max_size=3))
def test_counts_give_the_bin_of_the_last_day(counts, readings):
    with booted(counts) as donor:
        enrol(donor)
        for day, reading in enumerate(readings):
            feed(donor, DAY0 + day, (0, reading / 1000), (0, None))
        expected = min(max((readings[-1] + 2_000_000_000) * 997 // 4_000_000_000, 0), 996)
        assert outputs(drain(donor, DAY0 + 7)) == [expected]


@pytest.mark.parametrize(("activity", "expected"), [("none", 62), ("low", 90), ("medium", 120), ("high", 160)])
def test_resting_rate_joins_heart_rate_with_the_steps_of_its_minute(tmp_path, activity, expected):
    measure = f'[measure.r]\nkind = "resting_rate"\nactivity = "{activity}"\nrange = [0, 219]\n{TRUTHFUL}'
    with booted(make_lock(tmp_path, measure + 'mechanism = "square_wave"', days=7, total=30)) as donor:
        enrol(donor)
        at_rest = [(1, 58, None), (1, 62, None), (1, None, 0), (9, 64, 0)]
        feed(donor, DAY0, *at_rest, (10, 90, 70), (11, 120, 71), (12, 200, None), (13, None, 141), (13, 160, None))
        assert outputs(drain(donor, DAY0 + 7)) == [expected]


def test_resting_rate_can_be_the_change_from_the_wearers_baseline(tmp_path):
    measure = f'[measure.r]\nkind = "resting_rate"\ncolumn = "resting_hr"\nbaseline_days = 7\n{TRUTHFUL}'
    with booted(make_lock(tmp_path, measure + 'range = [-60, 60]\nmechanism = "square_wave"', total=200)) as donor:
        enrol(donor)
        for day, rate in [(2, 58), (6, 62), (9, 65), (15, 56)]:
            feed(donor, DAY0 + day, (0, rate))
        assert outputs(drain(donor, DAY0 + 28)) == [60 + 5, 60 - 4, 121]


def test_a_resting_day_has_one_vote_and_a_minutes_steps_add_up(tmp_path):
    measure = f'[measure.r]\nkind = "resting_rate"\nactivity = "low"\nrange = [0, 219]\n{TRUTHFUL}'
    with booted(make_lock(tmp_path, measure + 'mechanism = "square_wave"', days=7, total=30)) as donor:
        enrol(donor)
        feed(donor, DAY0, (1, 80, 5), (1, 0, None), (2, 80, 5), (3, 80, 5), (4, 150, 40), (4, 150, 40))
        feed(donor, DAY0 + 1, (1, 100, 5))
        assert outputs(drain(donor, DAY0 + 7)) == [90]


def test_a_string_sets_its_bloom_bits(tmp_path):
    measure = '[measure.w]\nkind = "counts"\ncolumn = "watch"\ntext = true\nepsilon = 50\n'
    lock = make_lock(tmp_path, measure + "rappor = {k = 40, h = 2, cohorts = 4}", days=7, total=50)
    with booted(lock) as donor:
        enrol(donor, bytes(range(32)))
        donor.advance(DAY0)
        donor.add_readings([[0, text_reading("Flex 2")]])
        (report,) = drain(donor, DAY0 + 7)
    bits = bloom_bits(lock.releases["w"].mechanism, [text_reading("Flex 2")])[0, report.payload[-1]]
    assert int.from_bytes(report.payload[:-1], "little") == sum(1 << int(bit) for bit in set(bits))


def test_a_fixed_value_is_charged_once_and_ignores_later_readings(tmp_path):
    measure = '[measure.b]\nkind = "counts"\ncolumn = "blood"\nrange = [0, 30]\nfixed = true\nepsilon = 3\n'
    lock = make_lock(tmp_path, measure + "rappor = {p = 0, q = 1}", total=3)
    with booted(lock) as donor:
        enrol(donor, fixed=[5000])
        feed(donor, DAY0 + 8, (0, 20))
        reports = drain(donor, DAY0 + 28)
        assert len(reports) == 4
        assert len({report.payload for report in reports}) == 1
        assert donor.resume().budget.spent == lock.releases["b"].mechanism.charge


def test_the_schedule_ignores_the_readings(tmp_path):
    lock = make_lock(tmp_path, days=84)
    for seed in range(20):
        seen = []
        for readings in [], [(0, 70)]:
            with booted(lock) as donor:
                enrol(donor, np.random.default_rng(seed).bytes(32))
                for day in range(0, 84, 5) if readings else ():
                    feed(donor, DAY0 + day, *readings)
                seen.append([(r.period, len(r.payload)) for r in drain(donor, DAY0 + 84)] + [donor.resume().budget])
        assert seen[0] == seen[1]


def test_a_short_budget_thins_every_period_of_every_measure_alike(tmp_path):
    costly = PULSE.replace("pulse", "slow").replace("= 7", "= 28").replace("= 2\n", "= 3\n")
    lock = make_lock(tmp_path, PULSE + costly, days=84, total=5)
    firmware, rng, donors = HostedFirmware(lock, None), np.random.default_rng(0), 3000
    counts, spends = Counter(), set()
    for _ in range(donors):
        with firmware.boot(blank_memory()) as link:
            donor = Donor(link, lock)
            enrol(donor, rng.bytes(32))
            counts.update((report.measure, report.period) for report in drain(donor, DAY0 + 84))
            spends.add(donor.resume().budget.spent)
    assert max(spends) == lock.schedule.most_spent == 5_000_000
    assert lock.turns["pulse"].share == lock.turns["slow"].share == pytest.approx(2 / 15)
    assert len(counts) == 15
    assert all(count / donors == pytest.approx(2 / 15, abs=0.025) for count in counts.values())


def test_a_full_queue_holds_the_clock_and_loses_nothing(tmp_path):
    lock = make_lock(tmp_path, PULSE.replace("= 7", "= 1"), days=40, total=80)
    with booted(lock) as donor:
        enrol(donor)
        assert donor.advance(DAY0 + 40).code == "HC_ERR_QUEUE_FULL"
        enrol(donor, mirror=donor.resume().budget)
        assert [report.period for report in drain(donor, DAY0 + 40)] == list(range(40))


@pytest.mark.parametrize("key", [bytes(32), b"\xff" * 32])
def test_no_key_no_report(pulse, key):
    with booted(pulse) as donor:
        assert enrol(donor, key).code == "HC_ERR_NO_KEY"
        assert donor.advance(DAY0 + 28).code == "HC_ERR_NO_KEY"
        with pytest.raises(Refused, match="HC_ERR_NO_KEY"):
            donor.next_report()


def test_the_clock_does_not_go_back(pulse):
    with booted(pulse) as donor:
        enrol(donor)
        assert len(drain(donor, DAY0 + 14)) == 2
        assert donor.advance(DAY0).code == "HC_ERR_CLOCK"
        assert [report.period for report in drain(donor, DAY0 + 28)] == [2, 3]


def test_a_late_acknowledgement_drops_no_other_report(pulse):
    with booted(pulse) as donor:
        enrol(donor)
        donor.advance(DAY0 + 14)
        first = donor.next_report()
        donor.acknowledge(first)
        donor.acknowledge(first)
        assert donor.next_report().period == 1


def test_a_revised_study_inherits_the_spend_and_answers_no_period_again(pulse, tmp_path):
    memory = blank_memory()
    with booted(pulse, memory) as donor:
        enrol(donor)
        assert len(drain(donor, DAY0 + 21)) == 3
    with booted(make_lock(tmp_path, PULSE.replace("= 2\n", "= 1\n"), days=56), memory) as donor:
        assert donor.resume().code == "HC_ERR_OTHER_STUDY"
        enrol(donor, mirror=Budget())
        assert [report.period for report in drain(donor, DAY0 + 56)] == [3, 4]


def test_a_blank_device_is_restored_from_the_mirror(pulse):
    with booted(pulse) as donor:
        enrol(donor, mirror=Budget(6_000_000, DAY0 + 7))
        assert [report.period for report in drain(donor, DAY0 + 28)] == [1]


def test_another_study_gets_the_device_only_after_leaving(pulse, tmp_path):
    memory = blank_memory()
    with booted(pulse, memory) as donor:
        enrol(donor)
        drain(donor, DAY0 + 28)
    with booted(make_lock(tmp_path, name="autumn"), memory) as donor:
        assert enrol(donor).code == "HC_ERR_OTHER_STUDY"
        donor.leave()
        assert enrol(donor).budget == Budget()


def test_a_device_says_whether_it_belongs_to_another_study(pulse, tmp_path):
    with HostedFirmware(pulse, None).boot(blank_memory()) as link:
        ours, theirs = Donor(link, pulse), Donor(link, make_lock(tmp_path, name="autumn"))
        assert not theirs.belongs_elsewhere()
        enrol(ours)
        assert (ours.belongs_elsewhere(), theirs.belongs_elsewhere()) == (False, True)
