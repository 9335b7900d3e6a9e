from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.notices import notice
from hushcount.cli._tables import takes_layout
from hushcount.donor.tables.layout import Layout


@takes_layout
def command(
    exports: Annotated[list[Path], typer.Argument(help="Files, folders or zips: one for each wearer.")],
    layout: Layout,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv or .parquet file; otherwise standard output.")
    ] = None,
    weight_unit: Annotated[str | None, typer.Option(metavar="kg|lb|st", help="For exports that state none.")] = None,
    person: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="One id for all the exports, or repeated, one for each.")
    ] = None,
    sex: Annotated[str | None, typer.Option(metavar="F|M", help="The wearer's sex, which a rank needs.")] = None,
    age: Annotated[int | None, typer.Option(help="The wearer's age in years, which a rank needs.")] = None,
    people: Annotated[
        Path | None, typer.Option(help="A table of person, sex, age and, as needed, export, time_zone, weight_unit.")
    ] = None,
    per: Annotated[
        str | None, typer.Option(metavar="day|minute|reading", help="Finer rows hold Fitabase heart rate.")
    ] = None,
) -> None:
    """Turn exports from Apple Health, Fitbit, Garmin and others into one table."""
    from hushcount.base import outputs
    from hushcount.study.tables.importing import import_exports
    from hushcount.study.tables.write import write_table

    outputs.check((output, outputs.IMPORTED), inputs=[*exports, people])
    imported = import_exports(
        exports, layout, weight_unit=weight_unit, person=person or (), sex=sex, age=age, people=people, per=per
    )
    for remark in imported.remarks():
        notice(remark)
    write_table(imported.table, output)
