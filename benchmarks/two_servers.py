"""Error, learnt ranks and speed of a study with a helper."""

import os

from hushcount.study.privacy import counting

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The matrices are small.

import datetime as dt
import os
import runpy
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from random import Random

import numpy as np
import polars as pl
from figures import SHARED, machine, peak_megabytes, table, write_figures

from hushcount import boards
from hushcount.core.privacy.prio3 import Prio3
from hushcount.core.sealing import Keys, Pool
from hushcount.donor import hpke
from hushcount.donor.https import HttpsServer
from hushcount.study.estimate.ratio import difference
from hushcount.study.estimate.results import Estimand, Estimate
from hushcount.study.locking import draft
from hushcount.study.rank.cuts import learn_cuts
from hushcount.study.rank.histograms import Histogram
from hushcount.study.schema import Study
from hushcount.study.servers import leader
from hushcount.study.servers.helper import Accepted
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.pools import Sealed
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from support.shares import HELPER, counters, sharding_machine, shared_lock  # noqa: E402

RUNS, LEARNINGS = 1000, 30
STEPS = {"kind": "mean", "column": "steps"}
RANDOM, NOISE = np.random.default_rng(0), Random(0)


def mean_of(estimand, values):
    scale = estimand.scale
    levels = np.interp(values, counting.level_values(scale), np.arange(scale.levels))
    return Estimate(estimand, 0, None, counters(estimand.release.shared, levels, NOISE, RANDOM)).unbiased_mean


def errors():
    path = SHARED / "data" / "lifesnaps" / "daily_fitbit_sema_df_unprocessed.csv.gz"
    people = runpy.run_path(str(ROOT / "examples" / "trial" / "run.py"))["records"](path, 56)
    days = np.ma.masked_equal([np.resize(np.roll(each, RANDOM.integers(len(each))), 84) for each in people * 100], 0)
    means = days.mean(axis=1).compressed().clip(0, 20_000)
    changes = (days[:, 28:56].mean(axis=1) - days[:, :28].mean(axis=1)).compressed()
    rows = []
    for name, donors, epsilon in ("One of three means", 600, 0.333333), ("One mean", 200, 1):
        estimand = Estimand(shared_lock(STEPS | {"epsilon": epsilon}), "x")
        found = [mean_of(estimand, RANDOM.choice(means, donors)) for _ in range(RUNS)]
        rows.append(_row(name, donors, found, means.mean(), means.std() / donors**0.5))
    estimand = Estimand(shared_lock(STEPS | {"epsilon": 1, "range": [-5000, 5000]}), "x")
    arms = ([mean_of(estimand, RANDOM.choice(changes, 300) + effect) for effect in (1000, 0)] for _ in range(RUNS))
    truth = ((changes + 1000).clip(-5000, 5000) - changes.clip(-5000, 5000)).mean()
    rows.append(
        _row("The trial's difference", 600, [difference(*pair) for pair in arms], truth, changes.std() / 150**0.5)
    )
    return table(["Figure", "Donors", "RMSE", "With no privacy", "Mean 95% margin", "Coverage"], rows)


def _row(name, donors, found, truth, sampling):
    rmse = np.mean([(each.value - truth) ** 2 for each in found]) ** 0.5
    margin, covered = np.mean([each.margin for each in found]), np.mean([f.low <= truth <= f.high for f in found])
    return [name, donors, f"{rmse:.0f}", f"{sampling:.0f}", f"±{margin:.0f}", f"{covered:.1%}"]


def learnt(file, column, donors):
    weeks = pl.read_csv(SHARED / "data" / "tidy" / file).group_by("person", maintain_order=True)
    people = weeks.agg(pl.col("sex", "age").first(), pl.col(column).mean(), pl.len()).filter(
        pl.col("len") >= 7, pl.col("age") >= 18
    )
    rank = {"kind": "rank", "column": column, "learn_epsilon": 1, "method": "cuts"}
    outline = {"format": 1, "name": "b", "start": "2027-01-04", "days": 7, "epsilon_total": 1, "helper": HELPER}
    study = Study.model_validate(outline | {"measure": {"x": rank}})
    estimand, values = Estimand(draft(study), "x.learn"), people[column].to_numpy()
    bands = 5 * (people["sex"] == "M").to_numpy() + np.searchsorted([31, 41, 51, 61], people["age"], "right")
    scale, mechanism = estimand.scale, estimand.release.shared
    levels = bands * scale.levels + np.interp(values, counting.level_values(scale), np.arange(scale.levels))

    def deciles(cuts):
        return (values[:, None] > np.array(cuts)[bands]).sum(axis=1)

    truth, misses = deciles([np.quantile(values[bands == band], np.arange(1, 10) / 10) for band in range(10)]), []
    for _ in range(LEARNINGS):
        counts = counters(mechanism, RANDOM.choice(levels, donors), NOISE, RANDOM)[2:].reshape(10, -1).tolist()
        variance = 2 * mechanism.noise_variance
        histogram = Histogram(
            release=estimand.release, reports=donors, counts=counts, variance=variance, rehearsed=True
        )
        cuts = [np.array(each.scenario.cuts) / 1000 for each in learn_cuts(histogram, study.measure["x"])]
        misses.append(np.abs(deciles(cuts) - truth))
    return [column, f"{donors:,}", f"{np.mean(np.equal(misses, 0)):.1%}", f"{np.mean(np.less(misses, 2)):.1%}"]


