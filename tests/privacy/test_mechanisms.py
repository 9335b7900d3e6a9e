import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hushcount import boards, cortex
from hushcount.base import resources
from hushcount.base.errors import HushcountError
from hushcount.core.privacy.mechanisms import COIN_SIDES, MICRO, Subset, charge_for, format_epsilon
from hushcount.core.privacy.release import Scale
from hushcount.study.estimate.linear import decoder_for
from hushcount.study.privacy import choose, counting
from hushcount.study.privacy.choose import RapporOptions
from hushcount.study.privacy.encoding import LEVEL, NO_DATA, encode, new_keys, questions
from support import ffi

STREAM = {
    "stream.h": "#include <stdint.h>\nvoid stream(const uint32_t *in, uint32_t *out);",
    "stream.c": """#include "hc_noise.h"
        void stream(const uint32_t *in, uint32_t *out) {
            hc_noise noise;
            hc_noise_start(&noise, in, in + 8);
            for (int i = 0; i < 32; i++) out[i] = *hc_noise_take(&noise, 1);
        }""",
} | resources.sources(resources.RUNTIME, "hc_noise.c")
epsilons = st.floats(0.01, 12).map(lambda epsilon: round(epsilon, 3))


def key_stream(where, key_and_nonce):
    if where != "host":
        board = boards.board(where)
        return cortex.Machine(cortex.link(STREAM, board, ["stream"]), board).call("stream", key_and_nonce, 128).output
    c, out = ffi.load(STREAM, "stream.h"), np.zeros(32, np.uint32)
    c.lib.stream(c.pointer("uint32_t", np.frombuffer(key_and_nonce, np.uint32).copy()), c.pointer("uint32_t", out))
    return out.tobytes()


@pytest.mark.parametrize("where", ["host", *boards.NAMES])
def test_noise_is_the_chacha20_of_rfc_8439(where):
    key, place = bytes(range(32)), bytes.fromhex("01000000 00000009 0000004a 00000000")
    stream = key_stream(where, key + place)
    assert stream[:16].hex() == "10f1e7e4d13b5915500fdd1fa32071c4"  # section 2.3.2
    assert stream == Cipher(algorithms.ChaCha20(key, place), None).encryptor().update(bytes(128))


@given(st.integers(1, 1023), epsilons, st.sampled_from([choose.grr, choose.square_wave]))
def test_a_window_is_charged_no_less_than_its_worst_ratio_and_no_more_than_asked(levels, epsilon, make):
    mechanism = make(levels, epsilon)
    channel = counting.channel(mechanism)
    true_epsilon = np.log(channel.max(0) / channel.min(0)).max()
    assert np.allclose(channel.sum(1), 1)
    assert true_epsilon <= mechanism.charge / MICRO <= epsilon
    assert true_epsilon > epsilon - 1e-3


@given(st.integers(1, 5), epsilons, st.sampled_from([None, (0.5, 0.75), (0.1, 0.95)]), st.booleans())
def test_bits_are_charged_their_worst_ratio_over_every_possible_report(levels, epsilon, second_stage, unary):
    options = RapporOptions(p=second_stage[0], q=second_stage[1]) if second_stage else RapporOptions()
    epsilon = max(epsilon, 0.05)
    mechanism = (
        choose.unary(levels, epsilon)
        if unary
        else choose.rappor(levels, epsilon, options, hashed=False, memoised=False)
    )

    def chance(report, answer):
        ones = [mechanism.chances[bit == answer] for bit in range(levels + 1)]
        return math.prod(one if sent else 1 - one for sent, one in zip(report, ones, strict=True))

    reports = list(itertools.product((0, 1), repeat=levels + 1))
    worst = max(chance(report, 0) / chance(report, other) for report in reports for other in range(levels + 1))
    assert mechanism.odds == worst
    assert math.log(worst) <= mechanism.charge / MICRO <= epsilon


