"""How well a lock's members can be told from other people, and what hiding them costs."""

import contextlib
import io
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from figures import SHARED, table, write_figures
from sklearn.metrics import roc_auc_score

from hushcount.study.anomaly import host
from hushcount.study.anomaly.fitting import fit
from hushcount.study.anomaly.publishing import published
from hushcount.study.synthetic import synthetic_cohort, synthetic_values

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import workloads
from support.membership import cohort_game, device_curves, reference_game

COHORTS, REFERENCES, SEEDS = 2000, 300, range(10)
UNPUBLISHED = partial(fit, clean=True)


def best_attack(game):
    return "{:.3f} / {:.3f}".format(*np.max(list(game.aucs().values()), axis=0))


def cohorts():
    tables = {"Synthetic steps": (synthetic_cohort(2000, 7), "steps")}
    if SHARED:
        tables["NHANES steps"] = (pl.read_csv(SHARED / "data" / "tidy" / "nhanes_steps.csv"), "steps")
        tables["NHANES sleep"] = (pl.read_csv(SHARED / "data" / "tidy" / "nhanes_sleep.csv"), "sleep_min")
    rows = []
    for name, (days, column) in tables.items():
        for size in (50, 342):
            with tempfile.TemporaryDirectory() as folder:
                game, below = cohort_game(Path(folder), days, column, size, COHORTS)
            error = 100 * np.sqrt(np.mean((below - np.arange(1, 10) / 10) ** 2))
            rows.append([name, size, best_attack(game), f"{error:.1f}"])
    return table(["Cohort", "People", "Best attack", "Error"], rows)


def references():
    def normal(**keys):
        return synthetic_values(["normal"] * 2000, samples=24, **keys)

    cases = [("Synthetic, not for a lock", normal(), 30, {"publish": UNPUBLISHED})]
    cases += [("Synthetic", normal(), size, {}) for size in (30, 500)]
    cases += [
        ("20% night workers", normal(night_share=0.2), 200, {}),
        ("One sensor", normal()[:, :, :1], 30, {}),
        ("12 sensors", np.concatenate([normal(seed=seed) for seed in range(3)], axis=2), 30, {}),
        ("5 days each", workloads.many_days(600, 5), 30, {"days_each": 5}),
    ]
    if SHARED:
        cases += [("NHANES", workloads.nhanes_planted(SHARED, 0)[1][60:], size, {}) for size in (30, 500)]
    rows = []
    for name, values, size, keys in cases:
        game, alarms = reference_game(values, size, REFERENCES, **keys)
        rows.append([name, size, best_attack(game), f"{alarms.mean():.1%}", f"{np.quantile(alarms, 0.95):.1%}"])
    return table(["Reference", "People", "Best attack", "False alarms", "In the worst twentieth, over"], rows)


def detection():
    cases = {"Synthetic": workloads.synthetic, "20% night workers": partial(workloads.synthetic, night_share=0.2)}
    if SHARED:
        cases["NHANES, planted"] = partial(workloads.nhanes_planted, SHARED)
        cases["NHANES, real sensor faults"] = partial(workloads.nhanes_faults, SHARED)
    rows, sizes = [], (30, 100, 500)
    for name, make in cases.items():
        found = np.zeros((2, len(sizes), 2))
        for seed in SEEDS:
            reference, others, anomalous = make(seed)
            readings = device_curves(others).readings
            for column, size in enumerate(sizes):
                curves = device_curves(reference[:size])
                for row, method in enumerate((published, UNPUBLISHED)):
                    detector = method(curves, false_alarms=0.01, seed=0)
                    scores = host.scores(detector, host.features(detector, readings))[0]
                    caught = np.mean(scores[anomalous] > detector.threshold)
                    found[row, column] += roc_auc_score(anomalous, scores), caught
        for use, means in zip(("in a lock", "not for a lock"), found / len(SEEDS), strict=True):
            rows.append([name, use, *(f"{auc:.3f} / {caught:.0%}" for auc, caught in means)])
    return table(["Curves", "Detector", *(f"{size} people" for size in sizes)], rows)


def page():
    missing = "" if SHARED else "\n**The rows for real data are left out, because HUSHCOUNT_SHARED is not set.**\n"
    return f"""# What a lock shows of its cohort

Many cohorts are drawn from one population, and a lock is made of each. The attacker has one lock and a candidate's
own data, and guesses whether the candidate was in its cohort. The attacker also has the other locks and knows their
members. Those are the "shadows".

A cell is the AUC of the best of the attacks below, for **typical / extreme** candidates. An AUC of 0.5 is no better
than chance. These
attacks are on one measure, and are not a proof. Someone who knows all the other members does better, and so does
someone who combines several measures of the same people. NHANES is real data from the CDC.
{missing}
The attacks take a member to lie nearer a published number than under the shadows, or exactly on one, or further inside
the outer cut points, or to score lower. One more is a first-order likelihood ratio that the shadows teach.

## Cut points

Each row has {COHORTS:,} cohorts, which are not split by sex or age. The held-out quarter count as members. Extreme
people have the lowest and highest 5% of means. The standard error is about 0.001 / 0.003. "Error" is the root mean
squared distance of a cut point from the population's decile, in percentile points. Networks give away nothing more, as
they see only weeks that are generated from the cut points.

{cohorts()}

## Anomaly detectors

Each row has {REFERENCES} references of hourly curves. Extreme people have the top 10% of scores. With 30 people the
standard error is about 0.003 / 0.01. False alarms are counted among non-members, at a stated rate of 1%. The first row
is the detector of `anomalies --reference`, which is not published.

{references()}

### The cost

AUC / the share of anomalies caught at a stated 1% of false alarms, over {len(SEEDS)} seeds, on
[the curves of the anomaly figures](anomalies.md). A kind of day needs 25 people in a lock, so smaller references lose
their night workers.

{detection()}"""


if __name__ == "__main__":
    with contextlib.redirect_stderr(io.StringIO()):
        text = page()
    write_figures("membership", text)
