from pathlib import Path
from typing import Annotated

import typer

from hushcount.cli._options import StoreFile, StudyFile


def command(
    study: StudyFile,
    output: Annotated[Path, typer.Option("-o", "--output", help="The Parquet file to write.")],
    store: StoreFile = None,
) -> None:
    """Write the collector's reports to a Parquet file. The collector may be running."""
    from hushcount.base import outputs
    from hushcount.study.schema import load_study
    from hushcount.study.servers.store import export

    source = store or load_study(study).store
    outputs.check((output, outputs.REPORTS), inputs=[study, source])
    export(source, output)
