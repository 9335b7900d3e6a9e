"""How fast reports are made and added up on a computer, beside pure-ldp and multi-freq-ldpy."""

import os

from hushcount.study.privacy import counting

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from estimation import BINS, estimand_for
from figures import machine, run_hushcount, table, write_figures
from multi_freq_ldpy.pure_frequency_oracles import GRR, SS, UE
from pure_ldp.frequency_oracles.direct_encoding import DEClient, DEServer
from pure_ldp.frequency_oracles.unary_encoding import UEClient, UEServer

from hushcount.study.estimate import tally
from hushcount.study.locking import update
from hushcount.study.privacy import encoding
from hushcount.study.reports import as_binary, write_reports
from hushcount.study.schema import load_study, write_starter

EPSILON, OURS, THEIRS, ROUNDS = 3.0, 1_000_000, 20_000, 3


def frame_of(lock, reports, random):
    (name,) = lock.releases
    donors = random.integers(1 << 63, size=len(reports), dtype=np.uint64)
    about = {"measure": name, "digest": lock.digests[name], "period": 0, "group": None}
    return pl.DataFrame({"donor": donors, **about, "report": as_binary(reports)}).cast({"period": pl.UInt16})


def our_jobs(kind, bins, random):
    """Encoding, adding up, and adding up with every check."""
    estimand = estimand_for(kind, bins, EPSILON)
    mechanism, answers = estimand.release.mechanism, random.integers(bins, size=OURS) * encoding.LEVEL
    weights, keys = estimand.decoder.mean_weights, encoding.new_keys(OURS)

    def encode():
        return encoding.encode(mechanism, encoding.questions(answers, keys))

    reports = encode()
    frame = frame_of(estimand.lock, reports, random)
    return encode, lambda: weights @ counting.count(mechanism, reports)[0], lambda: tally(estimand.lock, frame)


def peer_jobs(bins, random):
    """By method, encoding and adding up. On 220 bins randomised response is too noisy to be a rival."""
    values = random.integers(bins, size=THEIRS).tolist()
    unary, direct = UEClient(EPSILON, bins, use_oue=True), DEClient(EPSILON, bins)
    methods = {
        "pure-ldp OUE": (lambda x: unary.privatise(x + 1), UEServer(EPSILON, bins, use_oue=True).aggregate_all),
        "multi-freq OUE": (lambda x: UE.UE_Client(x, bins, EPSILON), lambda r: UE.UE_Aggregator_MI(r, EPSILON)),
        "multi-freq SS": (lambda x: SS.SS_Client(x, bins, EPSILON), lambda r: SS.SS_Aggregator_MI(r, bins, EPSILON)),
    }
    if bins < BINS:
        methods["pure-ldp GRR"] = (lambda x: direct.privatise(x + 1), DEServer(EPSILON, bins).aggregate_all)
        methods["multi-freq GRR"] = (
            lambda x: GRR.GRR_Client(x, bins, EPSILON),
            lambda r: GRR.GRR_Aggregator_MI(r, bins, EPSILON),
        )

    def jobs(client, server):
        reports = [client(value) for value in values]
        return lambda: [client(value) for value in values], lambda: server(reports)

    return {name: jobs(*pair) for name, pair in methods.items()}


def seconds(job):
    began = time.process_time()
    job()
    return time.process_time() - began


def compare(kind, bins, random):
    jobs = {"ours": our_jobs(kind, bins, random)} | peer_jobs(bins, random)
    rounds = [{name: list(map(seconds, its)) for name, its in jobs.items()} for _ in range(ROUNDS)]
    rates = {n: (OURS if n == "ours" else THEIRS) / np.min([r[n] for r in rounds], axis=0) / 1e6 for n in jobs}
    own = rates.pop("ours")
    for step, rate, theirs in zip(("Encode", "Add up", "Check and add up"), own, (0, 1, 1), strict=True):
        best, peer = max((found[theirs], name) for name, found in rates.items())
        yield [f"`{kind}`, {bins} bins", step, f"{rate:.1f}", f"{best:.2f} ({peer})", f"{rate / best:.1f}×"]


def command(what, *arguments):
    used = run_hushcount(*arguments)
    return [what, f"{used.cpu_seconds:.1f}", f"{used.megabytes:,.0f}"]


def commands(folder, random):
    study, reports = write_starter(folder), folder / "reports.parquet"
    lock = update(load_study(study))
    yield command("`simulate`, 1,000,000 donors, 3 periods", "simulate", study, "-o", reports, "--donors", 1_000_000)
    yield command("`estimate`, their 3,000,000 reports", "estimate", study, reports)
    sent = encoding.encode(lock.releases["pulse"].mechanism, encoding.questions([0] * OURS, encoding.new_keys(OURS)))
    write_reports((frame_of(lock, sent, random) for _ in range(100)), reports)
    yield command("`estimate`, 100,000,000 reports of as many donors, in no order", "estimate", study, reports)


def main():
    random = np.random.default_rng(0)
    cases = (("distribution", BINS), ("counts", BINS), ("counts", 10))
    rows = [row for case in cases for row in compare(*case, random)]
    with tempfile.TemporaryDirectory() as folder:
        whole = list(commands(Path(folder), random))
    write_figures(
        "estimation_speed",
        f"""
# Speed of simulating and estimating

Measured on {machine()}, as processor time over all threads, on synthetic reports.

## Beside the peers

Millions of reports a second at ε = {EPSILON:g}, in memory: the best of {ROUNDS} interleaved rounds, against the fastest
method of pure-ldp 1.2.0 or multi-freq-ldpy 0.2.5. We encode with the device's C and ChaCha20, and they with a generator
that is not cryptographic. "Add up" is what the peers do. "Check and add up" starts from a table, and also checks
digests and bytes and looks for repeats, which they do not.

{table(["Measure", "Step", "Ours", "Best peer", "Ratio"], rows)}

## Very large studies

On the study that `init` writes, with start-up included. [Commands](commands.md) has the usual sizes.

{table(["Command", "CPU seconds", "Peak MB"], whole)}
""",
    )


if __name__ == "__main__":
    main()
