"""The commands for designing a study, and for checking it before anybody joins."""

import datetime as dt
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_table
from hushcount.cli._options import Json, StudyFile
from hushcount.cli._tables import Layout, overlay, takes_layout


def init_command(
    path: Annotated[Path, typer.Argument(help="A new .toml file, or a folder for study.toml.")] = Path("study.toml"),
    template: Annotated[
        Literal["survey", "trial", "monitor"], typer.Option(help="The design to start from.")
    ] = "survey",
    name: Annotated[str | None, typer.Option(help="The study's name; otherwise the folder's or the file's.")] = None,
    start: Annotated[
        dt.datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first day; otherwise next Monday.")
    ] = None,
) -> None:
    """Write a commented study file to start from."""
    from hushcount import api

    written = api.init(path, template, name=name, start=start and start.date())
    notice(f"Wrote {written}. Edit it, and see what it can tell you with `hushcount plan {written}`")


def plan_command(
    study: Annotated[Path, typer.Argument(help="The study file, or a lock.")] = Path("study.toml"),
    donors: Annotated[int, typer.Option(help="How many will enrol.")] = 10_000,
    margin: Annotated[
        list[str] | None,
        typer.Option(metavar="[MEASURE=]X", help="Find the donors for a margin: 0.5 for a mean, 2% for a share."),
    ] = None,
    effect: Annotated[
        list[str] | None, typer.Option(metavar="[MEASURE=]X", help="The difference to detect: gives power and donors.")
    ] = None,
    power: Annotated[float, typer.Option(help="The power to find the donors for.")] = 0.8,
    allocation: Annotated[str | None, typer.Option(metavar="1,2", help="The groups' relative sizes.")] = None,
    with_data: Annotated[float, typer.Option(help="The share of donors who have readings in a period.")] = 1.0,
    expect: Annotated[
        list[str] | None, typer.Option(metavar="MEASURE=MEAN,SD", help="What donors' values will look like.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Train, audit, and write a page for an ethics board.")] = None,
    json: Json = False,
) -> None:
    """Show the margins, the donors needed, the ε spent and what leaves the device. No lock is written."""
    from hushcount import api
    from hushcount.study.flow import is_trial
    from hushcount.study.locking import open_study
    from hushcount.study.plan.forecast import planned
    from hushcount.study.plan.planning import draft_of

    outcomes = list(planned(lock := draft_of(open_study(study))).values())
    # In a trial, a bare figure is in the unit of the primary outcome.
    released = [each.label for each in outcomes if not is_trial(lock) or each.outcome == outcomes[0].outcome]
    means, shares = _margins("--margin", margin or [], released)
    effects, as_shares = _margins("--effect", effect or [], released)
    result = api.plan(
        study,
        donors,
        mean_margins=means,
        share_margins=shares,
        effects=effects | as_shares,
        power=power,
        allocation=(allocation and _sizes(allocation)) or None,
        with_data=with_data,
        expected=dict(map(_expected, expect or [])),
        html=html,
    )
    if json:
        print_json(result.to_json())
    else:
        print(result.in_full())


def _margins(option: str, given: list[str], measures: list[str]) -> tuple[dict[str, float], dict[str, float]]:
    """Of means and of shares. A margin for one measure wins over one for all."""
    means: dict[str, float] = {}
    shares: dict[str, float] = {}
    for item in sorted(given, key=lambda item: "=" in item):
        name, _, text = item.strip().rpartition("=")
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            remedy = "write 0.5, 2% or MEASURE=0.5"
            raise HushcountError(f"{option} {item!r} is not a margin or an effect; {remedy}") from None
        margins, number = (shares, number / 100) if text.endswith("%") else (means, number)
        margins |= dict.fromkeys([name] if name else measures, number)
    return means, shares


def _sizes(text: str) -> list[float]:
    try:
        return [float(size) for size in text.replace(":", ",").split(",")]
    except ValueError:
        raise HushcountError(f"--allocation {text!r} is not a list of sizes; write, for example, 1,2") from None


