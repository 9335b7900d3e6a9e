from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.notices import notice
from hushcount.cli._tables import overlay, takes_layout
from hushcount.donor.tables.layout import Layout


@takes_layout
def command(
    study: Annotated[Path, typer.Argument(help="The study file.")],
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

    loaded = api.load_study(study)
    output = output or loaded.build / "reports.parquet"
    result = api.simulate(loaded, table, output, donors=donors, seed=seed, layout=overlay(loaded.table, layout))
    if result.rows_outside:
        notice(f"Dropped {result.rows_outside:,} rows that lie outside the study")
    if seed is not None and not result.synthetic:
        notice("Whoever knows the seed can strip the noise; leave it out for reports that you will share")
    people = "synthetic donors" if result.synthetic else "donors"
    notice(f"Wrote {result.reports:,} reports of {result.donors:,} {people} to {output}")
