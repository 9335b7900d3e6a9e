from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.notices import notice
from hushcount.cli._tables import overlay, takes_layout
from hushcount.donor.tables.layout import Layout


@takes_layout
def command(
    study: Annotated[Path, typer.Argument(help="The study file.", show_default=False)],
    table: Annotated[Path, typer.Argument(help="The readings to rank.", show_default=False)],
    layout: Layout,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="A CSV or Parquet file to write.")] = None,
) -> None:
    """Give the decile that each person's device would show, for every week of a table."""
    from hushcount import api
    from hushcount.base import outputs
    from hushcount.study.tables.write import write_table

    outputs.check((output, outputs.RANKS), inputs=[study, table])
    loaded = api.load_study(study)
    ranks = api.rank(loaded, table, layout=overlay(loaded.table, layout))
    write_table(ranks.table, output)
    for remark in ranks.remarks():
        notice(remark)