def _expected(item: str) -> tuple[str, tuple[float, float]]:
    name, _, text = item.rpartition("=")
    try:
        mean, spread = map(float, text.split(","))
    except ValueError:
        raise HushcountError(f"--expect {item!r} is not MEASURE=MEAN,SD; write, for example, pulse=72,10") from None
    return name, (mean, spread)


def train_command(
    study: StudyFile,
    reports: Annotated[
        list[Path] | None, typer.Option(help="Learn the cut points of ranks with `learn_epsilon` from these.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print cut points and accuracy as JSON.")] = False,
) -> None:
    """Find the cut points and train the int8 networks of a study's rank measures, and put them in its lock."""
    from hushcount import api
    from hushcount.study.rank.preparing import summary

    training = api.train(study, reports or None)
    for name, trained in training.measures.items():
        if name not in training.retrained:
            for line in ("nothing has changed, so training was skipped", *summary(trained.counts, trained.notes)):
                notice(f"{name}: {line}")
    notice(f"The training report is {training.report}")
    if json:
        print_json(training.to_json())
    else:
        print(training)


def lock_command(study: StudyFile) -> None:
    """Make the lock afresh after the study file or its data has changed. The earlier lock is kept."""
    from hushcount import api

    api.lock(study)


@takes_layout
def simulate_command(
    study: StudyFile,
    layout: Layout,
    table: Annotated[Path | None, typer.Argument(help="Readings. Without them, people are invented.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A Parquet file; otherwise build/reports.parquet.")
    ] = None,
    donors: Annotated[int | None, typer.Option(help="How many people to invent; otherwise 10,000.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeat a run exactly. It gives away the keys.")] = None,
) -> None:
    """Write the reports that people's devices would send, by running the devices' own C."""
    from hushcount import api
    from hushcount.study import locking

    loaded = api.load_study(study)
    output = output or loaded.build / "reports.parquet"
    result = api.simulate(loaded, table, output, donors=donors, seed=seed, layout=overlay(loaded.table, layout))
    if locking.current(loaded).indexes:
        notice("An anomaly index is no noisy report and is not simulated; `hushcount anomalies` reads the table itself")
    for name, days in result.missing_days.items():
        nouns = (result.implausible_readings[name], "implausible reading"), (days, "day")
        if parts := [f"{count:,} {noun}{'s' * (count > 1)}" for count, noun in nouns if count]:
            notice(f"{name}: counted as missing {' and '.join(parts)}{' with no plausible value' * bool(days)}")
    if result.rows_outside:
        notice(f"Dropped {result.rows_outside:,} rows that lie outside the study")
    if seed is not None and not result.synthetic:
        notice("Whoever knows the seed can strip the noise; leave it out for reports that you will share")
    people = "synthetic donors" if result.synthetic else "donors"
    notice(f"Wrote {result.reports:,} reports of {result.donors:,} {people} to {output}")


def audit_command(
    study: StudyFile,
    samples: Annotated[
        int, typer.Option(min=1000, max=20_000_000, help="Reports for each statistical check.")
    ] = 500_000,
    boards: Annotated[bool, typer.Option(help="Also check the images, in Renode.")] = True,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeat an audit exactly.")] = None,
    json: Json = False,
) -> None:
    """Measure ε on the compiled code, and check the other privacy promises. Exits 1 if one fails."""
    from hushcount.study import locking as locks
    from hushcount.study.audit import audit
    from hushcount.study.schema import load_study

    loaded = load_study(study)
    lock = locks.current(loaded)
    if not lock.releases:
        notice("No measure has an epsilon, so no noisy report leaves the device and there is nothing to measure.")
    findings = audit(lock, loaded.models, loaded.images if boards else None, samples=samples, seed=seed)
    if json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    elif findings:
        rows = [(f.subject, f.promise, "holds" if f.holds else "FAILS", f.evidence) for f in findings]
        print_table(["Subject", "Promise", "Result", "Evidence"], rows)
    if failed := sum(not finding.holds for finding in findings):
        raise HushcountError(f"{failed} of {len(findings)} promises failed; do not enrol anyone with this build")
