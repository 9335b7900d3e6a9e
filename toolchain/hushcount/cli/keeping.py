"""The commands for keeping a study: while it runs, and afterwards."""

import datetime as dt
from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.notices import notice
from hushcount.cli._options import StoreFile, StudyFile

NewFolder = Annotated[Path, typer.Option("-o", "--output", help="A new folder.")]


def backup_command(study: StudyFile, output: NewFolder, store: StoreFile = None) -> None:
    """Copy a study with its reports and keys. The collector may be running. To restore, serve the copy."""
    from hushcount.study.backup import back_up
    from hushcount.study.schema import load_study

    loaded = load_study(study)
    back_up(loaded, store or loaded.store, output)
    notice(f"Wrote {output}. It holds the study's keys, so keep it as safe as the server.")


def archive_command(
    study: StudyFile,
    output: NewFolder,
    reports: Annotated[
        Path | None, typer.Argument(help="A store or a Parquet file. By default the study's store.")
    ] = None,
) -> None:
    """Write a finished study as one folder that can be published, and that others can check."""
    from hushcount.core.calendar import day_number
    from hushcount.study.archive import archive
    from hushcount.study.schema import load_study

    loaded = load_study(study)
    archive(loaded, reports or loaded.store, output, day_number(dt.date.today()))
    notice(f"Wrote {output}. Its README.txt says what it holds.")
