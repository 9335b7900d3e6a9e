"""The Python interface, for notebooks and scripts. docs/python.md shows it in use.

A study is a `Study` or the path of its file, and a table is a Polars or pandas frame or a path. A refusal is a
`HushcountError`. Each function loads its stage when it is first called, so importing this is quick.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hushcount.base import files, outputs
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.donor.tables.layout import Layout
from hushcount.study import locking
from hushcount.study.schema import Design, Study, load_study, write_starter

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

    from hushcount.core.lock import Lock
    from hushcount.study.estimate import Estimate, Estimates, Tally
    from hushcount.study.plan.planning import Plan
    from hushcount.study.rank.host import Ranks
    from hushcount.study.rank.training import Training
    from hushcount.study.rehearsal import Participant
    from hushcount.study.screening.finding import Anomalies, Departures
    from hushcount.study.servers.status import StudyStatus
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
    "init",
    "load_study",
    "lock",
    "plan",
    "rank",
    "rehearse",
    "simulate",
    "status",
    "synthetic_cohort",
    "synthetic_curves",
    "tally",
    "train",
]


def init(
    path: Path | str, template: Design = "survey", *, name: str | None = None, start: dt.date | None = None
) -> Path:
    """Write a commented study to a new .toml file, or to study.toml in a folder."""
    return write_starter(Path(path), name, start, template)


def train(study: StudyLike, reports: Table | Sequence[Table] | None = None) -> Training:
    """Find the cut points and train the networks of the rank measures, and put them in the lock.

    Ranks with `learn_epsilon` take their cut points from `reports`.
    """
    from hushcount.study.rank.training import train_study
    from hushcount.study.servers.store import reported_to

    study = _study(study)
    if reports is not None:
        from hushcount.study.estimate.estimates import keep_histograms

        keep_histograms(study.context(), tally(study, reports))
    training = (context := study.context()).once(train_study)
    locking.update(study, context, reported_to(study.store))
    return training


def rank(study: StudyLike, table: Table, *, layout: Layout | None = None) -> Ranks:
    """The decile that each person's device would show, for every week of the table."""
    from hushcount.core.kinds.ranking import rankings
    from hushcount.study.rank.host import rank_measures, rank_table

    study, source = _study(study), _table(table)
    rank_measures(study.context())  # This and the table are checked first, as a missing lock sets off training.
    return rank_table(study.context(), rankings(locking.current(study).measures), source, layout)


def lock(study: StudyLike) -> Lock:
    """Make the lock afresh after the study file or its data has changed. The earlier lock is kept."""
    from hushcount.study.servers.store import reported_to

    study = _study(study)
    return locking.update(study, reported_to=reported_to(study.store))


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
    from hushcount.study.plan import forecast, planning

    outputs.check((Path(html) if html else None, outputs.PLAN_PAGE), inputs=[study])
    asked = expected or {}, mean_margins or {}, share_margins or {}, effects or {}
    opened = locking.open_study(study)
    real = (locking.written(opened) or planning.draft_of(opened, trained=True)) if html else None
    result = planning.plan(opened, forecast.Design(donors, with_data, allocation or (), *asked, power), real)
    if html and real:
        from hushcount.study.audit import audit

        findings = audit(real, (_folder(study) or Path()) / "build" / "models")
        files.write(Path(html), planning.as_html(result, real, findings, locking.written(opened) is not None))
        notice(f"Wrote {html}")
    return result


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


def rehearse(
    link: str, home: Path | str, today: dt.date, *, sex: str | None = None, age: int | None = None
) -> Participant:
    """A donor who agrees on that day to a study on loopback, and keeps their record in `home`."""
    from hushcount.study.rehearsal import Participant

    return Participant(link, Path(home), today, sex, age)


def status(study: StudyLike, *, store: Path | str | None = None, today: dt.date | None = None) -> StudyStatus:
    """The flow by arm, the recruitment, and a row for each link."""
    from hushcount.core.calendar import day_number
    from hushcount.study.allocation import seed_of
    from hushcount.study.servers.status import status as stage

    study = _study(study)
    locked = locking.current(study)
    return stage(
        locked, Path(store or study.store), seed_of(locked, study.seed_file), day_number(today or dt.date.today())
    )


def tally(study: StudyLike | Lock, reports: Table | Sequence[Table] | Tally) -> Tally:
    """Counts from which `estimate` can work. Those of separate donors add up exactly, with `+`."""
    from hushcount.study.estimate import tallying

    locked = locking.reporting_lock(study)
    if not isinstance(reports, tallying.Tally):
        several = reports if isinstance(reports, Sequence) and not isinstance(reports, str) else [reports]
        reports = tallying.tally(locked, [each if isinstance(each, Path | str) else _table(each) for each in several])
    return tallying.Tally(locked, folder=_folder(study)) + reports


def estimate(
    study: StudyLike | Lock,
    reports: Table | Sequence[Table] | Tally,
    *,
    candidates: Mapping[str, Sequence[str]] | None = None,
    weights: Mapping[str, float] | None = None,
    false_alarms: float = 0.05,
    contrasts: Mapping[str, Mapping[str, float]] | None = None,
    population: Mapping[str, float] | None = None,
) -> Estimates:
    """Means, shapes and comparisons with 95% intervals.

    `candidates` has the strings to look for, by measure. The other mappings take the place of the study file's.
    """
    from hushcount.study.estimate import Estimates

    opened = locking.open_study(study)
    if isinstance(opened, Study):
        weights, contrasts = weights or opened.weights, contrasts or opened.contrasts
        population = population or opened.population
    return Estimates(tally(study, reports), candidates, weights, false_alarms, contrasts, population)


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

    usual = None if reference is None else _table(reference)
    return find_anomalies(_table(table), usual, false_alarms=false_alarms, layout=layout)


def departures(table: Table, *, false_alarms: float | None = None, layout: Layout | None = None) -> Departures:
    """A score and a flag for each person's day, against their own earlier days."""
    from hushcount.study.screening.finding import find_departures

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
    from hushcount.study.synthetic import synthetic_cohort as stage

    return stage(people, days, seed)


def synthetic_curves(people: int, *, anomalous_share: float = 0.0, seed: int = 0) -> pl.DataFrame:
    """One invented day of four vital signs for each person. The anomalous people come last."""
    from hushcount.study.synthetic import synthetic_curves as stage

    return stage(people, anomalous_share=anomalous_share, seed=seed)[0]


def _study(study: StudyLike) -> Study:
    return study if isinstance(study, Study) else load_study(study)


def _folder(study: StudyLike | Lock) -> Path | None:
    return study.folder if isinstance(study, Study) else Path(study).parent if isinstance(study, Path | str) else None


def _table(table: Table) -> pl.DataFrame | Path:
    if not isinstance(table, Path | str):
        from hushcount.study.tables.series import as_polars

        return as_polars(table)
    if not Path(table).exists():
        raise HushcountError(f"there is no table at {table}; check the path")
    return Path(table)
