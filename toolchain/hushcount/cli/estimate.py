from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_paragraphs, print_table


def command(
    study: Annotated[Path, typer.Argument(help="The study file, or a lock.")],
    reports: Annotated[list[Path], typer.Argument(help="Parquet files, the server's store, or folders of them.")],
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    csv: Annotated[Path | None, typer.Option(help="Write every figure as CSV; - prints it in place of tables.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a self-contained report with plots.")] = None,
    candidates: Annotated[
        list[str] | None, typer.Option(metavar="[MEASURE=]FILE", help="Strings to look for, one a line. Repeatable.")
    ] = None,
    false_alarms: Annotated[float, typer.Option(help="The chance of any false alarm in the whole study.")] = 0.05,
) -> None:
    """Turn noisy reports into means, shares and shapes, with 95% intervals."""
    from hushcount import api
    from hushcount.base import files, outputs
    from hushcount.study.estimate.answers import answers
    from hushcount.study.estimate.candidates import read_candidates
    from hushcount.study.estimate.export import as_frame, as_json
    from hushcount.study.estimate.tables import brief_tables
    from hushcount.study.locking import reporting_lock
    from hushcount.study.tables.write import write_table

    prints_csv = csv == Path("-")
    if json and prints_csv:
        raise HushcountError("--json and `--csv -` both print; give --csv a file")
    csv_file = None if prints_csv else csv
    outputs.check((csv_file, outputs.ESTIMATES), (html, outputs.ESTIMATES_PAGE), inputs=[study, *reports])
    lock = reporting_lock(study)
    results = api.estimate(
        study, reports, candidates=read_candidates(lock, candidates or ()), false_alarms=false_alarms
    )
    if csv:
        write_table(as_frame(results), csv_file)
    if html:
        from hushcount.study.estimate.page import as_html

        files.write(html, as_html(results))
        notice(f"Wrote {html}")
    if json:
        print_json(as_json(results))
    elif not prints_csv:
        print_paragraphs(answers(results))
        for name in results.questions:
            for table in brief_tables(results, name):
                print_table(*table)
    for note in results.notes:
        (notice if json or prints_csv else print)(note)
