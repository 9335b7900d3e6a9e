"""The Python interface, for notebooks and scripts. docs/python.md shows it in use.

A study is a `Study` or the path of its file, and a table is a Polars or pandas frame or a path. A refusal is a
`HushcountError`. Each function loads its stage when it is first called, so importing this is quick.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hushcount.base.errors import HushcountError
from hushcount.donor.tables.layout import Layout
from hushcount.study.schema import Study, load_study

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

    from hushcount.core.lock import Lock
    from hushcount.study.estimate import Estimate, Estimates, Tally
    from hushcount.study.plan import Plan
    from hushcount.study.rank.deciles import Ranks
    from hushcount.study.rank.training import Training
    from hushcount.study.screening.finding import Anomalies
    from hushcount.study.screening.own import Departures
    from hushcount.study.simulate import Simulated
    from hushcount.study.tables.importing import Imported

    StudyLike = Study | Path | str
    Table = pl.DataFrame | Path | str

__all__ = [
    "HushcountError",
    "Layout",
    "Study",
    "anomalies",
    "departures",
    "draw_means",
    "estimate",
    "html_report",
    "import_exports",
    "load_study",
    "lock",
    "plan",
    "rank",
    "simulate",
    "synthetic_cohort",
    "synthetic_curves",
    "tally",
    "train",
]


def train(study: StudyLike, reports: Table | Sequence[Table] | None = None) -> Training:
    """Find the cut points and train the networks of the rank measures, and put them in the lock.

    Ranks with `learn_epsilon` take their cut points from `reports`.
    """
    from hushcount.study import locking as locks
    from hushcount.study.rank.training import train_study
    from hushcount.study.servers.store import reported_to

    study = _study(study)
    if reports is not None:
        from hushcount.study.estimate.learning import keep_histograms

        keep_histograms(study.context(), tally(study, reports))
    training = (context := study.context()).once(train_study)
    locks.update(study, context, reported_to(study.store))
    return training


def rank(study: StudyLike, table: Table, *, layout: Layout | None = None) -> Ranks:
    """The decile that each person's device would show, for every week of the table."""
    from hushcount.core.kinds.rank import rankings
    from hushcount.study import locking as locks
    from hushcount.study.rank.deciles import rank_measures, rank_table

    study, source = _study(study), _table(table)
    rank_measures(study.context())  # This and the table are checked first, as a missing lock sets off training.
    return rank_table(study.context(), rankings(locks.current(study).measures), source, layout)


def lock(study: StudyLike) -> Lock:
    """Make the lock afresh after the study file or its data has changed. The earlier lock is kept."""
    from hushcount.study.locking import update
    from hushcount.study.servers.store import reported_to

    study = _study(study)
    return update(study, reported_to=reported_to(study.store))


def plan(
    study: StudyLike | Lock,
    donors: int = 10_000,
    *,
    with_data: float = 1.0,
    mean_margins: Mapping[str, float] | None = None,
    share_margins: Mapping[str, float] | None = None,
    effects: Mapping[str, float] | None = None,
    power: float = 0.8,
    allocation: Sequence[float] | None = None,
    expected: Mapping[str, tuple[float, float]] | None = None,
    html: Path | str | None = None,
) -> Plan:
    """Each measure's margins and power if that many enrol, and the donors needed. The mappings are by measure.

    `expected` has a mean and an SD. With `html` it also trains and audits, and writes a page for an ethics board.
    """
    from hushcount.base import outputs
    from hushcount.study.locking import open_study, written
    from hushcount.study.plan import draft_of
    from hushcount.study.plan import plan as stage
    from hushcount.study.typical import Typical

    outputs.check((Path(html) if html else None, outputs.PLAN_PAGE), inputs=[study])
    opened = open_study(study)
    real = (written(opened) or draft_of(opened, trained=True)) if html else None
    result = stage(
        opened,
        donors,
        with_data=with_data,
        mean_margins=mean_margins,
        share_margins=share_margins,
        effects=effects,
        power=power,
        allocation=allocation,
        expected={name: Typical(*guess) for name, guess in (expected or {}).items()},
        real=real,
    )
    if html and real:
        _write_ethics_page(result, real, written(opened) is not None, _folder(study), Path(html))
    return result


def _write_ethics_page(result: Plan, lock: Lock, is_written: bool, folder: Path | None, path: Path) -> None:
    from hushcount.base import files
    from hushcount.base.notices import notice
    from hushcount.study.audit import audit
    from hushcount.study.plan.page import as_html

    findings = audit(lock, (folder or Path()) / "build" / "models")
    files.write(path, as_html(result, lock, findings, is_written))
    notice(f"Wrote {path}")


