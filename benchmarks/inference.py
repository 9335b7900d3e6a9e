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
from hushcount.compiler.cost import measure, sample_inputs
from hushcount.core.kinds.ranking import dense_layers, network_table
from hushcount.study.rank.layers import silenced, tensorflow
from hushcount.study.synthetic import synthetic_cohort

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import random_inputs, random_mlp
from support.streams import check_streams
from support.tflite_micro_oracle import tflite_micro_outputs
from support.wearables import NETWORKS

Rows = NDArray[np.int8]
M0, M3 = BOARDS = boards.board("lpc11u24"), boards.board("lpc1768")
M4, NRF52840 = boards.bare("cortex-m4"), boards.board("nrf52840")
CORES = {name: boards.bare(f"cortex-{name}") for name in ("m0", "m3", "m4")}
COLUMNS = {"M0": "m0", "M3": "m3", "M4": "m4", "nRF52840": "m4_nrf52840"}
PAPER_SHAPE = (7, 64, 128, 64, 10)

Pair = tuple[int, int]  # cycles without and with flash waits
TITLES = {
    "kws": "Keyword spotting (kws)",
    "ic": "Image classification (ic)",
    "vww": "Visual wake words (vww)",
    "ad": "Anomaly detection (ad)",
    "har_st": "ST's activity recognition (har_st)",
}
OTHERS = {
    "paper_mlp": "The reference model",
    "models/more/7-4-4-6-10": "Dense, 7-4-4-6-10",
    "models/more/lstm32": "LSTM of 32 units, 50×3",
    "models/more/lstm64": "LSTM of 64 units, 128×6",
    "models/more/conv_lstm": "Convolutions and an LSTM, 100×6",
}
SLIDING = {
    "cnn_valid_stride": "Strides, no padding",
    "cnn_same_pool": "Padding and pooling",
    "tcn_causal": "Causal and dilated, last step",
}
HOP = 8  # of their 128 positions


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


def compared(path: Path, builds: dict, core: str) -> tuple[Build, list[cortex.Result], int, float]:
    """Our mean cycles and lead, on the inputs for which CMSIS-NN was counted. `core` is a key of its `builds`."""
    theirs, waits = builds[core]["tuned"], core not in CORES
    build = Build(path.read_bytes(), NRF52840 if waits else CORES[core])
    results = build.checked(np.load(path.with_name(f"{path.stem}_inputs.npy"))[: theirs["rows"]])
    ours = means(results)[1] if waits else mean_cycles(results)
    return build, results, ours, theirs["cycles"] / ours


def public_figures(folder: Path) -> str:
    best, compact = fastest_cmsis_nn(folder), json.loads((folder / "models" / "baselines.json").read_text())["models"]
    leads, lines, slower = [], [], []
    for name, title in TITLES.items():
        path = folder / "models" / f"{name}.tflite"
        leads.append([title])
        for column, core in COLUMNS.items():
            build, results, ours, lead = compared(path, best[name]["cmsis_nn"], core)
            leads[-1].append(f"**{lead:.2f}×**")
            if core in CORES:
                first_row = np.load(path.with_name(f"{name}_inputs.npy"))[:1]
                (plain,) = Build(build.model, CORES[core], flags=["-DHC_MLP_PORTABLE"]).checked(first_row)
                slower.append(plain.cycles / results[0].cycles)
            theirs, ram = compact[name]["cmsis_nn"][core[:2]]["tuned"], max(result.stack_bytes for result in results)
            lines.append([name, column, f"{ours:,}", f"{build.machine.flash_bytes:,}/{theirs['flash_bytes']:,}"])
            lines[-1].append(f"{ram:,}/{theirs['static_ram_bytes'] + theirs['stack_bytes']:,}")
    return f"""{table(["Times faster", *COLUMNS], leads)}

Two cautions go with the nRF52840's column. **CMSIS-NN's weights stayed in flash**, while our convolutions copy theirs
to RAM, which is counted below. And **the cost of reading data from that flash is unchecked**: the model takes the
slowest case.

CMSIS-NN's bytes are those of a compact build, which can be slower. Half of vww's work is in constant channels, which
the compiler drops. Our plain C takes {min(slower):.1f} to {max(slower):.1f} times the cycles of our assembly.

{table(["Model", "On", "Mean cycles", "Flash, ours/theirs", "RAM, ours/theirs"], lines)}"""


def other_figures(folder: Path) -> str:
    best, lines = fastest_cmsis_nn(folder), []
    for path, title in OTHERS.items():
        builds = best[Path(path).name]["cmsis_nn"]
        found = {core: compared(folder / f"{path}.tflite", builds, core)[2:] for core in builds}
        cells = ("**{1:.2f}×** in {0:,}".format(*found[core]) if core in found else "" for core in COLUMNS.values())
        lines.append([title, *cells])
    return table(["Times faster, in cycles", *COLUMNS], lines)


