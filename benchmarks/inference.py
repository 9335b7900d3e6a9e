"""Cycles and bytes of compiled networks on each core beside CMSIS-NN, and host speed beside LiteRT."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from figures import SHARED, machine, table, write_figures
from numpy.typing import NDArray

from hushcount import boards, compiler, cortex
from hushcount.base import native
from hushcount.core.kinds.network import dense_layers, network_table
from hushcount.cortex.flash import LineBuffer
from hushcount.study.rank.layers import silenced, tensorflow
from hushcount.study.synthetic import synthetic_cohort

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import random_inputs, random_mlp
from support.tflite_micro_oracle import tflite_micro_outputs
from support.wearables import NETWORKS

Rows = NDArray[np.int8]
M0, M3 = BOARDS = boards.board("lpc11u24"), boards.board("lpc1768")
M4 = boards.bare("cortex-m4")
CORES = {name: boards.bare(f"cortex-{name}") for name in ("m0", "m3", "m4")}
PAPER_SHAPE = (7, 64, 128, 64, 10)
WITHOUT_RELU = (48, 64, 48, 8)

Pair = tuple[int, int]  # cycles without and with flash waits
COMPARED = ["Model", "Core", "Mean cycles", "CMSIS-NN's", "Times faster"]
TITLES = {
    "kws": "Keyword spotting",
    "ic": "Image classification",
    "vww": "Visual wake words",
    "ad": "Anomaly detection",
    "har_st": "ST's activity recognition",
}
SHAPES = [
    PAPER_SHAPE, (16, 96, 96, 8), (13, 50, 50, 50, 3), (32, 64, 32, 10), (20, 200, 5), (64, 64, 10), (128, 32, 4),
    (784, 24, 10), (100, 100), WITHOUT_RELU, (7, 8, 10, 10, 10), (7, 4, 4, 6, 10), (1, 16, 16, 1), (4, 8, 3), (2, 4, 1),
    (3, 2),
]  # fmt: skip


class Build:
    """One model, linked for a board."""

    def __init__(self, model: bytes, board: boards.Chip, budget: int | None = None, flags: Sequence[str] = ()) -> None:
        self.model, self.network = model, compiler.read_model(model)
        folder = compiler.generate({"net": self.network}, board, budget)
        self.machine = cortex.Machine(cortex.link(folder.files, board, ["net_infer"], ["-O2", *flags]), board)

    def call(self, row: Rows) -> cortex.Result:
        return self.machine.call("net_infer", row.tobytes(), self.network.output_size)

    def checked(self, rows: Rows) -> list[cortex.Result]:
        results = [self.call(row) for row in rows]
        if b"".join(result.output for result in results) != tflite_micro_outputs(self.model, rows).tobytes():
            raise SystemExit("the outputs differ from those of TensorFlow Lite Micro")
        return results

    def costliest(self) -> cortex.Result:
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
            found.append(self.call(row))
        return max(found, key=lambda result: result.cycles)


def means(results: Sequence[cortex.Result]) -> Pair:
    cycles, with_waits = np.mean([(result.cycles, result.cycles_with_waits) for result in results], axis=0)
    return round(cycles), round(with_waits)


def counts(cycles: Pair) -> str:
    return "{:,} ({:,})".format(*cycles)


def mean_cycles(results: Sequence[cortex.Result]) -> int:
    return round(np.mean([result.cycles for result in results]))


def fastest_cmsis_nn(folder: Path) -> dict:
    """By model. CMSIS-NN is not built here: docs/figures/method.md says how it was."""
    return json.loads((folder / "models" / "fastest_cmsis_nn.json").read_text())["models"]


def compared(path: Path, core: str, theirs: dict) -> tuple[Build, list[cortex.Result], list[str]]:
    """On the inputs for which CMSIS-NN was counted."""
    build = Build(path.read_bytes(), CORES[core])
    results = build.checked(np.load(path.with_name(f"{path.stem}_inputs.npy"))[: theirs["rows"]])
    ours = mean_cycles(results)
    return build, results, [core.upper(), f"{ours:,}", f"{theirs['cycles']:,}", f"**{theirs['cycles'] / ours:.2f}×**"]


def public_figures(folder: Path) -> str:
    best, compact = fastest_cmsis_nn(folder), json.loads((folder / "models" / "baselines.json").read_text())["models"]
    lines = []
    for name, title in TITLES.items():
        path = folder / "models" / f"{name}.tflite"
        for core, chip in CORES.items():
            build, results, cells = compared(path, core, best[name]["cmsis_nn"][core]["tuned"])
            first_row = np.load(path.with_name(f"{name}_inputs.npy"))[:1]
            (plain,) = Build(build.model, chip, flags=["-DHC_MLP_PORTABLE"]).checked(first_row)
            theirs, ram = compact[name]["cmsis_nn"][core]["tuned"], max(result.stack_bytes for result in results)
            lines.append([title, *cells, f"{build.machine.flash_bytes:,} / {theirs['flash_bytes']:,}"])
            lines[-1].append(f"{ram:,} / {theirs['static_ram_bytes'] + theirs['stack_bytes']:,}")
            lines[-1].append(f"{plain.cycles / results[0].cycles:.1f}×")
    waited = [
        each["cmsis_nn"]["m4_nrf52840"]["tuned"]["cycles"] / each["hushcount_0_2_0"]["m4_nrf52840"]["cycles"]
        for each in map(best.get, TITLES)
    ]
    return f"""{table([*COMPARED, "Flash, ours / theirs", "RAM, ours / theirs", "Our plain C takes"], lines)}

