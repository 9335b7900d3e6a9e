"""Cycles and bytes. Both are deterministic, so the limits sit just above today's figures."""

import itertools

import numpy as np
import pytest

from hushcount import boards, compiler
from support.graphs import Graph
from support.models import Chain, random_inputs, random_mlp

PAPER_SHAPE = [7, 64, 128, 64, 10]
M0 = boards.board("lpc11u24")


def mean_cycles(results):
    return np.mean([result.cycles for result in results])


def test_reference_model_is_exact_fast_and_small(suite, paper, board):
    machine, results = suite([paper]).check_on_board(board)
    assert mean_cycles(results) <= {"lpc11u24": 23_700, "lpc1768": 20_300}[board.name]
    assert machine.ram_bytes + max(result.stack_bytes for result in results) < 3000
    assert board != M0 or machine.flash_bytes <= 27_100


@pytest.mark.parametrize(
    ("core", "budget", "mean", "most"),
    [
        ("cortex-m0", 28_000, 23_700, 40_100),
        ("cortex-m3", 72_000, 18_500, 32_500),
        ("cortex-m4", 72_000, 11_500, 14_900),
    ],
)
def test_reference_model_under_a_budget(suite, paper, core, budget, mean, most):
    model, rows = paper
    corners = list(itertools.product([-128, 127], repeat=7))
    _, results = suite([(model, np.vstack([rows, corners]))]).check_on_board(boards.bare(core), budget)
    assert mean_cycles(results[: len(rows)]) <= mean
    assert max(result.cycles for result in results) <= most


def test_smallest_form_of_the_reference_model_keeps_its_speed(suite, paper, smallest_budget):
    models = suite([paper])
    machine, results = models.check_on_board(M0, smallest_budget(models.networks, M0), rows=slice(0, None, 4))
    assert machine.flash_bytes <= 20_200
    assert mean_cycles(results) <= 57_000


def test_other_weights_of_that_shape_keep_their_speed(suite, board):
    _, results = suite([(random_mlp(PAPER_SHAPE), random_inputs(7, 16))]).check_on_board(board)
    assert mean_cycles(results) <= {"lpc11u24": 35_000, "lpc1768": 27_500}[board.name]


def test_one_large_factor_slows_only_the_rescaling(suite, board):
    def cycles(first_factor):
        weights = np.random.default_rng(0).integers(-127, 128, (16, 200))
        model = Chain([1, 200], 1, 0).dense(weights, [first_factor] + [1e-3] * 15, None, 1, 0).tflite()
        return mean_cycles(suite([(model, random_inputs(200, 2))]).check_on_board(board)[1])

    assert cycles(0.7) - cycles(1e-3) < 16 * 130


def test_more_flash_buys_more_speed(suite, smallest_budget):
    models = suite([(random_mlp(PAPER_SHAPE), random_inputs(7, 4))])
    smallest = smallest_budget(models.networks, M0)
    cycles = [mean_cycles(models.check_on_board(M0, smallest + extra)[1]) for extra in (0, 2400, 3900, 6000)]
    assert cycles == sorted(set(cycles), reverse=True)
    with pytest.raises(compiler.OverBudget, match=f"{smallest:,} bytes"):
        compiler.generate(models.networks, M0, smallest - 1)


def test_by_default_a_tiny_model_is_not_made_large_to_save_a_little(suite):
    models, m3 = suite([(random_mlp([7, 24, 24, 10]), random_inputs(7, 4))]), boards.board("lpc1768")
    (default, results), (largest, fastest) = models.check_on_board(m3), models.check_on_board(m3, m3.flash_bytes)
    assert default.flash_bytes < largest.flash_bytes / 2
    assert mean_cycles(results) < 1.3 * mean_cycles(fastest)


def test_by_default_a_long_kernel_is_not_left_to_plain_c_to_save_ram():
    networks = {"m": compiler.read_model(Graph([1, 1, 4000, 1]).conv(8, (1, 4000)).tflite())}
    default, fastest = (compiler.generate(networks, boards.bare("cortex-m4"), each, each) for each in (None, 1 << 24))
    assert default.plans["m"][1].cycles < 3 * fastest.plans["m"][1].cycles


def test_thirty_pruned_models_share_one_small_kernel(suite):
    random = np.random.default_rng(0)
    shapes = [[7, random.integers(3, 9), *random.integers(4, 11, 2), 10] for _ in range(30)]
    machine, results = suite([(random_mlp(shape, random), random_inputs(7, 3)) for shape in shapes]).check_on_board(M0)
    assert machine.flash_bytes <= 15_000
    assert max(result.cycles for result in results) <= 3100


def test_speed_does_not_depend_on_the_users_flags(suite, board):
    models = suite([(random_mlp([7, 32, 32, 10]), random_inputs(7, 2))])
    flag_sets = [["-Os", "-flto"], ["-O2", "-Wl,--no-gc-sections"], ["-O3"]]
    cycles = [mean_cycles(models.check_on_board(board, flags=flags)[1]) for flags in flag_sets]
    assert max(cycles) - min(cycles) < 40


def test_a_wide_layer_leaves_room_in_ram(suite):
    _, results = suite([(random_mlp([2, 2000, 2]), random_inputs(2, 1))]).check_on_board(M0)
    assert results[0].stack_bytes < M0.ram_bytes * 5 / 8
