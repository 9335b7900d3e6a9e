"""A finished study as one folder that may be published, and from which others get the same figures."""

import json
from collections.abc import Iterator
from itertools import combinations_with_replacement
from pathlib import Path

import polars as pl

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.release import VERSION
from hushcount.core.calendar import day_number
from hushcount.core.lock import Lock
from hushcount.donor.report_file import write_reports
from hushcount.study import locking
from hushcount.study.allocation import seed_of
from hushcount.study.estimate import Estimate, Estimates, tally
from hushcount.study.estimate.estimates import as_json
from hushcount.study.estimate.page import as_html
from hushcount.study.estimate.sums import SumsDecoder
from hushcount.study.estimate.tallying import open_sources
from hushcount.study.flow import primary_measure
from hushcount.study.schema import Study
from hushcount.study.servers import store
from hushcount.study.servers.pools import Pools
from hushcount.study.servers.status import status
from hushcount.study.tables.write import write_table

_ABOUT = Path(__file__).with_name("templates")
_TEXTS = dict.fromkeys(["group", "band", "sum"], pl.String)
_KEYS = {"measure": pl.String, "outcome": pl.String, "period": pl.Int64} | _TEXTS
_SUMS = pl.Schema(_KEYS | dict.fromkeys(["value", "low", "high"], pl.Float64))


def archive(study: Study, reports: Path, destination: Path, today: int) -> None:
    """`reports` is the collector's store or one file.

    No token, share, anomaly index or report under other settings is copied.
    """
    lock, sources = locking.reporting_lock(study), open_sources(reports)
    if len(sources) > 1:
        raise HushcountError(f"{reports} holds several files of reports; name the study's store, or one file")
    (source,) = sources
    if source.is_store:
        _check_summed(reports)
    is_ours = pl.any_horizontal(
        (pl.col("measure") == name) & (pl.col("digest") == lock.digests[name]) for name in lock.releases
    )
    with files.new_folder(destination) as draft:
        kept = (batch.filter(is_ours) for batch in source.batches())
        write_reports(kept, draft / "reports.parquet", source.origin, source.uncounted(), source.flow())  # type: ignore[arg-type]
        # From the copy, as a reader will have it.
        counted = tally(lock, draft / "reports.parquet")
        counted.donors.clear()  # Their note would name the draft's path.
        if not counted.counts:
            raise HushcountError(f"{reports} has no reports of the study {lock.name!r} under its lock; name its store")
        results = Estimates(counted, None, study.weights, contrasts=study.contrasts, population=study.population)
        texts: dict[str, str | bytes] = {
            "study.toml": study.path.read_bytes(),
            "study.lock": study.lock_path.read_bytes(),
            "results.json": json.dumps(as_json(results), indent=2, default=str),
            "results.html": as_html(results),
            "README.txt": (_ABOUT / "archive.txt").read_text("utf-8").format(version=VERSION, lock=lock.id),
            "check.R": (_ABOUT / "check.R").read_bytes(),
        }
        for name, text in texts.items():
            files.write(draft / name, text)
        write_table(results.to_frame(), draft / "results.csv")
        rows = [row for estimate in results.by_group or results.estimates for row in _sums(estimate)]
        write_table(pl.DataFrame(rows, _SUMS, orient="row"), draft / "sums.csv")
        if source.is_store and _is_over(lock, results, today) and (seed := seed_of(lock, study.seed_file)):
            files.write(draft / "study.seed", seed.model_dump_json())
            all_told = max(today, lock.calendar.day_0 + lock.most_delay) + lock.baseline_days
            arms = status(lock, reports, seed, all_told).links.select("place", "group")
            write_table(arms.drop_nulls().sort("place"), draft / "arms.csv")


def _check_summed(path: Path) -> None:
    with store.reading(path) as db:
        waiting = sum(count for _, count in Pools(db).unsummed()) if store.has_pools(db) else 0
    if waiting:
        raise HushcountError(f"{waiting:,} reports in {path} are not summed yet; run `hushcount close` first")


def _is_over(lock: Lock, results: Estimates, today: int) -> bool:
    """Until then, the seed would give away the arms of those who have yet to join."""
    name = primary_measure(lock)
    is_closed = name in lock.shared and (name, lock.periods(name)[-1]) in results.tally.counts
    assert lock.end is not None  # A lock with a release has one.
    return is_closed or today >= day_number(lock.end)


def _sums(whole: Estimate) -> Iterator[tuple[object, ...]]:
    """A block's totals by name, and any other mechanism's counters by number."""
    estimand, named = whole.estimand, list(whole.estimand.covariates)
    key, ends = (
        (whole.measure, whole.outcome, whole.period, whole.group),
        estimand.ends if estimand.scale else (None, None),
    )
    if not estimand.summed:
        yield *key, None, "reports", whole.reports, *ends
        yield from ((*key, None, f"counter {at}", value, *ends) for at, value in enumerate(whole.counts.tolist()))
        return
    names = ["w", "w*p", "w*p*p", *(f"w*p*{each}" for each in named), *(f"w*{each}" for each in named)]
    names += ["w*{}*{}".format(*pair) for pair in combinations_with_replacement(named, 2)]
    yield from (
        (*key, None, name, value, *ends)
        for name, value in zip(("reports", "pools"), whole.counts.tolist(), strict=False)
    )
    for part in whole.bands or [whole]:
        decoder = part.estimand.decoder
        assert isinstance(decoder, SumsDecoder)
        yield from (
            (*key, part.band, *pair, *ends) for pair in zip(names, (decoder.totals @ part.counts).tolist(), strict=True)
        )