def simulate(
    study: StudyLike,
    table: Table | None,
    output: Path | str,
    *,
    donors: int | None = None,
    seed: int | None = None,
    layout: Layout | None = None,
    synthetic: bool = False,
) -> Simulated:
    """Write the reports of the table's people, or with None of synthetic `donors`. A `seed` gives away the keys."""
    from hushcount.study.simulate import simulate as stage

    source = None if table is None else _table(table)
    return stage(_study(study), source, Path(output), donors=donors, seed=seed, layout=layout, synthetic=synthetic)


def tally(study: StudyLike | Lock, reports: Table | Sequence[Table] | Tally) -> Tally:
    """Counts from which `estimate` can work. Those of separate donors add up exactly, with `+`."""
    from hushcount.study.estimate import Tally
    from hushcount.study.estimate import tally as stage
    from hushcount.study.locking import reporting_lock

    locked = reporting_lock(study)
    return Tally(locked, folder=_folder(study)) + (
        reports if isinstance(reports, Tally) else stage(locked, _reports(reports))
    )


def estimate(
    study: StudyLike | Lock,
    reports: Table | Sequence[Table] | Tally,
    *,
    candidates: Mapping[str, Sequence[str]] | None = None,
    weights: Mapping[str, float] | None = None,
    false_alarms: float = 0.05,
) -> Estimates:
    """Means, shapes and comparisons with 95% intervals.

    `candidates` has the strings to look for, by measure, and `weights` takes the place of the study file's.
    """
    from hushcount.study.estimate import Estimates
    from hushcount.study.locking import open_study

    opened = open_study(study)
    weights = weights or (opened.weights if isinstance(opened, Study) else None)
    return Estimates(tally(study, reports), candidates, weights, false_alarms)


def html_report(results: Estimates) -> str:
    """The page that `estimate --html` writes."""
    from hushcount.study.estimate.page import as_html

    return as_html(results)


def draw_means(axes: Axes, periods: Sequence[Estimate]) -> None:
    """Plot one measure's mean by period with its 95% band, and a gap where there are too few donors."""
    from hushcount.study.estimate.page import draw_means as stage

    stage(axes, periods)


def anomalies(
    table: Table, reference: Table | None = None, *, false_alarms: float | None = None, layout: Layout | None = None
) -> Anomalies:
    """A score, a flag and a cluster for each person's day of curves."""
    from hushcount.study.screening.finding import find_anomalies

    return find_anomalies(
        _table(table),
        None if reference is None else _table(reference),
        false_alarms=false_alarms,
        layout=layout or Layout(),
    )


def departures(table: Table, *, false_alarms: float | None = None, layout: Layout | None = None) -> Departures:
    """A score and a flag for each person's day, against their own earlier days."""
    from hushcount.study.screening.finding import check_numbers
    from hushcount.study.screening.own import find_departures

    check_numbers(false_alarms)
    return find_departures(_table(table), layout or Layout(), false_alarms=false_alarms)


def import_exports(
    exports: Sequence[Path | str],
    *,
    layout: Layout | None = None,
    weight_unit: str | None = None,
    sex: str | None = None,
    age: int | None = None,
    per: str | None = None,
) -> Imported:
    """Wearers' downloads from their devices' makers, as one table of days."""
    from hushcount.study.tables.importing import import_exports as stage

    return stage(list(map(Path, exports)), layout, weight_unit=weight_unit, sex=sex, age=age, per=per)


def synthetic_cohort(people: int, days: int, seed: int = 0) -> pl.DataFrame:
    """Invented adults' steps, sleep and weight, on consecutive days."""
    from hushcount.study.rank.synthetic import synthetic_cohort as stage

    return stage(people, days, seed)


def synthetic_curves(people: int, *, anomalous_share: float = 0.0, seed: int = 0) -> pl.DataFrame:
    """One invented day of four vital signs for each person. The anomalous people come last."""
    from hushcount.study.anomaly.synthetic import synthetic_curves as stage

    return stage(people, anomalous_share=anomalous_share, seed=seed)[0]


def _study(study: StudyLike) -> Study:
    return study if isinstance(study, Study) else load_study(study)


def _folder(study: StudyLike | Lock) -> Path | None:
    return study.folder if isinstance(study, Study) else Path(study).parent if isinstance(study, Path | str) else None


def _reports(reports: Table | Sequence[Table]) -> list[pl.DataFrame | Path | str]:
    several = reports if isinstance(reports, Sequence) and not isinstance(reports, str) else [reports]
    return [each if isinstance(each, Path | str) else _table(each) for each in several]


def _table(table: Table) -> pl.DataFrame | Path:
    if not isinstance(table, Path | str):
        from hushcount.study.tables.series import as_polars

        return as_polars(table)
    if not Path(table).exists():
        raise HushcountError(f"there is no table at {table}; check the path")
    return Path(table)
