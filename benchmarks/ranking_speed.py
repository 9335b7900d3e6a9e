"""Training beside Keras, preparing 27 million days, and ranking beside LiteRT."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from figures import machine, run_hushcount, table, write_figures
from ranking import COLUMNS, make_study

from hushcount.study.rank.host import HostRanker, rank_table
from hushcount.study.rank.layers import BATCH, HIDDEN, TrainingSet, prune, silenced, tensorflow
from hushcount.study.rank.networks import fit, initial_network, recipe_for
from hushcount.study.rank.preparing import prepare
from hushcount.study.rank.training import Training, train_study
from hushcount.study.schema import Study, load_study
from hushcount.study.synthetic import synthetic_cohort
from hushcount.study.typical import generated_weeks

KERAS_SCENARIOS = 3
WEEKS = 1_000_000
LITERT_BATCH = 4000


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time, over all threads."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def keras_fit(training_set: TrainingSet, widths: tuple[int, ...], steps: int) -> None:
    keras = tensorflow().keras
    layers = [keras.layers.Dense(width, "relu") for width in widths]
    model = keras.Sequential([keras.Input((7,)), *layers, keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    rows = np.arange(steps * BATCH) % len(training_set.inputs)
    model.fit(training_set.features[rows], training_set.bins[rows], BATCH, shuffle=False, verbose=0)


def training(study: Study) -> str:
    whole, again = (run_hushcount("train", study.path).cpu_seconds for _ in range(2))
    training_sets = [
        one.training_set for options in study.measure.values() for one in prepare(study.context(), options).scenarios
    ]
    recipe, random = recipe_for(study.measure["steps"]), np.random.default_rng(0)

    def ours() -> None:
        networks = fit(
            [initial_network(10, "mean", random) for _ in training_sets], training_sets, recipe.full, lambda _: None
        )
        pruned = [
            prune(net, one.features[:1024], recipe.widths) for net, one in zip(networks, training_sets, strict=True)
        ]
        fit(pruned, training_sets, recipe.pruned, lambda _: None)

    def theirs() -> None:
        for one in training_sets[:KERAS_SCENARIOS]:
            keras_fit(one, HIDDEN, recipe.full.steps)
            keras_fit(one, recipe.widths, recipe.pruned.steps)

    with silenced():
        keras_fit(training_sets[0], HIDDEN, 1)
        batched, plain = seconds(ours), seconds(theirs) * len(training_sets) / KERAS_SCENARIOS
    rows = [
        ("One plain Keras `fit` after another", f"{plain:.0f}", "1×"),
        (
            "The same steps in hushcount, with XLA's compiling and the pruning",
            f"{batched:.1f}",
            f"{plain / batched:.0f}×",
        ),
        ("All of `hushcount train`: start-up, converting, evaluating, report", f"{whole:.0f}", f"{plain / whole:.1f}×"),
        ("`hushcount train` when nothing has changed", f"{again:.1f}", ""),
    ]
    return f"""## Training {len(training_sets)} scenarios

Each takes {recipe.full.steps} steps at full size and {recipe.pruned.steps:,} after pruning, on batches of {BATCH}.
Keras was timed on {KERAS_SCENARIOS} scenarios and scaled up.

{table(["", "CPU seconds", "Speed"], rows)}"""


def write_days(path: Path) -> None:
    days = synthetic_cohort(900_000, 30, seed=2).drop("sleep_min", "weight_kg")
    days.write_csv(path.with_suffix(".csv"))
    days.sort("date", maintain_order=True).write_parquet(path.with_name("by_date.parquet"))


def preparing(folder: Path) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(write_days, folder / "large").result()
    rows = []
    for name, file in {"CSV, sorted by person": "large.csv", "Parquet, sorted by date": "by_date.parquet"}.items():
        used = run_hushcount("train", make_study(folder, "large", {"steps": (file, 'method = "cuts"')}).path)
        rows.append((name, f"{used.cpu_seconds:.0f}", f"{used.megabytes / 1000:.2f}"))
        (folder / file).unlink()
    return f"""## Preparing 27 million days

`hushcount train` with `method = "cuts"`, on the steps of 900,000 synthetic people.

{table(["Table", "CPU seconds", "Peak memory, GB"], rows)}"""


def litert(model: Path, inputs: np.ndarray, argmax: bool) -> Callable[[], None]:
    from ai_edge_litert.interpreter import Interpreter

    with silenced():
        interpreter = Interpreter(str(model), num_threads=1)
        given, taken = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
        interpreter.resize_tensor_input(given, [LITERT_BATCH, 7])
        interpreter.allocate_tensors()

    def run() -> None:
        for batch in inputs.reshape(-1, LITERT_BATCH, 7):
            interpreter.set_tensor(given, batch)
            interpreter.invoke()
            if argmax:
                interpreter.get_tensor(taken).argmax(axis=1)

    return run


def inferring(trained: Training) -> str:
    context, columns = trained.context, []
    for ranking in (trained.rankings["steps"], trained.full_rankings["steps"]):
        ranker, scenario = HostRanker(ranking, context.models), ranking.scenarios[0]
        weeks = generated_weeks(ranking, scenario, WEEKS, np.random.default_rng(0))
        inputs, model = ranker.inputs(0, weeks), context.models / f"{scenario.model}.tflite"
        runs = {
            "LiteRT: int8 inputs to scores": litert(model, inputs, argmax=False),
            "LiteRT and NumPy's argmax: int8 inputs to deciles": litert(model, inputs, argmax=True),
            "hushcount: int8 inputs to deciles": lambda ranker=ranker, inputs=inputs: ranker.infer(0, inputs),
            "hushcount: days to deciles": lambda ranker=ranker, weeks=weeks: ranker.deciles(0, weeks),
        }
        rounds = [[seconds(run) for run in runs.values()] for _ in range(5)]
        columns.append([f"{1000 * least:.0f}" for least in np.min(rounds, axis=0)])

    days = synthetic_cohort(WEEKS // 25, 31, seed=3).drop("sleep_min", "weight_kg")
    days.write_csv(context.folder / "wearers.csv")
    in_python = seconds(lambda: rank_table(context, trained.rankings, days), 3)
    in_shell = run_hushcount("rank", context.path, "wearers.csv", "-o", "ranks.csv", cwd=context.folder).cpu_seconds
    return f"""## Ranking a million weeks

CPU milliseconds, the least of five interleaved rounds. LiteRT uses XNNPACK, on batches of {LITERT_BATCH:,}.

{table(["", "Pruned", "Full"], zip(runs, *columns, strict=True))}

With the table's handling, `rank_table` takes {in_python:.2f} CPU seconds for a million weeks of a data frame, and
`hushcount rank` takes {in_shell:.1f} from CSV to CSV, start-up included."""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        synthetic_cohort(10_000, 14, seed=0).write_parquet(folder / "days.parquet")
        study = load_study(make_study(folder, "speed", dict.fromkeys(COLUMNS, ("days.parquet", ""))).path)
        sections = [training(study), inferring(train_study(study.context())), preparing(folder)]
    heading = f"# Ranking: speed\n\nMeasured on {machine()}, with synthetic people."
    write_figures("ranking_speed", "\n\n".join([heading, *sections]))


if __name__ == "__main__":
    main()
