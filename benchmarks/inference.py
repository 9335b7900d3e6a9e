"""Cycles and bytes of compiled networks on both cores beside CMSIS-NN, and host speed beside LiteRT."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from figures import SHARED, machine, table, write_figures
from numpy.typing import NDArray

from hushcount import boards, compiler, cortex, native
from hushcount.ranking import synthetic_cohort
from hushcount.ranking.framework import silenced, tensorflow

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import random_inputs, random_mlp
from support.tflite_micro_oracle import tflite_micro_outputs

Rows = NDArray[np.int8]
M0, M3 = BOARDS = boards.board("lpc11u24"), boards.board("lpc1768")
PAPER_SHAPE = (7, 64, 128, 64, 10)
WITHOUT_RELU = (48, 64, 48, 8)

# CMSIS-NN 7.0.0+43 (99f736a6), built with arm-none-eabi-gcc 12.2 and counted by the same model. It is not built here.
TUNED_CMSIS = {M0: 165_634, M3: 82_887}
# With -O2: cycles on the M0 and on the M3 at zero wait states, then at full wait states.
STOCK_CMSIS = {
    (7, 64, 128, 64, 10): (176_578, 121_827, 339_496, 272_087),
    (16, 96, 96, 8): (120_065, 81_643, 230_472, 182_219),
    (13, 50, 50, 50, 3): (69_934, 45_172, 133_211, 98_044),
    (32, 64, 32, 10): (51_728, 33_893, 98_624, 73_965),
    (20, 200, 5): (71_428, 43_586, 135_037, 92_118),
    (64, 64, 10): (48_739, 33_531, 93_568, 74_703),
    (128, 32, 4): (39_808, 29_018, 76_693, 64_654),
    (784, 24, 10): (152_090, 116_813, 296_680, 270_941),
    (100, 100): (92_308, 66_176, 178_455, 150_316),
    WITHOUT_RELU: (69_750, 47_121, 133_721, 104_617),
    (7, 8, 10, 10, 10): (10_135, 5_331, 18_659, 9_859),
    (7, 4, 4, 6, 10): (6_247, 3_182, 11_361, 5_554),
    (1, 16, 16, 1): (8_412, 4_401, 15_494, 8_465),
    (4, 8, 3): (2_924, 1_493, 5_305, 2_585),
    (2, 4, 1): (1_574, 840, 2_802, 1_424),
    (3, 2): (694, 391, 1_241, 679),
}


class Build:
    """One model, linked for a board."""

    def __init__(self, model: bytes, board: boards.Board, budget: int | None = None) -> None:
        self.model, self.network = model, compiler.read_model(model)
        folder = compiler.generate({"net": self.network}, board, budget)
        self.machine = cortex.Machine(cortex.link(folder.files, board, ["net_infer"], ["-O2"]), board)

    def call(self, row: Rows) -> cortex.Result:
        return self.machine.call("net_infer", row.tobytes(), self.network.output_size)

    def checked(self, rows: Rows) -> list[cortex.Result]:
        results = [self.call(row) for row in rows]
        if b"".join(result.output for result in results) != tflite_micro_outputs(self.model, rows).tobytes():
            raise SystemExit("the outputs differ from those of TensorFlow Lite Micro")
        return results

    def costliest(self) -> int:
        """Climb from the costliest corners of the input range, one changed value at a time."""
        random, size = np.random.default_rng(0), self.network.input_size
        corners = random.choice(np.int8([-128, 127]), (300, size))
        found = []
        for row in sorted(np.unique(corners, axis=0), key=lambda row: self.call(row).cycles)[-4:]:
            cycles = self.call(row).cycles
            for _ in range(200):
                trial = row.copy()
                trial[random.integers(size)] = random.integers(-128, 128)
                if (trial_cycles := self.call(trial).cycles) >= cycles:
                    row, cycles = trial, trial_cycles
            found.append(cycles)
        return max(found)


def means(results: Sequence[cortex.Result]) -> tuple[int, int]:
    """Cycles at zero and at full wait states."""
    cycles, with_waits = np.mean([(result.cycles, result.cycles_with_waits) for result in results], axis=0)
    return round(cycles), round(with_waits)


def reference_figures(model: bytes, rows: Rows) -> str:
    columns = []
    for index, board in enumerate(BOARDS):
        build = Build(model, board)
        results = build.checked(rows)
        (cycles, with_waits), stock = means(results), STOCK_CMSIS[PAPER_SHAPE][index::2]
        columns.append(
            {
                "**Mean cycles**": f"**{cycles:,}**",
                "CMSIS-NN at its best tuning": f"{TUNED_CMSIS[board]:,} (**{TUNED_CMSIS[board] / cycles:.2f}×**)",
                "CMSIS-NN with `-O2`": f"{stock[0]:,} ({stock[0] / cycles:.2f}×)",
                "Mean cycles at full wait states": f"{with_waits:,}",
                "CMSIS-NN with `-O2` at full wait states": f"{stock[1]:,} ({stock[1] / with_waits:.2f}×)",
                "Costliest input that a hill climb found": f"{build.costliest():,}",
                "Flash, bytes": f"{build.machine.flash_bytes:,}",
                "RAM, bytes (all stack)": f"{build.machine.ram_bytes + max(each.stack_bytes for each in results):,}",
            }
        )
    return table(["", "Cortex-M0", "Cortex-M3"], [[label, *(each[label] for each in columns)] for label in columns[0]])


def budget_figures(model: bytes, rows: Rows) -> str:
    networks, budget, lines = {"net": compiler.read_model(model)}, M0.flash_bytes, []
    try:
        while True:
            budget = compiler.generate(networks, M0, budget).flash_bytes
            build = Build(model, M0, budget)
            cycles, with_waits = means(build.checked(rows))
            sizes = [f"{figure:,}" for figure in (budget, build.machine.flash_bytes, cycles, with_waits)]
            lines.append([*sizes, f"{TUNED_CMSIS[M0] / cycles:.2f}×"])
            budget -= 1
    except compiler.OverBudget:
        return table(["Budget", "Flash", "Mean cycles", "At full wait states", "Against tuned CMSIS-NN"], lines)


def trained(weeks: NDArray[np.float32], normalised: bool) -> tuple[bytes, bytes]:
    """A network that ranks the weeks, converted per channel and per tensor."""
    tf = tensorflow()
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    model = tf.keras.Sequential([tf.keras.Input(PAPER_SHAPE[:1])])
    for width in PAPER_SHAPE[1:-1]:
        model.add(layers.Dense(width, "relu", kernel_initializer="he_normal" if normalised else "glorot_uniform"))
        if normalised:
            model.add(layers.BatchNormalization(momentum=0.9))
            model.add(layers.Dropout(0.25))
    model.add(layers.Dense(PAPER_SHAPE[-1]))
    model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), steps_per_execution=100)
    deciles = weeks.mean(axis=1).argsort().argsort() * 10 // len(weeks)
    model.fit(weeks, deciles, batch_size=128, epochs=15, verbose=0)

    def convert(per_tensor: bool) -> bytes:
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([week[None]] for week in weeks[:500])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        converter._experimental_disable_per_channel_quantization_for_dense_layers = per_tensor
        with silenced():
            return bytes(converter.convert())

    return convert(per_tensor=False), convert(per_tensor=True)


def trained_figures() -> str:
    steps = synthetic_cohort(12_800, 7)["steps"].to_numpy().reshape(-1, 7).astype(np.float32)
    scaled, standardised = (steps - steps.min()) / np.ptp(steps), (steps - steps.mean()) / steps.std()
    recipes = [
        ("Batch norm and dropout, inputs from 0 to 1", scaled, True),
        ("Batch norm and dropout, standardised inputs", standardised, True),
        ("ReLU alone, standardised inputs", standardised, False),
    ]
    lines = []
    for label, weeks, normalised in recipes:
        for scales, model in zip(["Per channel", "Per tensor"], trained(weeks, normalised), strict=True):
            network = compiler.read_model(model)
            rows = (weeks[-64:] / network.input_scale + network.input_zero_point).round().clip(-128, 127)
            lines.append([label, scales])
            for board in BOARDS:
                cycles, _ = means(Build(model, board).checked(rows.astype(np.int8)))
                lines[-1] += [f"{cycles:,}", f"{TUNED_CMSIS[board] / cycles:.2f}×"]
    against = "Against tuned CMSIS-NN"
    return table(["Recipe", "Scales", "M0 cycles", against, "M3 cycles", against], lines)


def shape_figures() -> str:
    lines = []
    for shape, stock in STOCK_CMSIS.items():
        activation, remark = ("NONE", ", no ReLU") if shape == WITHOUT_RELU else ("RELU", "")
        model = random_mlp(shape, activation=activation)
        lines.append(["-".join(map(str, shape)) + remark])
        for index, board in enumerate(BOARDS):
            cycles, with_waits = means(Build(model, board).checked(random_inputs(shape[0], 32, seed=1)))
            lines[-1] += [f"{cycles:,}", f"{stock[index] / cycles:.2f}× ({stock[index + 2] / with_waits:.2f}×)"]
    return table(["Layers", "M0 cycles", "Against CMSIS-NN", "M3 cycles", "Against CMSIS-NN"], lines)


def host_figures() -> str:
    lines = []
    for shape in (PAPER_SHAPE, (7, 4, 4, 6, 10), (7, 8, 10, 10, 10)):
        times = fastest(host_runners(random_mlp(shape), random_inputs(7, 1_000_000)))
        ours, one_by_one, *litert = (round(1000 * each, 1) for each in times)
        lines.append(["-".join(map(str, shape)), ours, one_by_one, min(litert), f"{min(litert) / ours:.2f}×"])
    return table(["Layers", "`infer_rows`", "`infer` on each row", "LiteRT", "LiteRT ÷ `infer_rows`"], lines)


def host_runners(model: bytes, rows: Rows) -> list[Callable[[], object]]:
    declaration = "void each_row(const int8_t *in, int8_t *out, uint32_t rows)"
    loop = "for (; rows--; in += NET_INPUT_SIZE, out += NET_OUTPUT_SIZE) net_infer(in, out);"
    sources = {"loop.h": f"{declaration};", "loop.c": f'#include "net.h"\n{declaration} {{ {loop} }}'}
    network = compiler.read_model(model)
    loaded = native.load(compiler.generate({"net": network}, None).files | sources, "net.h", "loop.h")
    outputs = np.zeros((len(rows), network.output_size), np.int8)
    arguments = loaded.pointer("int8_t", rows), loaded.pointer("int8_t", outputs), len(rows)
    ours = [lambda: loaded.lib.net_infer_rows(*arguments), lambda: loaded.lib.each_row(*arguments)]
    return ours + [litert_runner(model, rows, batch) for batch in (500, 4000, 50_000, len(rows))]


def litert_runner(model: bytes, rows: Rows, batch: int) -> Callable[[], None]:
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.resize_tensor_input(0, [batch, rows.shape[1]])
    interpreter.allocate_tensors()
    output = interpreter.get_output_details()[0]["index"]

    def run() -> None:
        for start in range(0, len(rows), batch):
            interpreter.set_tensor(0, rows[start : start + batch])
            interpreter.invoke()
            interpreter.get_tensor(output)

    return run


def fastest(runners: Sequence[Callable[[], object]]) -> list[float]:
    best = [np.inf] * len(runners)
    for _ in range(5):
        for index, run in enumerate(runners):
            start = time.process_time()
            run()
            best[index] = min(best[index], time.process_time() - start)
    return best


def main() -> None:
    reference = budgets = "Left out: the reference model is not part of the repository. Set `HUSHCOUNT_SHARED`."
    if SHARED:
        model = (SHARED / "reference" / "paper_mlp.tflite").read_bytes()
        rows = np.load(SHARED / "reference" / "paper_mlp_inputs.npy")
        reference, budgets = reference_figures(model, rows), budget_figures(model, rows)
    page = f"""
