"""Anomaly detection: AUC beside the peers, false alarms, the cost on a chip, and exact search beside faiss."""

import contextlib
import io
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from figures import SHARED, machine, peak_megabytes, table, write_figures
from sklearn.metrics import roc_auc_score

from hushcount import boards
from hushcount.donor.tables.layout import Layout
from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import CurveTable
from hushcount.study.anomaly.fitting import fit
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.screening import search
from hushcount.study.screening.finding import find_anomalies
from hushcount.study.synthetic import ANOMALIES, synthetic_curves, synthetic_values

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import workloads

SEEDS = range(10)
CROWD, ASKED_OF_FAISS = 1_000_000, 500


def cases():
    """By name, functions from a seed and whether there is a reference to a list of workloads."""
    simple = {
        "Synthetic": workloads.synthetic,
        "Synthetic, 20% night workers, gaps": lambda seed: workloads.with_gaps(workloads.synthetic(seed, 0.2), seed),
        "Synthetic, 10% with one fever": partial(workloads.synthetic, kinds=["level"] * 100, people=1000),
    }
    if SHARED:
        simple["NHANES, planted"] = partial(workloads.nhanes_planted, SHARED)
        simple["NHANES, real sensor faults"] = partial(workloads.nhanes_faults, SHARED)
    found = {name: lambda seed, _, make=make: [make(seed)] for name, make in simple.items()}
    if SHARED:
        found["BasicMotions"] = lambda seed, clean: [
            workloads.basic_motions(SHARED, seed, normal, clean) for normal in workloads.ACTIVITIES
        ]
    return found


def judge(reference, others, anomalous, clean):
    """AUC of the score, the index, the paper and the peers (raw, then on our features), and what is flagged."""
    readings = CurveTable(workloads.table_of(others), Layout(), None)
    usual = CurveTable(workloads.table_of(reference), Layout(), None) if clean else readings
    fitted_to = usual.curves(usual.grid())
    detector = fit(fitted_to, clean=clean, false_alarms=0.01)
    features = host.features(detector, readings.curves(fitted_to.grid, like=fitted_to).readings)
    scores, points = host.scores(detector, features)
    from_index = host.index_scores(detector, host.indexes(detector, points))
    paper = find_anomalies(workloads.table_of(others), method="paper").table["score"]

    features, usual_features = (np.where(f, f, np.nan) for f in (features, host.features(detector, fitted_to.readings)))
    peers = workloads.peer_scores(reference if clean else None, others)
    peers += workloads.peer_scores(usual_features if clean else None, features)
    flags = (scores > detector.threshold, from_index > detector.index.threshold)
    shares = [each[who].mean() for each in flags for who in (~anomalous, anomalous)]
    return [roc_auc_score(anomalous, each) for each in (scores, from_index, paper, *peers)] + shares


def detection():
    rows, papers = [], []
    for name, make in cases().items():
        for clean in (True, False):
            with contextlib.redirect_stderr(io.StringIO()):
                means = np.mean([judge(*each, clean) for seed in SEEDS for each in make(seed, clean)], axis=0)
            best = [f"{auc:.3f}" for auc in (means[0], means[1], means[3:6].max(), means[6:9].max())]
            rows.append([name, "yes" if clean else "no", *best, f"{means[9]:.1%}", f"{means[10]:.0%}"])
            papers.append(means[2])
    missing = "" if SHARED else "\nThe rows for real data are left out, because HUSHCOUNT_SHARED is not set.\n"
    return f"""
## Detection

Mean AUC over {len(SEEDS)} seeds, computed on the host by the device's C. The peer is the best of scikit-learn's
{", ".join(workloads.PEERS)} (k = 5; 50 neighbours), on standardised columns. Ano-Det as published (q = 16, p = 4,
T = q) reaches {max(papers):.2f} at best. The last two columns are the shares that the score flags at a stated 1% of
false alarms, which is promised only with a reference of 99 or more.
{missing}
{table(["Curves", "Reference", "Score", "Index", "Peer", "Peer on our features", "Normal", "Anomalous"], rows)}

- The synthetic curves are of 2,000 people, with 4 vital signs × 96 samples each. Another 500 people are the reference.
  1% have a fever, 1% peak 8 hours late, and 1% swing 2.5 times as widely. Night workers peak 8 hours early, and are
  normal. With gaps, a tenth of the readings are lost, and half the people miss up to 6 hours. The row with one fever
  has 1,000 people.
- NHANES 2005-2006 (CDC) gives one day of hourly steps and counts for each of 2,000 adults. Another 500 are the
  reference. In the planted rows, 1% are shifted by 10 hours, 1% are tripled, and 1% are cut to 15%. A sensor fault is
  a minute with over 250 steps.
- In BasicMotions (UEA archive) each activity in turn is normal, and one recording of each other activity is mixed in.
  A reference takes 5 of the 10 normal recordings.
"""