def verifying(count=20_000):
    vdaf, key = Prio3(18, bytes(32)), os.urandom(32)
    began = time.process_time()
    shards = [vdaf.shard(at % 18) for at in range(count)]
    split = count / (time.process_time() - began)
    leaders, helpers = ([head + shares[server] for head, *shares in shards] for server in (0, 1))
    times = []
    for _ in range(3):
        began = time.process_time()
        for at in range(0, count, 1000):
            own = leaders[at : at + 1000]
            accepted = vdaf.verify(key, helpers[at : at + 1000], vdaf.open(key, own), vdaf.new_sums())
            vdaf.add(own, accepted, vdaf.new_sums())
            assert all(accepted)
        times.append(time.process_time() - began)
    return split, count / min(times)


def closing_a_pool(folder, count):
    with (
        BackgroundCollector(folder / "helper", command="helper") as helper,
        closing(Store(folder / "s.sqlite")) as store,
    ):
        lock = shared_lock({"kind": "mean", "outcomes": {name: {"range": [0, 1]} for name in "abcd"}, "epsilon": 1})
        Accepted(folder / "helper").add(lock)
        pool = Pool.of(lock, "x", 0, None)
        keys = Keys(leader.keyring_of(store).public_key, Keyring(folder / "helper").public_key)
        for first in range(0, count, 1000):
            store.add(
                [
                    [
                        Sealed(at, pool, pool.seal([at % 128 + 127, 127, 127] * 4, os.urandom(16), keys, hpke.encrypt))
                        for at in range(first, first + 1000)
                    ]
                ]
            )
        token, began = (folder / "helper" / "study-token.txt").read_text().strip(), time.perf_counter()
        (closed,) = leader.close_pools(store, HttpsServer(helper.url, rehearsed=dt.date(2030, 1, 1)), token)
        assert closed.reports == count
        rate = count / (time.perf_counter() - began)
        return [f"{count:,}", f"{rate:,.0f}", f"{peak_megabytes(helper.process.pid):.0f}"]


def main():
    missing = "Not measured: this needs the real data."
    cases = [
        (f"nhanes_{name}.csv", column, n)
        for name, column in (("steps", "steps"), ("sleep", "sleep_min"))
        for n in (600, 2000)
    ]
    ranks = (
        table(["Column", "Donors", "Right decile", "Within one"], [learnt(*case) for case in cases])
        if SHARED
        else missing
    )
    split, verified = verifying()
    with tempfile.TemporaryDirectory() as folder:
        pools = [closing_a_pool(Path(folder, str(count)), count) for count in (5000, 50_000)]
    core = sharding_machine(boards.board("lpc11u24"))
    shard = core.call("shard", bytes(145), 1024)
    write_figures(
        "two_servers",
        f"""
# Two servers

## Error in daily steps, at a total ε of 1

Measured in simulation, {RUNS:,} runs a row, with the servers' own noise and estimators. Donors are resampled from 51
LifeSnaps people (Yfantidou et al., 2022), each record wrapped to 12 weeks with its gaps. Means are clipped to 0 to
20,000. The trial has two arms of 300, changes clipped to ±5,000, and a planted effect of 1,000.

{errors() if SHARED else missing}

## Learnt ranks, at ε = 1

Donors are resampled {LEARNINGS} times from NHANES adults (CDC). The right decile is that among all of them in the same
sex and age band.

{ranks}

## Speed

Measured on {machine()}, for 18 symbols. From Python, a CPU second splits {split:,.0f} reports, or verifies
**{verified:,.0f}** on both servers. Cloudflare's CIRCL, which follows draft 14, verified 46,000 in a separate run on
an AMD EPYC with AVX2, where ours verified 86,000.

Closing a pool of four outcomes includes reading the store, unsealing on both servers, HTTP on loopback and erasing
the shares.

{table(["Reports", "Closed a second", "The helper's peak memory, MB"], pools)}

On the Cortex-M0 at `-Os`, splitting takes {shard.cycles:,} modelled cycles whatever the symbol, {core.flash_bytes:,}
bytes of flash and {shard.stack_bytes:,} of stack, without sealing. No board was used.
""",
    )


if __name__ == "__main__":
    main()