def hop_figures(folder: Path) -> str:
    lines = []
    for name, title in SLIDING.items():
        model = (folder / "models" / "more" / f"{name}.tflite").read_bytes()
        network = compiler.read_model(model)
        rows, compiled = sample_inputs(network), compiler.generate({"net": network}, M4, hop=HOP)
        check_streams([(model, rows)], M4, hop=HOP)
        cost = measure(compiled, M4, {"net": rows})
        window, step = mean_cycles(Build(model, M4).checked(rows)), cost.models["net_step"].mean_cycles
        lines.append([title, f"{window:,}", f"{step:,}", f"**{window / step:.1f}×**", f"{cost.state_bytes['net']:,}"])
    return table(["Network", "A whole window", "A step", "Times faster", "State, bytes"], lines)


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
        lines.append([title, *(f"{each / products:.2f}" for each in cycles)])
    return table(["Network", "M0", "M3", "M4"], lines)


def reference_figures(model: bytes, rows: Rows) -> str:
    choices = compiler.generate({"net": compiler.read_model(model)}, M0).choices
    assert choices
    forms = {
        "M0": Build(model, M0),
        "M0, smallest form": Build(model, M0, choices.smallest_bytes()),
        "M3": Build(model, M3),
        "M3, budget of 72,000": Build(model, M3, 72_000),
        "M4": Build(model, M4),
        "nRF52840": Build(model, NRF52840),
    }
    lines = []
    for title, build in forms.items():
        results, waits = build.checked(rows), isinstance(build.machine.board, boards.Board)
        cycles = (counts(means(each)) if waits else f"{mean_cycles(each):,}" for each in (results, [build.costliest()]))
        lines.append(
            [title, *cycles, f"{build.machine.flash_bytes:,}", f"{max(each.stack_bytes for each in results):,}"]
        )
    return table(["", "Mean cycles", "Costliest input found", "Flash", "RAM"], lines)


def trained(weeks: NDArray[np.float32], normalised: bool) -> bytes:
    """A network that ranks the weeks."""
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
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([week[None]] for week in weeks[:500])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with silenced():
        return bytes(converter.convert())


def on_each_core(model: bytes, rows: Rows) -> list[str]:
    boarded = [counts(means(Build(model, board).checked(rows))) for board in BOARDS]
    return [*boarded, f"{mean_cycles(Build(model, M4).checked(rows)):,}"]


def trained_figures() -> str:
    steps = synthetic_cohort(12_800, 7)["steps"].to_numpy().reshape(-1, 7).astype(np.float32)
    weeks, lines = (steps - steps.mean()) / steps.std(), []
    for recipe, normalised in ("Batch norm and dropout", True), ("ReLU alone", False):
        model = trained(weeks, normalised)
        (end,) = compiler.read_model(model).inputs
        rows = (weeks[-64:] / end.scale + end.zero_point).round().clip(-128, 127).astype(np.int8)
        lines.append([recipe, *on_each_core(model, rows)])
    return table(["Trained with", "M0", "M3", "M4"], lines)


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
    sections = {"trained": trained_figures, "wearable": wearable_figures}
    if SHARED:
        model = (SHARED / "reference" / "paper_mlp.tflite").read_bytes()
        rows = np.load(SHARED / "reference" / "paper_mlp_inputs.npy")
        sections = {
            "reference": partial(reference_figures, model, rows),
            "public": partial(public_figures, SHARED / "reference"),
            "others": partial(other_figures, SHARED / "reference"),
            "hops": partial(hop_figures, SHARED / "reference"),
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
Arm's tables. They are at zero wait states, but for those in brackets and the leads on the nRF52840, which add flash
waits. The M0's are the LPC11U24's, and the M3's the LPC1768's. Options are the defaults, and every output was checked
against TensorFlow Lite Micro. [The method](method.md) explains the models of flash, and how CMSIS-NN was built and
counted once.

## Five public models

MLPerf Tiny's four and ST's smallest activity model, on real inputs, against the fastest build of CMSIS-NN that we know
for each, whatever its size.

{counted["public"]}

## Dense and recurrent networks

Against CMSIS-NN tuned in the same way, where we have such a build. The same cautions hold.

{counted["others"]}

## Sliding a window

Cycles on the M4 for 128 positions, with `--hop {HOP}`. Weights and inputs are synthetic.

{counted["hops"]}

## Other convolutional networks

Cycles for each multiplication, with all else included. Weights and inputs are synthetic.

{counted["wearable"]}

## The reference model

7-64-128-64-10 with ReLU, trained on synthetic weeks of steps, on its 256 sample inputs.

{counted["reference"]}

Time follows the activations above zero, so other weights of that shape take other cycles:

{counted["trained"]}

## On the host

Milliseconds of CPU time for a million synthetic rows on one thread, **measured** on {machine()}. Each is the best of
five interleaved runs, and LiteRT's is also the best of four batch sizes.

{host_figures()}
"""
    write_figures("inference", page)


if __name__ == "__main__":
    main()