def on_chip():
    rows = []
    for name in boards.NAMES:
        for indexed in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                lock = workloads.locked(Path(folder), f"release_index = {str(indexed).lower()}", counts=True)
            cost = workloads.cost_of_a_day(lock, boards.board(name))
            rows.append([name, "score and index" if indexed else "score", *(f"{each:,}" for each in cost)])
    return f"""
## On the chip

One synthetic day of 4 sensors × 96 samples, fed a row at a time. Cycles are modelled, without and with flash waits,
not on a board. Flash includes the tables and the loop that feeds the rows; RAM is the state and the deepest stack.
The sensors are counts, which cost the most, since each reading takes a fourth root.

{table(["Board", "Kernel", "Flash, bytes", "RAM, bytes", "Cycles a day", "With flash waits"], rows)}
"""


def make_crowd():
    """A million synthetic indexes, and the CPU time of scoring and hashing their days."""
    reference = CurveTable(synthetic_curves(2000, night_share=0.2)[0], Layout(), None)
    detector = fit(reference.curves(reference.grid()), clean=True, false_alarms=0.01)
    kinds, batches, seconds = ["normal"] * 4970 + list(ANOMALIES) * 10, [], 0.0
    for seed in range(1, CROWD // len(kinds) + 1):
        readings = to_milli(synthetic_values(kinds, night_share=0.2, seed=seed))
        start = time.process_time()
        batches.append(host.indexes(detector, host.scores(detector, host.features(detector, readings))[1]))
        seconds += time.process_time() - start
    return np.concatenate(batches), seconds


def searching():
    import faiss

    faiss.omp_set_num_threads(1)
    indexes, scoring = make_crowd()
    flat = faiss.IndexBinaryFlat(256)
    flat.add(indexes)
    asked = np.arange(0, CROWD, CROWD // ASKED_OF_FAISS + 1)
    start = time.process_time()
    nearest = flat.search(indexes[asked], 2)[0][:, 1]
    all_pairs = (time.process_time() - start) * CROWD / len(asked)

    rows, usual = [], search.usual_radius(indexes)
    for radius in (usual, usual - 2):
        start = time.process_time()
        clusters = search.index_clusters(indexes, radius)
        seconds = time.process_time() - start
        assert np.array_equal(clusters[asked] == search.ISOLATED, nearest > radius)
        isolated = f"{np.mean(clusters == search.ISOLATED):.2%}"
        rows.append(
            [
                radius,
                isolated,
                f"{clusters.max():,}",
                f"{seconds:.1f}",
                f"{all_pairs:,.0f}",
                f"{all_pairs / seconds:.0f}×",
            ]
        )
    return f"""
## A million people

Synthetic, with 20% night workers and 0.6% anomalies. CPU seconds on one thread of {machine()}.
Scoring and hashing take {scoring:.1f} s. The search finds all clusters and isolated indexes; the first radius is the
default. faiss {faiss.__version__} (IndexBinaryFlat) finds only the isolated ones, and is timed on {len(asked)} people
and scaled up. The two agree on those. The benchmark's peak memory was {peak_megabytes():,.0f} MB.

{table(["Radius", "Isolated", "Clusters", "hushcount, s", "faiss, all pairs, s", "Ratio"], rows)}
"""


if __name__ == "__main__":
    a_million = searching()  # first, so that the peak memory is its own
    write_figures("anomalies", "# Anomaly detection\n" + detection() + on_chip() + a_million)