Flash waits cost our kernels more than CMSIS-NN's. A separate model of the nRF52840's flash and cache, run once on both
with the kernels of 0.2.0, puts the M4's lead at {min(waited):.1f} to {max(waited):.1f}."""


def dense_figures(folder: Path) -> str:
    best, lines = fastest_cmsis_nn(folder), []
    for title, path in {"The reference model": "paper_mlp", "7-4-4-6-10": "models/more/7-4-4-6-10"}.items():
        builds = best[Path(path).name]["cmsis_nn"]
        for core in (core for core in CORES if core in builds):
            lines.append([title, *compared(folder / f"{path}.tflite", core, builds[core]["tuned"])[2]])
    return table(COMPARED, lines)


def wearable_figures() -> str:
    lines = []
    for title, make in NETWORKS.items():
        model = make().tflite()
        network = compiler.read_model(model)
        products, rows = (
            sum(step.work for step in network.steps if step.weight_count),
            random_inputs(network.input_size, 4),
        )
        cycles = [mean_cycles(Build(model, chip).checked(rows)) for chip in CORES.values()]
        lines.append([title, f"{products:,}", *(f"{each / products:.2f}" for each in cycles)])
    return table(["Network", "Multiplications", "M0", "M3", "M4"], lines)


def m4_figures(model: bytes, rows: Rows) -> str:
    build = Build(model, M4)
    cycles = mean_cycles(build.checked(rows))
    return f"""On the M4 it takes **{cycles:,}** cycles in {build.machine.flash_bytes:,} bytes.
The costliest input found takes {build.costliest().cycles:,}."""


def roomy_m3_figures(model: bytes, rows: Rows) -> str:
    build = Build(model, M3, 72_000)
    ours = means(build.checked(rows))
    return f"""Under a budget of 72,000 bytes the M3 takes **{counts(ours)}** cycles in {build.machine.flash_bytes:,}.
The costliest input found takes {counts(means([build.costliest()]))}."""


def reference_figures(model: bytes, rows: Rows) -> str:
    columns = []
    for board in BOARDS:
        build = Build(model, board)
        results = build.checked(rows)
        ours = means(results)
        if board == M0:
            own_line = np.mean([each.cycles_with(LineBuffer(M0, shared=False)) for each in results])
        columns.append(
            {
                "**Mean cycles**": f"**{counts(ours)}**",
                "Costliest input that a hill climb found": counts(means([build.costliest()])),
                "Flash, bytes": f"{build.machine.flash_bytes:,}",
                "RAM, bytes (all stack)": f"{build.machine.ram_bytes + max(each.stack_bytes for each in results):,}",
            }
        )
    lines = [[label, *(each[label] for each in columns)] for label in columns[0]]
    return f"""{table(["", "Cortex-M0", "Cortex-M3"], lines)}

If the LPC11U24 keeps its line of code while it reads data, the M0's count with waits is {own_line:,.0f}.

{roomy_m3_figures(model, rows)}

{m4_figures(model, rows)}"""


def budget_figures(model: bytes, rows: Rows) -> str:
    networks, budget, lines = {"net": compiler.read_model(model)}, M0.flash_bytes, []
    try:
        while True:
            budget = compiler.generate(networks, M0, budget).flash_bytes
            build = Build(model, M0, budget)
            ours = means(build.checked(rows))
            lines.append([f"{budget:,}", f"{build.machine.flash_bytes:,}", counts(ours)])
            budget -= 1
    except compiler.OverBudget:
        return table(["Budget", "Flash", "Mean cycles"], lines)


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
            rows = (weeks[-64:] / network.inputs[0].scale + network.inputs[0].zero_point).round().clip(-128, 127)
            lines.append([label, scales])
            for board in BOARDS:
                lines[-1].append(counts(means(Build(model, board).checked(rows.astype(np.int8)))))
            lines[-1].append(f"{mean_cycles(Build(model, M4).checked(rows.astype(np.int8))):,}")
    return table(["Recipe", "Scales", "M0 cycles", "M3 cycles", "M4 cycles"], lines)


