"""Accuracy of the behaviour models, their cost on the chips, and the paper's scaling claim."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from figures import SHARED, table, write_figures

from hushcount import boards
from hushcount.base import resources
from hushcount.cortex import Machine, link
from hushcount.device.codegen.program import emit
from hushcount.study.context import Context
from hushcount.study.rank.host import HostRanker, rank_table
from hushcount.study.rank.preparing import Findings
from hushcount.study.rank.training import Training, percent, train_study
from hushcount.study.schema import load_study
from hushcount.study.synthetic import synthetic_cohort
from hushcount.study.typical import generated_weeks

COLUMNS = ("steps", "sleep_min", "weight_kg")
REAL = {"steps": "nhanes_steps.csv", "sleep_min": "nhanes_sleep.csv"}
TESTS = {"held_out": "Held out", "real": "Cohort", "generated": "Generated", "edges": "Edges"}
COHORT, POPULATION = 10_000, 1_200_000
ROOM = 19_000  # about what the LPC11U24's serial firmware leaves for models


def make_study(folder: Path, name: str, measures: dict[str, tuple[object, str]]) -> Context:
    """`measures` gives each one's cohort and other keys. Its name starts with its column."""
    text = f'format = 1\nname = "{name}"\n'
    for measure, (cohort, keys) in measures.items():
        text += f'[measure."{measure}"]\nkind = "rank"\ncolumn = "{measure.split(",")[0]}"\n'
        text += f"cohort = {json.dumps(str(cohort))}\n{keys}\n"
    (folder / f"{name}.toml").write_text(text)
    return load_study(folder / f"{name}.toml").context()


def lowest(findings: list[Findings], method: str) -> list[object]:
    scores = [found.scores[method] for found in findings]
    return [
        *(percent(min(one[test].accuracy for one in scores)) if test in scores[0] else "" for test in TESTS),
        max(score.most_off for one in scores for score in one.values()),
        f"{sum(found.exact[method] for found in findings)} of {len(findings)}",
    ]


def accuracy(trainings: dict[str, Training]) -> str:
    """Methods whose figures are the same share a row."""
    methods = defaultdict(list)
    for source, training in trainings.items():
        for name, trained in training.measures.items():
            for method in trained.findings[0].scores:
                if method != "cuts" or ", 28" in name:
                    methods[f"{source} {name}", *lowest(trained.findings, method)].append(method)
    rows = [(name, ", ".join(alike), *figures) for (name, *figures), alike in methods.items()]
    return table(["Cohort and measure", "Method", *TESTS.values(), "Most bins off", "Exact"], rows)


def cost(training: Training) -> str:
    one_full = training.measures["steps"].full_ranking
    cases = {
        "30 pruned networks": training.rankings,
        "1 full network": {"steps": one_full.model_copy(update={"scenarios": one_full.scenarios[:1]})},
        "30 sets of cut points": {name: one.with_models([None] * 10) for name, one in training.rankings.items()},
    }
    rows = []
    for name, rankings in cases.items():
        rows.append([name])
        for board in map(boards.board, boards.NAMES):
            budget = ROOM if board.name == "lpc11u24" and len(rankings) > 1 else None
            emitted = emit(rankings, training.context.models, board, budget)
            roots = ["hc_rank", "hc_week_add", *(f"{key}_ranker" for key in rankings)]
            chip = Machine(
                link(emitted.files | resources.sources(resources.RUNTIME, "hc_rank.c", "hc_column.c"), board, roots),
                board,
            )
            cycles = []
            for ranking in rankings.values():
                encoder = HostRanker(ranking.with_models([None] * len(ranking.scenarios)))
                for index, scenario in enumerate(ranking.scenarios if emitted.networks else ()):
                    inputs = encoder.inputs(index, generated_weeks(ranking, scenario, 40, np.random.default_rng(0)))
                    function = f"{emitted.networks[scenario.model]}_infer"
                    calls = (chip.call(function, row.tobytes(), ranking.bins) for row in inputs)
                    cycles += [(call.cycles, call.cycles_with_waits) for call in calls]
            most = "; {:,.0f} ({:,.0f})".format(*np.max(cycles, axis=0)) if cycles else ""
            rows[-1].append(f"{chip.flash_bytes:,}{most}")
    return table(["What ships", *boards.NAMES], rows)


