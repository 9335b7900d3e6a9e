from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json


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
    from hushcount.study.estimate.estimates import as_json
    from hushcount.study.locking import reporting_lock
    from hushcount.study.tables.write import write_table

    prints_csv = csv == Path("-")
    if json and prints_csv:
        raise HushcountError("--json and `--csv -` both print; give --csv a file")
    csv_file = None if prints_csv else csv
    outputs.check((csv_file, outputs.ESTIMATES), (html, outputs.ESTIMATES_PAGE), inputs=[study, *reports])
    lock = reporting_lock(study)
    strings = read_candidates([name for name in lock.releases if lock.measures[name].reads_text], candidates or ())
    results = api.estimate(study, reports, candidates=strings, false_alarms=false_alarms)
    if csv:
        write_table(results.to_frame(), csv_file)
    if html:
        files.write(html, api.html_report(results))
        notice(f"Wrote {html}")
    if json:
        print_json(as_json(results))
    if json or prints_csv:
        for note in results.notes:
            notice(note)
    else:
        print(results)


def read_candidates(of_strings: Sequence[str], given: Sequence[str]) -> dict[str, list[str]]:
    """Each item is a file for every measure of strings, or MEASURE=FILE for one."""
    if given and not of_strings:
        raise HushcountError("no measure of this study holds strings; leave out --candidates")
    candidates: dict[str, list[str]] = {}
    for item in given:
        named = [name for name in of_strings if item.startswith(f"{name}=")][:1]
        strings = _read_list(Path(item.removeprefix(f"{named[0]}=") if named else item))
        for name in named or of_strings:
            candidates.setdefault(name, []).extend(strings)
    return candidates


def _read_list(path: Path) -> list[str]:
    if path.stat().st_size > 1 << 20:
        raise HushcountError(f"{path} is over 1 MB, so it is not a list of candidates; give one string a line")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise HushcountError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    strings = [line.strip() for line in lines if line.strip()]
    if not strings or any("\0" in string for string in strings):
        raise HushcountError(f"{path} lists no candidates as UTF-8 text; give one string a line")
    return strings
