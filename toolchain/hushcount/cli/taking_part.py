"""The commands for taking part in a study."""

from __future__ import annotations

import datetime as dt
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_paragraphs, print_table
from hushcount.cli._options import CaFile, Json, Today, ask_for_link, confirm, is_attended
from hushcount.cli._tables import Layout, takes_layout

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from hushcount.core.member.due import Due
    from hushcount.core.member.joining import Offer
    from hushcount.core.member.record import Record, Settings
    from hushcount.donor.computer import OwnComputer

_HELP = "The donor's side: join a study, feed the device and pass reports on."
collect_command = typer.Typer(help=_HELP, no_args_is_help=True)

Home = Annotated[
    Path | None, typer.Option(envvar="HUSHCOUNT_HOME", help="Where this donor's records are. One folder a person.")
]
StudyName = Annotated[str | None, typer.Option("--study", help="Its name or address, if you have joined several.")]
_DAYS_SHOWN = 7
_ANOTHER_LINK = (
    "This folder has already joined the study with another link. Agreeing moves it to the new one, and keeps its days "
    "and its budget. If they are somebody else's, do not agree, and give a folder of your own with --home."
)


@collect_command.command()
def join(
    source: Annotated[
        str | None,
        typer.Argument(help="Leave it out to be asked for your link. A script gives a URL, lock or study file."),
    ] = None,
    token: Annotated[str | None, typer.Option(envvar="HUSHCOUNT_TOKEN", help="Your enrolment token.")] = None,
    to: Annotated[Path | None, typer.Option(help="Write reports to this Parquet file, not to a collector.")] = None,
    board: Annotated[str, typer.Option(help="As for `flash`, or by default host: this computer.")] = "",
    port: Annotated[str | None, typer.Option(help="The board's serial port. Without it, Renode is used.")] = None,
    drive: Annotated[Path | None, typer.Option(help="The board's drive, as for `flash`.")] = None,
    group: Annotated[str | None, typer.Option(help="One of the study's groups. The study sees it.")] = None,
    sex: Annotated[str | None, typer.Option(help="F or M, for ranks, if your table lacks it.")] = None,
    age: Annotated[int | None, typer.Option(help="Likewise.")] = None,
    fixed: Annotated[list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="A value asked once.")] = None,
    ca_file: CaFile = None,
    yes: Annotated[bool, typer.Option("--yes", help="Agree to the statement without being asked.")] = False,
    today: Today = None,
    study: StudyName = None,
    home: Home = None,
) -> None:
    """Read the study's privacy statement and, if you agree, enrol a device. Also agrees to a revised study."""
    from hushcount.core.member.record import Settings, Wearer
    from hushcount.core.statement import statement
    from hushcount.core.wire import is_link, is_url, parse_link
    from hushcount.donor import sitting

    def agrees(offer: Offer) -> bool:
        more = [f"Since you last agreed, the study asks for {'; '.join(offer.asks)}."] if offer.asks else []
        moved = [_ANOTHER_LINK] if offer.is_another_link else []
        print_paragraphs(statement(offer.lock) + offer.remarks + more + moved)
        if not yes and not is_attended():
            raise HushcountError("there is no terminal to ask on; read the statement, and agree with --yes")
        return yes or typer.confirm("Do you agree?")

    if source is None:
        asked = asked_for(None, home, study)
        source, token, ca_file = asked.source, token or asked.token, ca_file or asked.ca_file
    elif is_link(source):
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
    folder = sitting.join(computer_at(home, today), settings, agrees)
    print(f"The device is enrolled. Keep {folder}: it holds the mirror of your budget.")


@collect_command.command()
@takes_layout
def sync(
    layout: Layout,
    table: Annotated[list[Path] | None, typer.Argument(help="Your tables, and your export as it came.")] = None,
    weight_unit: Annotated[str | None, typer.Option(metavar="kg|lb|st", help="For exports that state none.")] = None,
    wait: Annotated[bool, typer.Option(help="Stay about 20 seconds, and send the new reports today.")] = True,
    yes: Annotated[bool, typer.Option("--yes", help="Send by the calendar, whatever the files hold.")] = False,
    person: Annotated[str | None, typer.Option(help="Whose rows to use, if the table holds several people.")] = None,
    today: Today = None,
    json: Json = False,
    study: StudyName = None,
    home: Home = None,
) -> None:
    """Read your files, show which due days they cover, send the reports, and show your results."""
    from hushcount.donor import sitting
    from hushcount.donor.own_files import Reading

    def choose(due: list[Due], has_rows: bool) -> None:
        for each in due:
            notice(str(each))
        losses = (each.measure for each in due if each.is_loss and has_rows)
        causes = (f"your files lack the days of {name!r} that are due; give a fresh export" for name in losses)
        if any(each.counts for each in due):
            confirm("Send these reports?", yes, next(causes, None))

    if missing := [path for path in table or () if not path.exists()]:
        raise HushcountError(f"{missing[0]} does not exist; check its name. Nothing was sent or spent")
    how, patient = Reading(layout, person, weight_unit, regardless=yes), yes or not is_attended()
    with _open(home, study, today) as computer:
        sitting.sync(computer, table or (), how, choose=choose, patient=patient, wait=wait)
        if not json:
            _show_results(computer.record)
        _show_outbox(computer.record, json)