def scaling(training: Training) -> str:
    population = synthetic_cohort(POPULATION, 7, seed=1)
    band = pl.sum_horizontal(pl.col("age") >= first for first in (31, 41, 51, 61))
    means = population.group_by("person").agg(pl.first("sex"), pl.first("age"), pl.mean(*COLUMNS))
    means = means.with_columns(band=band)
    ranks = rank_table(training.context, training.rankings, population).table
    rows = []
    for column in COLUMNS:
        true = ((pl.col(column).rank("min") - 1) * 10 // pl.len() + 1).over("sex", "band")
        people = means.with_columns(true=true).join(ranks.filter(measure=column), on="person")
        off = (people["decile"] - people["true"]).abs()
        sizes = people.group_by("sex", "band", "decile").len()
        shares = sizes.select(pl.col("len") / pl.col("len").sum().over("sex", "band"))["len"]
        spread = f"{shares.min():.1%} to {shares.max():.1%}"
        rows.append((column, f"{len(people):,}", percent((off == 0).mean()), percent((off <= 1).mean()), spread))
    return table(["Measure", "People ranked", "Same decile", "Within one", "A decile's share of its cell"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        synthetic_cohort(COHORT, 35, seed=0).write_parquet(folder / "days.parquet")
        synthetic = train_study(make_study(folder, "synthetic", dict.fromkeys(COLUMNS, ("days.parquet", ""))))
        trainings = {"Synthetic": synthetic}
        if SHARED:
            real = {column: (SHARED / "data" / "tidy" / file, "") for column, file in REAL.items()}
            trainings["NHANES"] = train_study(make_study(folder, "real", real))
        others = {
            "steps, paper's recipe": 'recipe = "paper"\nscenarios = ["F 18-30", "F 61+", "M 41-50"]',
            "steps, 20 bins": "pooled = true\nbins = 20",
            "steps, variability": 'pooled = true\naggregate = "variability"',
            **{f"{column}, 28 days": "pooled = true\nhorizon_days = 28" for column in COLUMNS},
        }
        options = train_study(make_study(folder, "options", {key: ("days.parquet", others[key]) for key in others}))
        source = (
            "NHANES is real data from the CDC's National Center for Health Statistics: steps from 2005-2006, and sleep "
            "from 2011-2012 as summarised by Koffman and colleagues."
            if SHARED
            else "**The rows for real data are left out, because HUSHCOUNT_SHARED is not set.**"
        )
        page = f"""# Ranking: accuracy and cost

## Accuracy

The lowest over a measure's scenarios, from the compiled int8 code run on the host. [Ranking](../ranking.md#accuracy)
says what each set of weeks is. The synthetic cohort has {COHORT:,} people. {source}

{accuracy(trainings)}

Other options. The paper's recipe is on three scenarios, and the rest pool everyone into one.

{accuracy({"Synthetic": options})}

## Cost on the chips

Each cell has bytes of flash, and then the most cycles. Flash holds the models, their kernels, the scenario tables and
`hc_rank.c`, linked at `-Os`. Cycles are for the network alone, on 40 generated weeks a scenario. They are modelled in
an emulator, not measured on a board: at zero wait
states, and in brackets with the chip's.

{cost(synthetic)}

## From {COHORT:,} people to {POPULATION:,}

Cut points and pruned models come from the synthetic cohort, three quarters of which train. They rank one week each of
other synthetic people, whose true decile is their place among all {POPULATION:,} of their sex and age band.
The models are exact, so what differs is the sampling error of the cut points, and their rounding.

{scaling(synthetic)}"""
    write_figures("ranking", page)


if __name__ == "__main__":
    main()
