import datetime as dt
from typing import Annotated

import typer

from hushcount.base.notices import notice
from hushcount.cli.collect import CaFile, Home, StudyName, Today


def command(
    link: Annotated[str | None, typer.Argument(help="The link that the study sent you. Needed the first time.")] = None,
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
    from hushcount.donor.folder import DonorFolder, Settings, default_home, joined_folder
    from hushcount.donor.page.server import serve
    from hushcount.donor.page.visit import Visit
    from hushcount.donor.sending_time import READING_SECONDS
    from hushcount.reports.links import parse_link

    home = (home or default_home()).absolute()
    if link:
        source, token = parse_link(link)
        given = Settings(source=source, token=token, ca_file=ca_file and ca_file.absolute())
    else:
        with DonorFolder.open(joined_folder(home, study)) as folder:
            given = Settings(**folder.settings.model_dump(include={"source", "token", "ca_file"}))
    visit = Visit(home, given, lambda: today.date() if today else dt.date.today(), wait or READING_SECONDS)
    visit.open()
    try:
        serve(visit, port, browser)
    finally:
        if visit.sends_at:
            notice("Your reports have not left. Open your link again to send them.")
