"""hc_rank.c against exact arithmetic in Python."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushcount import boards
from hushcount.base import resources
from hushcount.cortex import Machine, link
from support import ffi

SOURCES = resources.sources(resources.RUNTIME, "hc_rank.[ch]", "hc_column.[ch]")
RANKED, INCOMPLETE, IMPOSSIBLE, NOT_COVERED = range(4)
WIDEST = 2_000_000_000
CUTS = [3_000_000, 6_000_000, 9_000_000]


@pytest.fixture(scope="module")
def c():
    return ffi.load(SOURCES, "hc_rank.h")


class Wearer:
    """One ranker, for women of 18 to 40, and one week."""

    def __init__(self, c, cuts=CUTS, low=1000, high=100_000_000, adds_up=1, origin=0, step=1, **settings):
        self.c, self.cuts = c, c.ffi.new("int32_t[]", cuts)
        fields = {"cuts": self.cuts, "sex": 1, "age_min": 18, "age_max": 40, "origin": origin, "step": step}
        self.scenario = c.ffi.new("hc_scenario *", fields)
        fields = {"scenarios": self.scenario, "scenario_count": 1, "bins": len(cuts) + 1, "adds_up": adds_up}
        self.ranker = c.ffi.new("hc_ranker *", fields | {"low": low, "high": high} | settings)
        self.week = c.ffi.new("hc_week *")

    def add(self, day, *values):
        return [self.c.lib.hc_week_add(self.ranker, self.week, day, value) for value in values]

    def live(self, values, first=0):
        for day, value in enumerate(values, first):
            self.add(day, value)
        return self

    def rank(self, day=6, sex=1, age=30):
        decile = self.c.ffi.new("uint8_t *", 99)
        return self.c.lib.hc_rank(self.ranker, self.week, day, sex, age, decile), decile[0]

    def inputs(self, days):
        inputs = self.c.ffi.new("int8_t[7]")
        self.c.lib.hc_rank_inputs(self.ranker, self.scenario, days, inputs)
        return list(inputs)


def weeks(low=-WIDEST, high=WIDEST):
    return st.lists(st.integers(low, high) | st.sampled_from([low, high]), min_size=7, max_size=7)


def test_a_week_is_48_bytes_of_plain_data(c):
    assert c.ffi.sizeof("hc_week") == sum(c.ffi.sizeof(field.type) for _, field in c.ffi.typeof("hc_week").fields) == 48


@given(days=weeks(), first=st.integers(-30_000, 80_000))
def test_the_decile_counts_cuts_strictly_below_the_exact_mean(c, days, first):
    mean = Fraction(sum(days), 7)
    cuts = [math.floor(mean) + offset for offset in (-1, 0, 1)]
    wearer = Wearer(c, cuts, -WIDEST, WIDEST).live(days, first)
    assert wearer.rank(first + 6) == (RANKED, 1 + sum(cut < mean for cut in cuts))


@given(days=weeks())
def test_variability_is_the_mean_distance_from_the_mean(c, days):
    spread = round(np.abs(np.array(days) - np.mean(days)).mean())
    wearer = Wearer(c, [spread - 3, spread + 3], -WIDEST, WIDEST, aggregate=c.lib.HC_AGGREGATE_VARIABILITY)
    assert wearer.live(days).rank() == (RANKED, 2)


@given(days=weeks() | weeks(0, 100_000), origin=st.integers(-WIDEST, WIDEST) | st.just(0), power=st.integers(1, 24))
def test_carried_days_keep_the_level_of_their_mean(c, days, origin, power):
    step = 2**power - 1
    wearer = Wearer(c, low=-WIDEST, high=WIDEST, origin=origin, step=step, inputs=c.lib.HC_INPUTS_CARRIED)
    level = min(max(math.ceil((Fraction(sum(days), 7) - origin) / step), 0), 255)
    assert sum(wearer.inputs(days)) == 7 * (level - 128)


def test_the_network_sees_seven_days_and_not_their_sum(c):
    wearer = Wearer(c, low=0, step=100, inputs=c.lib.HC_INPUTS_CARRIED)
    assert wearer.inputs([1000, 2000, 3000, 4000, 5000, 6000, 7000]) == [-118, -108, -98, -88, -78, -68, -58]


@given(readings=st.lists(st.integers(-WIDEST, WIDEST), min_size=1, max_size=40))
def test_readings_of_one_day_are_averaged(c, readings):
    wearer = Wearer(c, low=-WIDEST, high=WIDEST, adds_up=0)
    wearer.add(0, 5)
    wearer.add(1, *readings)
    assert abs(wearer.week.days[6] - Fraction(sum(readings), len(readings))) <= 0.5


def test_an_implausible_reading_leaves_the_rest_of_its_day(c):
    wearer = Wearer(c)
    for day in range(7):
        wearer.add(day, 3_000_000, -1000, 2**31 - 1, 4_000_000)
    assert wearer.rank() == (RANKED, 3)


def test_a_day_that_release_0_1_stored_half_done_goes_on(c):
    wearer = Wearer(c).live([7_000_000] * 7)
    wearer.week.today = [0, 0, 0]
    wearer.add(6, 21_000_000)
    assert wearer.week.days[6] == 28_000_000


def test_hours_of_steps_add_up_even_if_some_are_empty(c):
    wearer = Wearer(c)
    for day in range(7):
        wearer.add(day, 0, 3_000_000, 0, 4_000_000)
    assert wearer.rank() == (RANKED, 3)


@pytest.mark.parametrize("readings", [[2**31 - 1], [-(2**31)], [0], [60_000_000, 60_000_000]])
def test_an_impossible_day_spoils_exactly_the_weeks_that_hold_it(c, readings):
    wearer, reasons = Wearer(c).live([5_000_000] * 6), []
    wearer.add(6, *readings)
    for day in range(7, 15):
        reasons.append(wearer.rank(day - 1))
        wearer.add(day, 5_000_000)
    assert reasons == [(IMPOSSIBLE, 0)] * 7 + [(RANKED, 2)]


@pytest.mark.parametrize("gap", [2, 7, 8, 256, 2**31 - 20])
def test_after_a_gap_seven_new_days_are_needed(c, gap):
    wearer = Wearer(c).live([5_000_000] * 7)
    assert wearer.rank(7) == wearer.rank(5) == (INCOMPLETE, 0)
    assert wearer.live([10_000_000] * 6, 6 + gap).rank(11 + gap) == (INCOMPLETE, 0)
    assert wearer.live([10_000_000], 12 + gap).rank(12 + gap) == (RANKED, 4)


def test_an_earlier_day_is_refused_and_changes_nothing(c):
    wearer = Wearer(c).live([5_000_000] * 7)
    before = bytes(c.ffi.buffer(wearer.week))
    assert wearer.add(5, 1000) == [c.lib.HC_ERR_CLOCK]
    assert bytes(c.ffi.buffer(wearer.week)) == before


@pytest.mark.parametrize(("sex", "age"), [(2, 30), (0, 30), (1, 17), (1, 41), (1, 255)])
def test_nobody_outside_the_scenarios_gets_a_guess(c, sex, age):
    assert Wearer(c).live([5_000_000] * 7).rank(sex=sex, age=age) == (NOT_COVERED, 0)


def test_it_compiles_cleanly_and_stays_small_on_the_m0():
    board = boards.board("lpc11u24")
    flags = ["-Os", "-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
    image = link(SOURCES, board, ["hc_rank", "hc_week_add"], flags)
    assert Machine(image, board).flash_bytes <= 1800  # with the C library's division and memmove