@pytest.mark.parametrize(("levels", "members"), [(1, 1), (4, 2), (6, 6), (9, 4)])
def test_each_subset_is_as_likely_as_its_charge_assumes(levels, members):
    mechanism = Subset(name="subset", levels=levels, members=members, keep=COIN_SIDES // 3)
    subsets = [sum(1 << bit for bit in bits) for bits in itertools.combinations(range(levels + 1), members)]
    keys = new_keys(100_000, np.random.default_rng(0))
    for bit, answer in (0, 0), (levels - 1, (levels - 1) * LEVEL), (levels, NO_DATA):
        sent = encode(mechanism, questions(np.full(len(keys), answer), keys)) @ [1, 256][: mechanism.report_size]
        seen, has_it = np.bincount(sent, minlength=2 << levels)[subsets], np.array(subsets) >> bit & 1
        chances = 2 / 3 / len(subsets) + has_it / 3 / has_it.sum()
        assert seen.sum() == len(keys)
        assert stats.chisquare(seen, chances * len(keys)).pvalue > 1e-4
        assert float(mechanism.odds) == pytest.approx(chances.max() / chances.min(), rel=1e-7)
        assert mechanism.odds >= 1 + Fraction(mechanism.keep * (levels + 1), (COIN_SIDES - mechanism.keep) * members)


@given(st.integers(1, 30), epsilons)
def test_a_subset_costs_what_was_asked_and_only_its_own_size_is_valid(levels, epsilon):
    mechanism = choose.subset(levels, epsilon)
    assert epsilon - 1e-3 < mechanism.charge / MICRO <= epsilon
    reports = encode(mechanism, questions(np.arange(levels) * LEVEL, new_keys(levels, np.random.default_rng(0))))
    assert counting.is_valid(mechanism, reports).all()
    reports[:, 0] ^= 1
    assert not counting.is_valid(mechanism, reports).any()


@pytest.mark.parametrize("name", boards.NAMES)
def test_on_a_board_a_subset_has_the_hosts_bytes_and_the_same_cycles_for_every_answer(name):
    mechanism, board = choose.subset(30, 0.1), boards.board(name)
    fields = ", ".join(f".{field} = {value}" for field, value in mechanism.c_fields.items())
    caller = f"""#include "hc_encode.h"
        void ask(const hc_question *in, uint8_t *out) {{ hc_encode_subset(&(hc_mechanism){{{fields}}}, in, out); }}"""
    sources = {"ask.c": caller} | resources.sources(resources.RUNTIME, "hc_noise.c", "hc_encode.c")
    machine = cortex.Machine(cortex.link(sources, board, ["ask"]), board)
    asked = questions([NO_DATA, *range(0, 30 * LEVEL, LEVEL)], new_keys(31, np.random.default_rng(0)))
    calls = [machine.call("ask", each.tobytes(), 4) for each in asked]
    assert b"".join(call.output for call in calls) == encode(mechanism, asked).tobytes()
    assert len({(call.cycles, call.cycles_with_waits) for call in calls}) == 1


def test_too_many_bins_for_a_subset_are_refused():
    with pytest.raises(HushcountError, match="at most 30 bins, and this has 31"):
        choose.subset(31, 1)


def test_the_papers_f_is_rounded_towards_more_noise():
    mechanism = choose.rappor(220, 3, RapporOptions(f=0.365), hashed=False, memoised=True)
    assert mechanism.flip == 47  # 46 would cost 3.037
    assert mechanism.charge == math.ceil(2 * math.log(209 / 47) * MICRO)


def test_parameters_that_cost_more_than_the_measure_allows_are_refused():
    with pytest.raises(HushcountError, match=r"cost epsilon = 4\.395"):
        choose.rappor(220, 3, RapporOptions(k=64, h=2, f=0.5), hashed=True, memoised=True)


def test_a_stated_epsilon_is_never_rounded_down():
    assert charge_for(Fraction(3)) == 1_098_613
    assert [format_epsilon(micro) for micro in (1_098_613, 2_000_000, 2_000_001, 10_000_000)] == [
        "1.099",
        "2",
        "2.001",
        "10",
    ]


@pytest.mark.parametrize(
    ("levels", "epsilon", "name"),
    [(10, 3, "grr"), (10, 1, "subset"), (31, 1, "unary"), (220, 3, "unary"), (2, 1, "grr")],
)
def test_counting_takes_the_mechanism_of_least_variance(levels, epsilon, name):
    assert choose.for_counting(levels, epsilon).name == name


@pytest.mark.parametrize(("levels", "epsilon"), [(4, 0.25), (4, 0.5), (5, 0.5), (6, 1), (8, 1), (14, 2), (22, 2)])
def test_near_the_crossing_the_default_has_the_smaller_error_of_shares(levels, epsilon):
    def error(mechanism):
        reports = encoded_by(mechanism, np.arange(100_000) % levels)
        weights = decoder_for(mechanism, Scale.of_bins((1, levels), None), ())._weights
        return counting.scores(mechanism, reports, weights - weights.mean(axis=0)).var(axis=1).sum()

    def encoded_by(mechanism, values):
        return encode(mechanism, questions(values * LEVEL, new_keys(len(values), np.random.default_rng(0))))

    rivals = [make(levels, epsilon) for make in (choose.grr, choose.unary, choose.subset)]
    assert choose.for_counting(levels, epsilon) == min(rivals, key=error)


def test_a_fraction_of_a_level_is_rounded_without_bias():
    keys = new_keys(200_000, np.random.default_rng(0))
    outputs = encode(choose.grr(4, 30), questions(np.full(len(keys), round(2.3 * LEVEL)), keys)).view("<u2")
    assert set(outputs.ravel()) == {2, 3}
    assert outputs.mean() == pytest.approx(2.3, abs=0.005)


@pytest.mark.parametrize("levels", [1, 7, 8, 9, 31, 32, 33, 220])
def test_spare_bits_of_the_last_byte_are_zero(levels):
    keys = new_keys(2000, np.random.default_rng(0))
    for mechanism in choose.unary(levels, 1), choose.rappor(levels, 1, RapporOptions(), hashed=False, memoised=False):
        seen = np.bitwise_or.reduce(encode(mechanism, questions(np.full(len(keys), NO_DATA), keys)))
        assert int.from_bytes(seen.tobytes(), "little") == 2 ** (levels + 1) - 1
