"""The arguments that the collector's commands share."""

from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(help="The study file.")]
StoreFile = Annotated[Path | None, typer.Option("--store", help="By default study.sqlite, beside the study file.")]