@collect_command.command()
def send(
    at_once: Annotated[
        bool, typer.Option("--at-once", help="Today's reports too. The study may then learn how long a sync took.")
    ] = False,
    today: Today = None,
    study: StudyName = None,
    home: Home = None,
) -> None:
    """Pass on the reports that have waited since an earlier day, or that the study has lost. It needs no device."""
    from hushcount.core.member import steps

    with _open(home, study, today) as computer:
        if not computer.record.settings.to_file:
            steps.contact(computer)
        steps.send(computer, at_once=at_once)
        _show_outbox(computer.record, json=False)


@collect_command.command()
def status(json: Json = False, study: StudyName = None, home: Home = None) -> None:
    """Show your ranks, alerts and remaining budget. It needs no device."""
    with _open(home, study) as computer:
        if not json:
            _show_results(computer.record)
        _show_outbox(computer.record, json)


@collect_command.command()
def sent(json: Json = False, study: StudyName = None, home: Home = None) -> None:
    """Show exactly what was sent, and what waits to be."""
    with _open(home, study) as computer:
        rows = [{**entry.report.model_dump(), "state": entry.state} for entry in computer.record.outbox()]
    if json:
        print_json({"reports": rows})
    elif rows:
        print_table(list(rows[0]), [["" if cell is None else cell for cell in row.values()] for row in rows])
    else:
        print("There are no reports yet.")


@collect_command.command()
def leave(today: Today = None, study: StudyName = None, home: Home = None) -> None:
    """Erase the key, the readings and unsent reports. Only the spent budget and the record of what was sent stay."""
    from hushcount.core.member import joining

    with _open(home, study, today) as computer:
        shutil.rmtree(computer.path / "dropped", ignore_errors=True)  # The page keeps exports there.
        joining.leave(computer)
    print("You have left the study. The key and the readings are erased.")


def asked_for(link: str | None, home: Path | None, study: str | None) -> Settings:
    """Where a link leads. It is asked for here, since a shell would run any command that a study wrote into it."""
    from hushcount.core.member.record import Settings
    from hushcount.core.wire import parse_link
    from hushcount.donor.folder import records

    if not link and not study:
        link = ask_for_link(has_joined=bool(records(computer_at(home, None).home)))
    if link:
        source, token = parse_link(link)
        return Settings(source=source, token=token)
    with _open(home, study) as computer:
        return Settings(**computer.record.settings.model_dump(include={"source", "token", "link", "ca_file"}))


def computer_at(home: Path | None, today: dt.datetime | None) -> OwnComputer:
    from hushcount.cli._computer import ComputerWithBoards
    from hushcount.donor.folder import default_home

    return ComputerWithBoards((home or default_home()).absolute(), today.date() if today else None)


def _open(
    home: Path | None, study: str | None, today: dt.datetime | None = None
) -> AbstractContextManager[OwnComputer]:
    from hushcount.donor.folder import joined_folder

    computer = computer_at(home, today)
    return computer.open(joined_folder(computer.home, study))


def _show_results(record: Record) -> None:
    from hushcount.core.member.enrolment import about_arm
    from hushcount.core.member.overview import overview

    seen = overview(record)
    recent = sorted({day.date for day in seen.days})[-_DAYS_SHOWN:]
    if rows := [(day.measure, day.date, day.text) for day in seen.days if day.alert or day.date in recent]:
        print_table(["Measure", "Day", "Result"], rows, "For your eyes only")
    if seen.group and (record.running.randomisation or seen.instructions):
        print(about_arm(record.running, seen.group))
    if seen.visits and (record.running.enrol_days or record.running.randomisation):
        print(f"Your day 0 was {seen.day_0}. Come back on {seen.visits[0]}, with a fresh export.")
    if seen.epsilon_total:
        print(
            f"Budget: ε = {seen.epsilon_spent:.7g} spent and {seen.epsilon_left:.7g} left, of {seen.epsilon_total:g}."
        )


def _show_outbox(record: Record, json: bool) -> None:
    """As JSON, it comes with the results."""
    from hushcount.core.member.overview import overview

    seen = overview(record)
    if json:
        print_json(asdict(seen))
    elif seen.sent or seen.waiting or seen.uncounted:
        lost = f", {seen.uncounted} not counted (`hushcount collect sent` says why)" * bool(seen.uncounted)
        later = " Those that wait leave with the first sync or send of a later day." * bool(seen.waiting)
        print(f"Reports: {seen.sent} sent, {seen.waiting} waiting{lost}.{later}")


def donate_command(
    link: Annotated[str | None, typer.Argument(help="For scripts. Leave it out to be asked for your link.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On this computer. 0 takes any free one.")] = 0,
    ca_file: CaFile = None,
    wait: Annotated[
        float | None, typer.Option(min=1, max=3600, help="For a rehearsal: seconds allowed for reading the export.")
    ] = None,
    today: Today = None,
    study: StudyName = None,
    home: Home = None,
) -> None:
    """Take part in a study, on a page that your own computer serves."""
    from hushcount.donor.page.server import serve
    from hushcount.donor.page.visit import Visit

    given = asked_for(link, home, study)
    if ca_file:
        given = given.model_copy(update={"ca_file": ca_file.absolute()})
    visit = Visit(computer_at(home, today), given, wait)
    visit.take("open", {})
    try:
        serve(visit, port, browser)
    finally:
        if visit.screen == "sending":
            notice("Your reports have not left. Open your link again to send them.")
        visit.forget_files()
