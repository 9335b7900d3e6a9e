"""The noise of two servers, and what donors are told of it."""

import math
from collections import Counter
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np
import pytest

from hushcount.base.errors import HushcountError
from hushcount.core.consent import asks_more
from hushcount.core.lock import parse_lock
from hushcount.core.privacy.prio3 import PRIME, signed
from hushcount.core.statement import statement
from hushcount.study.privacy.laplace import discrete_laplace, joint_noise, with_noise
from support.donating import DECILES, FLAG, MEAN, PULSE, WORDS, lock_for
from support.shares import shared_lock


@pytest.mark.parametrize("scale", [Fraction(1, 2), Fraction(7, 3), Fraction(6)])
def test_the_noise_has_the_chances_of_the_discrete_laplace(scale):
    random, ratio, draws = Random(0), math.exp(-1 / scale), 30_000
    seen = Counter(discrete_laplace(scale, random) for _ in range(draws))
    for value in range(-8, 9):
        expected = draws * (1 - ratio) / (1 + ratio) * ratio ** abs(value)
        assert abs(seen[value] - expected) < 4 * expected**0.5 + 1


def test_joint_noise_falls_with_its_largest_block():
    random, draws = Random(0), 12_000
    seen = Counter(tuple(joint_noise(Fraction(1, 2), 2, 2, random)) for _ in range(draws))
    weights = {
        x: math.exp(-2 * max(abs(x[0]) + abs(x[1]), abs(x[2]) + abs(x[3]))) for x in product(range(-9, 10), repeat=4)
    }
    total = sum(weights.values())
    for point in product(range(-2, 3), repeat=4):
        expected = draws * weights[point] / total
        assert abs(seen[point] - expected) < 4 * expected**0.5 + 2


def test_joint_noise_has_the_variance_that_estimates_allow_for():
    mechanism = shared_lock(
        {"kind": "mean", "outcomes": {name: {"range": [0, 1]} for name in "abc"}, "epsilon": 2}
    ).shared["x"]
    drawn = [with_noise(mechanism, [0] * 9, random) for random in [Random(0)] * 1500]
    assert np.var(drawn) == pytest.approx(mechanism.noise_variance, rel=0.08)
    assert mechanism.noise_variance == pytest.approx(11 * 127**2, rel=0.01)


def test_a_donor_seals_no_block_that_the_noise_would_not_hide():
    mechanism = shared_lock(MEAN).shared["x"]
    assert mechanism.measurement(bytes([200, 127, 181])) == [200, 127, 181]
    assert mechanism.measurement(bytes([200, 126, 181])) is mechanism.measurement(bytes([127, 127])) is None


def test_noise_comes_from_the_system_and_may_be_negative():
    assert len({discrete_laplace(Fraction(10**12)) for _ in range(20)}) == 20
    assert [signed(PRIME - 3), signed(3)] == [-3, 3]


@pytest.mark.parametrize(
    ("measure", "furthest"), [(MEAN, 256), (PULSE, 2), (FLAG, 2), (DECILES, 2), (MEAN | {"by_age": [18, 50]}, 512)]
)
def test_one_servers_noise_hides_any_symbol_in_place_of_any_other(measure, furthest):
    mechanism = shared_lock(measure, local=8).shared["x"]
    columns = np.array(mechanism.matrix).T
    assert np.abs(columns[:, None] - columns).sum(axis=2).max() == furthest
    assert furthest / mechanism.noise_scale == Fraction(mechanism.charge, 10**6) == 2


def test_the_statement_names_the_helper_and_what_both_could_see():
    plain, light = (" ".join(statement(shared_lock(MEAN, local=local))) for local in (None, 8))
    assert "https://helper.example" in plain and "with no noise" in plain and "never sent" not in plain
    assert "up to ε = 8 for a split report" in light
    banded = " ".join(statement(shared_lock(MEAN | {"by_age": [18, 50]})))
    assert "and from your sex and age" in banded and "F 18-49; F 50+; M 18-49; M 50+" in banded


def test_a_new_helper_or_other_local_noise_needs_agreement():
    local, plain, light = lock_for(MEAN), shared_lock(MEAN), shared_lock(MEAN, local=5)
    other = plain.changed(helper="https://study.example")
    for agreed, revised in (local, plain), (plain, other), (light, plain), (light, shared_lock(MEAN, local=6)):
        assert asks_more(agreed, revised, None)
    assert asks_more(plain, light, None)  # More noise is another measure too.
    assert asks_more(shared_lock(FLAG | {"mechanism": "grr"}), shared_lock(FLAG), None)


def test_strings_and_named_mechanisms_keep_their_local_noise():
    assert not shared_lock(WORDS).shared and not shared_lock(PULSE | {"mechanism": "square_wave"}).shared


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"helper": "https://helper.example",', ""),
        ("https://helper.example", "http://helper.example"),
        ("https://helper.example", "https://helper.example@study.example"),
        ('"bands": 4', '"bands": 3'),
        ('"by": "age"', '"by": "column"'),
    ],
)
def test_a_lock_that_would_leak_is_refused(old, new):
    text = shared_lock(MEAN | {"by_age": [18, 50]}).to_json()
    assert old in text
    with pytest.raises(HushcountError, match="not a sound lock"):
        parse_lock(text.replace(old, new).encode(), "it")
