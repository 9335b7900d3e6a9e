"""How close estimates come to the truth, beside pure-ldp and multi-freq-ldpy at equal ε."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The matrices are small.

import gzip
from collections import defaultdict
from itertools import product

import numpy as np
import polars as pl
from estimation_peers import coarse_estimates, hiding_estimates, peer_estimates, square_wave_with_ems
from figures import SHARED, table, write_figures

from hushcount.study.estimate.results import Estimand, Estimate
from hushcount.study.locking import draft
from hushcount.study.privacy import counting, encoding
from hushcount.study.schema import Study

BINS = 220
EPSILONS, DONORS = (3, 1), 10_000
REAL = ("Fitabase", "LifeSnaps")
FEW_BINS = {
    "deciles, even": [10] * 10,
    "ten ragged bins": [18, 2] * 5,
    "five bins": [10, 20, 40, 20, 10],
    "two bins": [30, 70],
}
RUNS, FEW_RUNS, SLOW_RUNS = 200, 30, 12
FEW_BINS_ERRORS = 1500


def shapes():
    """The share of people at each heart rate from 0 to 219."""
    rates = np.arange(BINS)
    normals = [np.exp(-(((rates - mean) / sd) ** 2) / 2) for mean, sd in ((68, 9), (86, 12), (108, 15), (140, 18))]
    smooth = np.array([0.62, 0.24, 0.10, 0.04]) @ [normal / normal.sum() for normal in normals]
    tens = np.bincount(rates.round(-1).clip(max=210), smooth, BINS)
    found = real_shapes() | {
        "smooth": smooth,
        "spiky": 0.45 * smooth + 0.5 * tens + 0.05 * (rates == 0),
        "sparse": np.bincount([0, 60, 72, 100, 180], [0.1, 0.3, 0.35, 0.2, 0.05], BINS),
    }
    return {name: shape / shape.sum() for name, shape in found.items()}


def real_shapes():
    if SHARED is None:
        return {}
    columns = {
        "Fitabase": ("fitabase_2016_04/heartrate_seconds_part.csv.gz", "Value"),
        "LifeSnaps": ("lifesnaps/daily_fitbit_sema_df_unprocessed.csv.gz", "resting_hr"),
    }
    found = {}
    for name, (path, column) in columns.items():
        text = pl.read_csv(gzip.decompress((SHARED / "data" / path).read_bytes()), infer_schema=False)[column]
        found[name] = np.bincount(text.cast(pl.Float64).drop_nulls().round().cast(pl.Int64), minlength=BINS)
    return found


def estimand_for(kind, bins, epsilon):
    measure = {"kind": kind, "column": "x", "range": [0, bins - 1], "epsilon": epsilon}
    study = {"format": 1, "name": "b", "start": "2027-01-04", "days": 7, "epsilon_total": 8, "measure": {"x": measure}}
    return Estimand(draft(Study.model_validate(study)), "x")


def ours(estimand, people, random):
    """Through the device's encoder, with "no data" as a symbol although nobody needs it."""
    mechanism = estimand.release.mechanism
    answers = np.arange(len(people)).repeat(people) * encoding.LEVEL
    reports = encoding.encode(mechanism, encoding.questions(answers, encoding.new_keys(len(answers), random)))
    return Estimate(estimand, 0, None, counting.count(mechanism, reports)[0].astype(float))


def errors(methods, shape, donors, runs):
    """By method: the mean squared error of a bin, the Wasserstein distance, and the RMS error of the mean."""
    random, values = np.random.default_rng(donors), np.arange(len(shape))
    found = defaultdict(list)
    for run in range(runs):
        people = random.multinomial(donors, shape)
        truth = people / donors
        for name, result in methods(people, random, run < SLOW_RUNS).items():
            shares = result.shares if isinstance(result, Estimate) else result
            whole = shares / shares.sum() if shares.sum() > 0 else shares
            mean = result.unbiased_mean.value if isinstance(result, Estimate) else whole @ values
            distance = np.abs((whole - truth).cumsum()).sum()
            found[name].append([((shares - truth) ** 2).mean(), distance, (mean - truth @ values) ** 2])
    return {name: np.mean(rows, axis=0) ** [1, 1, 0.5] for name, rows in found.items()}