def shape_figures() -> str:
    lines = []
    for shape in SHAPES:
        activation, remark = ("NONE", ", no ReLU") if shape == WITHOUT_RELU else ("RELU", "")
        model = random_mlp(shape, activation=activation)
        lines.append(["-".join(map(str, shape)) + remark])
        for board in BOARDS:
            lines[-1].append(counts(means(Build(model, board).checked(random_inputs(shape[0], 32, seed=1)))))
        lines[-1].append(f"{mean_cycles(Build(model, M4).checked(random_inputs(shape[0], 32, seed=1))):,}")
    return table(["Layers", "M0 cycles", "M3 cycles", "M4 cycles"], lines)


def host_figures() -> str:
    lines = []
    for shape in (PAPER_SHAPE, (7, 4, 4, 6, 10), (7, 8, 10, 10, 10)):
        times = fastest(host_runners(random_mlp(shape), random_inputs(7, 1_000_000)))
        ours, *litert = (round(1000 * each, 1) for each in times)
        lines.append(["-".join(map(str, shape)), ours, min(litert), f"{min(litert) / ours:.2f}×"])
    return table(["Layers", "hushcount", "LiteRT", "LiteRT ÷ hushcount"], lines)


def host_runners(model: bytes, rows: Rows) -> list[Callable[[], object]]:
    c, network = native.library(), compiler.read_model(model)
    spare = bytes(native.C.NETWORK_SPARE)
    buffers = rows.tobytes() + spare, bytearray(len(rows) * network.output_size) + spare
    arguments = c.table(network_table(dense_layers(model))), *buffers, len(rows)
    ours = [lambda: c.network_infer_rows(*arguments)]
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


def count_cycles() -> dict[str, str]:
    """By section, two at a time. They measure no time, so they cannot disturb each other."""
    sections = {"trained": trained_figures, "shapes": shape_figures, "wearable": wearable_figures}
    if SHARED:
        model = (SHARED / "reference" / "paper_mlp.tflite").read_bytes()
        rows = np.load(SHARED / "reference" / "paper_mlp_inputs.npy")
        sections = {
            "budgets": partial(budget_figures, model, rows),
            "reference": partial(reference_figures, model, rows),
            "public": partial(public_figures, SHARED / "reference"),
            "dense": partial(dense_figures, SHARED / "reference"),
        } | sections
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        started = {name: pool.submit(section) for name, section in sections.items()}
    left_out = "Left out: these models are not part of the repository. Set `HUSHCOUNT_SHARED`."
    return defaultdict(lambda: left_out, {name: each.result() for name, each in started.items()})


def main() -> None:
    counted = count_cycles()
    page = f"""
# Inference

Cycles are **modelled**, not measured on a board: an emulator runs the code, and each instruction is priced from
Arm's tables. Each figure is at zero wait states, and **in brackets with the chip's flash waits**: the LPC11U24's at
48 MHz for the M0, and the LPC1768's at 96 MHz for the M3. Every output was checked against TensorFlow Lite Micro.
[The method](method.md) explains both models of flash, and gives the flags with which CMSIS-NN
was built. Its counts were taken once, with the same counter; the rest are taken at each run.

## Five public models

MLPerf Tiny's four and ST's smallest activity model, each linked as one image with default options and run on real
inputs. CMSIS-NN's cycles are those of the fastest build that we know for each model and core, whatever its size. Its
bytes of flash and RAM are those of a compact build, which can be slower. The last column is the cost of
`-DHC_MLP_PORTABLE` over our assembly, on the first input.

The gain comes from skipping zeros and packing multiplications on the M0 and M3, and from denser SMLAD loops on the M4.
Half of the work of visual wake words is in channels that are constant for every input, which the compiler drops.

{counted["public"]}

## Two small dense networks

Against CMSIS-NN tuned in the same way, on the cores for which we have such a build. It unrolls a tiny network into
straight code, and on the M3 that beats ours. The sections below have no such build, and so no comparison.

{counted["dense"]}

## Networks that the kernels were not tuned on

Modelled cycles for each multiplication, with pooling and all else included. Weights and inputs are synthetic, and their
activations are larger than a trained network's, which costs time on the M0 and M3.

{counted["wearable"]}

## The reference model

7-64-128-64-10 with ReLU, trained on synthetic weeks of steps, on its 256 sample inputs.

{counted["reference"]}

### Under a flash budget, on the M0

{counted["budgets"]}

## Other weights of that shape

Trained in Keras for 1,500 steps to rank synthetic weeks of steps, converted by TensorFlow, and run on 64 of those
weeks. Time follows the share of activations above zero and their size, and both are larger without batch norm.

{counted["trained"]}

## Other dense shapes

Untrained Gaussian weights with ReLU, on synthetic Gaussian inputs. Their activations are larger than the reference
model's, which costs time.

{counted["shapes"]}

## On the host

Milliseconds of CPU time for a million synthetic rows on one thread, **measured** on {machine()}. Each is the best of
five interleaved runs, and LiteRT's is also the best of four batch sizes.

{host_figures()}
"""
    write_figures("inference", page)


if __name__ == "__main__":
    main()