# Inference

Cycles are **modelled**, not measured on a board: an emulator runs the code, and each instruction is priced from
Arm's tables. They are at zero flash wait states unless a row says otherwise. Every output was checked against
TensorFlow Lite Micro. [Kernels](../kernels.md) explains the model of wait states, and how CMSIS-NN 7.0.0+43 was
built. Its counts were taken once, with the same counter and arm-none-eabi-gcc 12.2; the rest are taken at each run.

## The reference model

7-64-128-64-10 with ReLU, trained on synthetic weeks of steps, on its 256 sample inputs.

{reference}

### Under a flash budget, on the M0

{budgets}

## Other weights of that shape

Trained in Keras for 1,500 steps to rank synthetic weeks of steps, converted by TensorFlow, and run on 64 of those
weeks. Time follows the share of activations above zero and their size, and both are larger without batch norm.

{trained_figures()}

## Other shapes

Untrained Gaussian weights with ReLU, on synthetic Gaussian inputs. Their activations are larger than the reference
model's, which costs time. CMSIS-NN is built with `-O2`, and the ratio in brackets is at full wait states.

{shape_figures()}

## On the host

Milliseconds of CPU time for a million synthetic rows on one thread, **measured** on {machine()}. Each is the best of
five interleaved runs, and LiteRT's is also the best of four batch sizes.

{host_figures()}
"""
    write_figures("inference", page)


if __name__ == "__main__":
    main()