def our_errors(kind, shape, epsilon, donors, runs):
    estimand = estimand_for(kind, len(shape), epsilon)
    return errors(lambda people, random, _: {kind: ours(estimand, people, random)}, shape, donors, runs)[kind]


def best_errors(estimates, shape, epsilon, donors, runs, always_iterate=False):
    """The least of each error over all of a peer's methods."""

    def methods(people, random, slow):
        return estimates(people, epsilon, random, slow or always_iterate)

    return np.min(list(errors(methods, shape, donors, runs).values()), axis=0)


def ems(people, epsilon, random, _):
    return {"EMS": square_wave_with_ems(people, epsilon, random)}


def main():
    ordered, fairness = [], []
    for (name, shape), epsilon in product(shapes().items(), EPSILONS):
        case, setting = [name if name in REAL else f"{name} (synthetic)", epsilon], (shape, epsilon, DONORS)
        peer = best_errors(peer_estimates, *setting, RUNS if name in REAL else FEW_RUNS)
        wave = our_errors("distribution", *setting, RUNS if name in REAL else FEW_RUNS)
        bins = our_errors("counts", *setting, FEW_RUNS)[0]
        ordered.append([*case, *(f"{wave[at]:.2f} ({peer[at]:.2f})" for at in (1, 2)), f"{bins / peer[0]:.2f}"])
        if name in REAL:
            others = [best_errors(method, *setting, FEW_RUNS) for method in (coarse_estimates, ems)]
            fairness.append(case + [f"{found[1]:.2f} / {found[2]:.2f}" for found in (*others, wave)])
    write_figures("estimation", page(ordered, fairness, list(few_bins())))


def few_bins():
    for name, percents in FEW_BINS.items():
        row = [name]
        for epsilon in EPSILONS:
            case = np.array(percents) / 100, epsilon, DONORS, FEW_BINS_ERRORS // (len(percents) - 1)
            plain, hiding = (best_errors(p, *case, always_iterate=True)[0] for p in (peer_estimates, hiding_estimates))
            bins = our_errors("counts", *case)[0]
            row.append(f"{bins / plain:.2f} ({bins / hiding:.2f})")
        yield row


def page(ordered, fairness, few):
    case = ["Data", "ε"]
    missing = "" if SHARED else "\n**The rows for real data are missing, as HUSHCOUNT_SHARED was not set.**\n"
    return f"""
# Accuracy of the estimates

Measured in simulation on a computer. Each run draws {DONORS:,} donors with replacement, and each sends one report on
the range 0 to 219. Errors are against the drawn sample. Fitabase is 17,666 heart rates of a wearer (Furberg et al.,
2016). LifeSnaps is 4,422 daily resting rates of 71 people (Yfantidou et al., 2022). `distribution` on real data has
{RUNS} runs. The rest have {FEW_RUNS}, so their error of the mean is good to about 13%.

Our reports come from the device's C. "Peer" is the best method of pure-ldp 1.2.0 or multi-freq-ldpy 0.2.5 **for each
cell**: unary encoding, direct encoding or subset selection, with each of their decoders.
{missing}
## `distribution` and `counts`

The first two columns are `distribution`'s Wasserstein distance (W1) and the root mean squared error of its unbiased
mean, in beats a minute, with the peer's in brackets. The last is the mean squared error of a bin of `counts`, over the
peer's. Square wave blurs spikes, so use `counts` for data like `spiky` and `sparse`.

{table([*case, "W1", "Mean", "`counts` / peer"], ordered)}

## With the peers tuned by hand

Most of that gain comes from using the order of the values, which the peers can do with coarser bins (the best of 5, 10
and 20 wide). EMS is the decoder that square wave's authors give, written here from their paper. Each cell is W1 / the
error of the mean. Both rivals take the mean of a biased shape. That has less noise than our unbiased mean, but it has
no interval.

{table([*case, "Peer on coarse bins", "Square wave with EMS", "Ours"], fairness)}

## Deciles and other few bins

The error of `counts` over the peer's, on synthetic shapes, with a standard error of 5%. We spend one symbol on "no
data", so that the study cannot tell who wore their device. In brackets, the peers are given that symbol too.

{table(["Data", *(f"ε = {each}" for each in EPSILONS)], few)}
"""


if __name__ == "__main__":
    main()
