from __future__ import annotations

import datetime as dt
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.printing import print_json, print_paragraphs, print_table
from hushcount.boards import NAMES
from hushcount.cli._tables import takes_layout

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from hushcount.donor.folder import DonorFolder
    from hushcount.study.lock import Lock
    from hushcount.tables.layout import Layout

command = typer.Typer(help="The donor's side: join a study, feed the device and pass reports on.", no_args_is_help=True)

Home = Annotated[
    Path | None, typer.Option(envvar="HUSHCOUNT_HOME", help="Where this donor's records are. One folder a person.")
]
StudyName = Annotated[str | None, typer.Option("--study", help="Its name, if you have joined several.")]
Today = Annotated[
    dt.datetime | None, typer.Option(formats=["%Y-%m-%d"], help="For a rehearsal: act as if this were the date.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CaFile = Annotated[Path | None, typer.Option(exists=True, help="A private authority to trust for HTTPS.")]
_DAYS_SHOWN = 7


@command.command()
def join(
    source: Annotated[str, typer.Argument(help="Your link, the collector's URL, or a lock or study file.")],
    token: Annotated[str | None, typer.Option(envvar="HUSHCOUNT_TOKEN", help="Your enrolment token.")] = None,
    to: Annotated[Path | None, typer.Option(help="Write reports to this Parquet file, not to a collector.")] = None,
    board: Annotated[str, typer.Option(help=f"{', '.join(NAMES)}, or by default host: this computer.")] = "",
    port: Annotated[str | None, typer.Option(help="The board's serial port. Without it, Renode is used.")] = None,
    drive: Annotated[Path | None, typer.Option(help="The board's drive, as for `flash`.")] = None,
    group: Annotated[str | None, typer.Option(help="One of the study's groups. The study sees it.")] = None,
    sex: Annotated[str | None, typer.Option(help="F or M, for ranks, if your table lacks it.")] = None,
    age: Annotated[int | None, typer.Option(help="Likewise.")] = None,
    fixed: Annotated[list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="A value asked once.")] = None,
    ca_file: CaFile = None,
    yes: Annotated[bool, typer.Option("--yes", help="Agree to the statement without being asked.")] = False,
    today: Today = None,
    home: Home = None,
) -> None:
    """Read the study's privacy statement and, if you agree, enrol a device. Also agrees to a revised study."""
    from hushcount.donor import steps
    from hushcount.donor.folder import Settings, Wearer, default_home
    from hushcount.reports.client import is_url
    from hushcount.reports.links import is_link, parse_link
    from hushcount.study.statement import statement

    def agrees(lock: Lock, asks: list[str]) -> bool:
        more = [f"Since you last agreed, the study asks for {'; '.join(asks)}."] if asks else []
        print_paragraphs(statement(lock) + more)
        if not yes and not sys.stdin.isatty():
            raise HushcountError("there is no terminal to ask on; read the statement, and agree with --yes")
        return yes or typer.confirm("Do you agree?")

    if is_link(source):
        source, token = parse_link(source)
    if any("=" not in pair for pair in fixed or ()):
        raise HushcountError("--fixed takes COLUMN=VALUE")
    settings = Settings(
        source=source if is_url(source) else str(Path(source).absolute()),
        token=token and token.strip(),
        board=board.lower(),
        port=port,
        group=group,
        wearer=Wearer.given(sex, age, dict(pair.split("=", 1) for pair in fixed or ())),
        to_file=to and to.absolute(),
        drive=drive and drive.absolute(),
        ca_file=ca_file and ca_file.absolute(),
    )
    folder = steps.join(home or default_home(), settings, _date(today), agrees)
    print(f"The device is enrolled. Keep {folder}: it holds the mirror of your budget.")


@command.command()
@takes_layout
def sync(
    layout: Layout,
    table: Annotated[list[Path] | None, typer.Argument(help="Your table, or your export as it came.")] = None,
    weight_unit: Annotated[str | None, typer.Option(metavar="kg|lb|st", help="For exports that state none.")] = None,
    wait: Annotated[
        bool | None,
        typer.Option(help="Stay about two minutes, and send the new reports today. The default at a terminal."),
    ] = None,
    person: Annotated[str | None, typer.Option(help="Whose rows to use, if the table holds several people.")] = None,
    today: Today = None,
    json: Json = False,
    study: StudyName = None,
    home: Home = None,
) -> None:
    """Send what is due, follow a revised study, feed the device the days that are over, and show your results."""
    from hushcount.donor import steps
    from hushcount.donor.readings import Reading

    attended = sys.stdin.isatty() and sys.stdout.isatty()
    with _open(home, study) as folder:
        sending = steps.sync(folder, table or None, _date(today), Reading(layout, person, weight_unit, attended))
        if not json:
            _show_results(folder)
        if (attended if wait is None else wait) and steps.can_send_today(folder):
            steps.send_on_time(folder, _date(today), sending)
        _show_outbox(folder, json)


@command.command()
def send(
    at_once: Annotated[
        bool, typer.Option("--at-once", help="Today's reports too. The study may then learn how long a sync took.")
    ] = False,
    today: Today = None,
    study: StudyName = None,
    home: Home = None,
) -> None:
    """Pass on the reports that have waited in the outbox since an earlier day. It needs no device."""
    from hushcount.donor import steps

    with _open(home, study) as folder:
        steps.send(folder, _date(today), at_once=at_once)
        _show_outbox(folder, json=False)


@command.command()
def status(json: Json = False, study: StudyName = None, home: Home = None) -> None:
    """Show your ranks, alerts and remaining budget. It needs no device."""
    with _open(home, study) as folder:
        if not json:
            _show_results(folder)
        _show_outbox(folder, json)


@command.command()
def sent(json: Json = False, study: StudyName = None, home: Home = None) -> None:
    """Show exactly what was sent, and what waits to be."""
    with _open(home, study) as folder:
        rows = [{**entry.report.model_dump(), "state": entry.state} for entry in folder.outbox()]
    if json:
        print_json({"reports": rows})
    elif rows:
        print_table(list(rows[0]), [["" if cell is None else cell for cell in row.values()] for row in rows])
    else:
        print("There are no reports yet.")


@command.command()
def leave(study: StudyName = None, home: Home = None) -> None:
    """Erase the key, the readings and unsent reports. Only the spent budget and the record of what was sent stay."""
    from hushcount.donor import steps

    with _open(home, study) as folder:
        steps.leave(folder)
    print("You have left the study. The key and the readings are erased.")


def _open(home: Path | None, study: str | None) -> AbstractContextManager[DonorFolder]:
    from hushcount.donor.folder import DonorFolder, default_home, joined_folder

    return DonorFolder.open(joined_folder(home or default_home(), study))


def _date(given: dt.datetime | None) -> dt.date:
    return given.date() if given else dt.date.today()


def _show_results(folder: DonorFolder) -> None:
    from hushcount.donor.overview import overview

    seen = overview(folder)
    recent = sorted({day.date for day in seen.days})[-_DAYS_SHOWN:]
    if rows := [(day.measure, day.date, day.text) for day in seen.days if day.alert or day.date in recent]:
        print_table(["Measure", "Day", "Result"], rows, "For your eyes only")
    if seen.epsilon_total:
        print(
            f"Budget: ε = {seen.epsilon_spent:.7g} spent and {seen.epsilon_left:.7g} left, of {seen.epsilon_total:g}."
        )


def _show_outbox(folder: DonorFolder, json: bool) -> None:
    """As JSON, it comes with the results."""
    from hushcount.donor.overview import overview

    seen = overview(folder)
    if json:
        print_json(asdict(seen))
    elif seen.sent or seen.waiting:
        later = " They leave with the first sync or send of a later day." * bool(seen.waiting)
        print(f"Reports: {seen.sent} sent, {seen.waiting} waiting.{later}")
