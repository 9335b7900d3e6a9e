from typing import Annotated

import typer

from hushcount.base.notices import notice
from hushcount.cli._options import CaFile, Today
from hushcount.cli.collect import Home, StudyName, asked_for, computer_at


def command(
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
    visit.open()
    try:
        serve(visit, port, browser)
    finally:
        if visit.is_sending:
            notice("Your reports have not left. Open your link again to send them.")
        visit.close()
