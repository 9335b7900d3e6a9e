"""Regression limits on cycles, flash and RAM. `make limits` runs this module to rewrite them."""

import json
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hushcount import boards, compiler
from hushcount.base import files, native, resources
from hushcount.base.models import store_model
from hushcount.compiler.network import End, Network
from hushcount.compiler.steps.dense import Dense
from hushcount.device import codegen as build
from hushcount.device.codegen import Kernel, Program
from hushcount.device.image import build_image
from hushcount.device.image.project import compiler_version
from hushcount.device.link import bench, connect
from hushcount.measures.rank.shipped import Ranking, Scenario
from hushcount.study import lock
from hushcount.study.schema import load_study
from support.models import random_mlp
from support.studies import lock_with, write_everything

LIMITS = Path(__file__).parents[1] / "renode" / "limits.json"
SLACK = 0.005
OTHER_COMPILER_SLACK = 0.15  # The figures are exact only for the compiler that made them.

STUDY = """
format = 1
name = "limits"
start = 2027-03-01
days = 84
epsilon_total = 9

[measure.pulse]
kind = "distribution"
column = "heart_rate"
range = [0, 219]
every_days = 28
epsilon = 3

[measure.unary]
kind = "counts"
column = "heart_rate"
range = [0, 219]
epsilon = 3

[measure.two_stage]
kind = "counts"
column = "heart_rate"
range = [0, 219]
epsilon = 3
mechanism = "rappor"
"""


def seeded_network(widths=(7, 64, 128, 64, 10)):
    """Random weights, scaled so that about half of each layer is active, as in a trained network."""
    rng = np.random.default_rng(2)
    steps = []
    for inputs, outputs in pairwise(widths):
        weights = rng.normal(0, 45, (outputs, inputs)).round().clip(-127, 127).astype(np.int64)
        hidden = len(steps) < len(widths) - 2
        bias = rng.integers(-500, 500, outputs) + (128 * weights.sum(axis=1) if steps else 0)
        multiplier = rng.integers(2**30, 2**31, outputs)
        shift = np.full(outputs, -7 if steps else -6)
        zero_point = -128 if hidden else 0
        steps.append(Dense((len(steps),), (outputs,), weights, bias, multiplier, shift, zero_point, -128, 127))
    return Network(tuple(steps), (End(widths[:1], 1.0, 0),), (End(widths[-1:], 1.0, 0),))


def network_program(board):
    networks = {"mlp": seeded_network()}
    host = native.load(compiler.generate(networks, None).files, "mlp.h")
    inputs = np.random.default_rng(3).integers(-128, 128, (8, 7), np.int8)
    outputs = np.zeros((len(inputs), 10), np.int8)
    for row, output in zip(inputs, outputs, strict=True):
        host.lib.mlp_infer(host.pointer("int8_t", row), host.pointer("int8_t", output))
    kernel = Kernel("mlp", "mlp_infer", 7, 10, tuple(map(bytes, inputs)), tuple(map(bytes, outputs)))
    return Program(compiler.generate(networks, board, board.flash_bytes - 2048).files, (kernel,))


def study_program(board):
    study = resources.CACHE / "limits" / "study.toml"
    files.write(study, STUDY)
    study.with_suffix(".lock").unlink(missing_ok=True)
    return _few_inputs(build.study_program(lock.current(load_study(study)), None, board))


def everything_program(board):
    """A full network, a private distribution, anomaly detection and the ledger. The network is seeded, not trained."""
    study = load_study(write_everything(resources.CACHE / "limits" / "everything"))
    model = store_model(study.models, random_mlp((7, 64, 128, 64, 10)))
    scenario = Scenario(cuts=tuple(range(3_000_000, 12_000_000, 1_000_000)), origin=2_500_000, step=40_000, model=model)
    ranking = Ranking(low=1000, high=100_000_000, bins=10, adds_up=True, scenarios=(scenario,))
    return _few_inputs(build.study_program(lock_with(study, {"activity": ranking}), study.models, board))


def _few_inputs(program):
    """Renode's own terminal is slow."""
    kernels = [replace(kernel, inputs=kernel.inputs[:4], expected=kernel.expected[:4]) for kernel in program.kernels]
    return replace(program, kernels=tuple(kernels))


PROGRAMS = {"network": network_program, "study": study_program, "everything": everything_program}


def gated_image(program, board_name):
    board = boards.board(board_name)
    return build_image(PROGRAMS[program](board), board, resources.CACHE / "images" / f"limits-{program}")


def gated_figures(image, link):
    figures = {"flash bytes": image.flash_bytes, "RAM bytes": image.ram_bytes + image.stack_bytes}
    for kernel in bench.measure(image, link).kernels:
        figures[f"{kernel.name}, mean instructions"] = math.ceil(kernel.instructions_mean)
        figures[f"{kernel.name}, mean cycles"] = math.ceil(kernel.cycles_mean.low)
        figures[f"{kernel.name}, worst cycles"] = kernel.cycles_worst.low
    return figures


def regressions(figures, limits, slack):
    if figures.keys() != limits.keys():
        return [f"the figures are now {sorted(figures)}, but there are limits for {sorted(limits)}"]
    # Renode's count moves in steps of 8 on the nRF52840, by where the timer starts. The modelled cycles are exact.
    over = [name for name in figures if figures[name] > limits[name] * (1 + slack) + 8 * ("instructions" in name)]
    return [f"{name} rose from {limits[name]:,} to {figures[name]:,}" for name in over]


def check(program, image, link):
    committed = json.loads(LIMITS.read_text())
    slack = SLACK if committed["compiler"] == compiler_version() else OTHER_COMPILER_SLACK
    figures = gated_figures(image, link)
    found = regressions(figures, committed[image.board.name][program], slack)
    assert not found, f"{'; '.join(found)}. If that is intended, run `make limits`."
    return figures


def rewrite():
    limits = {"compiler": compiler_version()}
    for name in boards.NAMES:
        for program in PROGRAMS:
            image = gated_image(program, name)
            with connect(image) as link:
                limits.setdefault(name, {})[program] = gated_figures(image, link)
    files.write(LIMITS, json.dumps(limits, indent=2) + "\n")


if __name__ == "__main__":
    rewrite()
