"""The commands for working with a table of readings."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.cli._options import StudyFile
from hushcount.cli._tables import Layout, overlay, takes_layout


@takes_layout
def import_command(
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


@takes_layout
def rank_command(
    study: StudyFile,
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


def _of_the_paper(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="With --method paper", show_default=False)


@takes_layout
def anomalies_command(
    table: Annotated[Path, typer.Argument(help="Curves, or with --study collected indexes.", show_default=False)],
    layout: Layout,
    own: Annotated[
        bool, typer.Option("--own", help="Score a table of days against each person's earlier days.")
    ] = False,
    reference: Annotated[Path | None, typer.Option(help="Curves of normal people, to compare with.")] = None,
    false_alarms: Annotated[
        float | None, typer.Option(help="The share of normal days to flag.", show_default="0.01")
    ] = None,
    study: Annotated[Path | None, typer.Option(help="A study file or lock, whose detector to use.")] = None,
    measure: Annotated[str | None, typer.Option(help="Which of the study's anomaly measures.")] = None,
    sensor: Annotated[list[str] | None, typer.Option(help="Use this column, and not all. Repeatable.")] = None,
    method: Annotated[
        Literal["score", "index", "paper"],
        typer.Option(help="The device's score, the score from its 256-bit index, or Ano-Det as published."),
    ] = "score",
    radius: Annotated[int | None, typer.Option(help="The most bits in which similar indexes differ.")] = None,
    seed: Annotated[int, typer.Option(help="For fitting and hashing.")] = 0,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="A CSV or Parquet file to write.")] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a report with pictures.")] = None,
    indexes: Annotated[int | None, _of_the_paper("q, the indexes in a table; 16 by default.")] = None,
    tables: Annotated[int | None, _of_the_paper("p, the hash tables; 4 by default.")] = None,
    threshold: Annotated[int | None, _of_the_paper("T, the least similarity; q by default.")] = None,
) -> None:
    """Score each person's day of curves, flag the unusual ones, and cluster the similar."""
    from hushcount.base import files, outputs
    from hushcount.core.kinds.departure import departures
    from hushcount.study.screening.finding import Anomalies, Departures, find_anomalies, find_departures
    from hushcount.study.screening.search import Paper
    from hushcount.study.tables.write import write_table

    outputs.check((output, outputs.ANOMALIES), (html, outputs.ANOMALIES_PAGE), inputs=[table, reference, study])
    lock = None
    if study:
        from hushcount.study.locking import open_lock, open_study
        from hushcount.study.schema import Study

        opened = open_study(study)
        lock, layout = open_lock(opened), overlay(opened.table, layout) if isinstance(opened, Study) else layout

    given = {"indexes": indexes, "tables": tables, "threshold": threshold}
    parameters = {name: value for name, value in given.items() if value is not None}
    found: Anomalies | Departures
    if own:
        if reference or radius or parameters or method != "score" or (lock and (false_alarms or sensor)):
            raise HushcountError("--own takes either --false-alarms and --sensor, or --study; leave out the rest")
        chosen = [each for name, each in departures(lock.measures).items() if measure in (None, name)] if lock else []
        if (lock or measure) and len(chosen) != 1:
            raise HushcountError('give a study with a measure of kind "departure", and --measure if it has several')
        found = find_departures(table, layout, false_alarms, sensor, chosen[0] if chosen else None)
    else:
        found = find_anomalies(
            table,
            reference,
            lock=lock,
            measure=measure,
            method=method,
            false_alarms=false_alarms,
            radius=radius,
            sensors=sensor or None,
            paper=Paper(**parameters) if parameters else None,
            seed=seed,
            layout=layout,
        )
    write_table(found.table, output)
    notice(" ".join(found.remarks()))
    if html:
        from hushcount.study.screening.report import as_html

        files.write(html, as_html(found))
        notice(f"Wrote {html}")
