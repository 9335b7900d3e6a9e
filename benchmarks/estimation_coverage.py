"""How often 95% intervals hold the truth, and whether simulation bears out the plan's margins."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The matrices are small.

from itertools import product

import numpy as np
from figures import table, write_figures

from hushcount.api import plan
from hushcount.study.estimate.ratio import Z
from hushcount.study.estimate.results import Estimand, Estimate, by_period, overall
from hushcount.study.estimate.tallying import Panel, Tally
from hushcount.study.locking import draft
from hushcount.study.privacy import counting, encoding
from hushcount.study.schema import Study
from hushcount.study.typical import typical_shares

RUNS = 2000
MEASURES = {
    "distribution": {"kind": "distribution", "column": "heart_rate", "range": [0, 219]},
    "counts, 220 bins": {"kind": "counts", "column": "heart_rate", "range": [0, 219]},
    "deciles": {"kind": "rank", "column": "steps", "cohort": "unused.csv"},
    "resting rate": {"kind": "resting_rate"},
    "a flag": {"kind": "counts", "column": "flag", "range": [0, 1]},
}
CROWDS = [(33, 1.0), (300, 0.5), (2000, 1.0), (2000, 0.2)]  # donors, and the share with data


def estimand_for(measure, epsilon, periods=1):
    study = {"format": 1, "name": "b", "start": "2027-01-04", "days": 7 * periods, "epsilon_total": 4000}
    return Estimand(draft(Study.model_validate(study | {"measure": {"x": measure | {"epsilon": epsilon}}})), "x")


def send(estimand, levels, random):
    answers = np.where(levels < 0, encoding.NO_DATA, levels * encoding.LEVEL)
    asked = encoding.questions(answers, encoding.new_keys(len(answers), random))
    return encoding.encode(estimand.release.mechanism, asked)


def covered(intervals, truth):
    return np.mean([each.low <= truth <= each.high for each in intervals if each])


def one_period(name, epsilon, donors, with_data, random):
    estimand = estimand_for(MEASURES[name], epsilon)
    _, shares = typical_shares(estimand.lock.measures["x"], None)
    chances = np.append(1 - with_data, shares * with_data)
    estimates = []
    for _ in range(RUNS):
        reports = send(estimand, random.choice(len(chances), donors, p=chances) - 1, random)
        estimates.append(
            Estimate(estimand, 0, None, counting.count(estimand.release.mechanism, reports)[0].astype(float))
        )
    means, truth = [estimate.unbiased_mean for estimate in estimates], shares @ counting.level_values(estimand.scale)
    row = [np.mean([each is not None for each in means]), covered(means, truth), np.nan, np.nan]
    if estimand.counts_bins:
        top = shares.argmax()
        row[-2] = covered([e.unbiased_shares and e.unbiased_shares[top] for e in estimates], shares[top])
    if all(means) and donors >= 1000:
        planned = plan(estimand.lock, donors, with_data=with_data).measures[0].margins.mean
        row[-1] = planned / (Z * np.std([mean.value for mean in means]))
    return row


def over_settings(name, random):
    found = np.array([one_period(name, epsilon, *crowd, random) for epsilon, crowd in product((1, 3), CROWDS)])
    return [
        f"{np.nanmin(each):{form}} to {np.nanmax(each):{form}}" if np.isfinite(each).any() else ""
        for each, form in zip(found.T, (".0%", ".1%", ".1%", ".2f"), strict=True)
    ]


def many_periods(name, epsilon, donors, periods, random):
    """Each donor keeps one value throughout, so their reports are as alike as can be."""
    estimand = estimand_for(MEASURES[name], epsilon, periods)
    _, shares = typical_shares(estimand.lock.measures["x"], None)
    honest, naive = [], []
    for _ in range(RUNS):
        reports = send(estimand, random.choice(len(shares), donors, p=shares).repeat(periods), random)
        counts, panel = counting.count(estimand.release.mechanism, reports), Panel()
        for period in range(periods):
            panel.add(np.arange(donors, dtype=np.uint64), period, None, reports[period::periods])
        tally = Tally(estimand.lock, {("x", 0): counts}, {"x": panel})
        pooled = by_period(estimand, tally)
        honest.append(overall(pooled, tally).mean)
        naive.append(pooled[0].mean)
    truth = shares @ counting.level_values(estimand.scale)
    return [name, epsilon, donors, periods, *(f"{covered(each, truth):.1%}" for each in (honest, naive))]


def main():
    random = np.random.default_rng(0)
    single = [[name, *over_settings(name, random)] for name in MEASURES]
    repeated = [many_periods(name, 3, 33, 100, random) for name in ("distribution", "deciles")]
    single_headings = ["Measure", "Answered", "Mean", "Share", "Planned / seen"]
    write_figures(
        "estimation_coverage",
        f"""
# Coverage of the 95% intervals

Measured in simulation on a computer, with synthetic donors and the device's encoders. A setting has {RUNS:,} runs, so a
coverage is good to about one point. Every run draws new donors, and the truth is that of the population.

## One period

Each cell is the range over eight settings: an ε of 1 or 3, with 33 donors, 300 of whom half have data, or 2,000 of
whom all or a fifth do. "Answered" is the share of runs that did not say "too few", and coverage is over those. "Share"
is that of the
commonest bin. The last column is the margin that `plan` gives for the mean, over 1.96 times the spread of the runs.

{table(single_headings, single)}

## Over all periods

Each donor has the same value in every period. The last column shows what treating reports as independent would give.

{table(["Measure", "ε", "Donors", "Reports each", "Mean", "If taken as independent"], repeated)}
""",
    )


if __name__ == "__main__":
    main()
