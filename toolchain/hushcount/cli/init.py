import datetime as dt
from pathlib import Path
from typing import Annotated, Literal

import typer

from hushcount.base.notices import notice


def command(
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
    from hushcount.study.schema import write_starter

    written = write_starter(path, name, start.date() if start else None, template)
    notice(f"Wrote {written}. Edit it, and see what it can tell you with `hushcount plan {written}`")
