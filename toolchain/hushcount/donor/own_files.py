"""The files that a donor gives, as one set of readings."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.lock import Lock
from hushcount.core.quoting import column_in_words
from hushcount.core.readings import Readings, worn_columns
from hushcount.donor.exports import import_own, is_export
from hushcount.donor.exports.members import OUTSIDE_WINDOW, days_at
from hushcount.donor.exports.reading import Rows
from hushcount.donor.tables.grid import NoRows
from hushcount.donor.tables.layout import Layout, locate
from hushcount.donor.tables.read import KEYS, ONE_PERSON, read_leniently
from hushcount.donor.tables.stamps import DAY


@dataclass(frozen=True)
class Reading:
    """How to read a donor's table or export."""

    layout: Layout = field(default_factory=Layout)
    person: str | None = None
    weight_unit: str | None = None
    # The donor has said to send whatever the files hold, so that the study sees no gap when one cannot be read.
    regardless: bool = False


def read_own(
    lock: Lock, paths: Sequence[Path], how: Reading, window: range, parts: Sequence[Path] = ()
) -> tuple[Readings, bool]:
    """The readings on the days of `window`, from tables and exports in any mix, and whether they have any day at all.

    A value or a row that cannot be read is only missing. `parts` are exports that were added earlier, which are read
    again with any that are in `paths`.
    """
    is_mapped = bool(how.layout.columns) and len(paths) == 1
    exports = [] if is_mapped else [path for path in paths if is_export(path)]
    readers = [partial(_read_exports, lock, [*parts, *paths], how, window)] * bool(exports)
    readers += [partial(_read_table, lock, path, how) for path in paths if path not in exports]
    readings: Readings = {}
    headed: set[str] = set()
    for position, read in enumerate(readers):
        try:
            rows = read()
        except Exception as error:
            # Beside an export there may be any file that came with it.
            if not (how.regardless or isinstance(error, NoRows) or (exports and position)):
                raise
            cause, remedy = (error.cause, error.remedy) if isinstance(error, HushcountError) else (error, "")
            notice(f"Going on without a file: {cause}", remedy)
        else:
            readings |= _within(rows, window)
            headed |= {"time", *rows}
    if headed and (unread := [name for name in worn_columns(lock) if name not in headed]):
        words = " and no ".join(map(column_in_words, unread))
        notice(f"Your files have no {words}", f"a table needs a column headed {' and one headed '.join(unread)}")
    return readings, bool(headed)


def _within(rows: Rows, window: range) -> Readings:
    readings: Readings = {}
    times = [time % DAY for time in rows["time"]] if "time" in rows else [0] * len(rows["date"])
    for name in rows.keys() - KEYS:
        for day, time, value in zip(rows["date"], times, rows[name], strict=True):
            if value is not None and day in window:
                readings.setdefault((name, day), []).append((time, value))
    return {key: sorted(own, key=itemgetter(0)) for key, own in readings.items()}


def _texts(lock: Lock) -> list[str]:
    return [measure.columns[0] for measure in lock.measures.values() if measure.reads_text]


def _read_exports(lock: Lock, paths: list[Path], how: Reading, window: range) -> Rows:
    found, account = import_own(paths, how.layout, how.weight_unit, "weight_kg" in lock.columns, window)
    notice(str(account))
    if not found["person"] and not account.dropped[OUTSIDE_WINDOW]:
        raise NoRows(f"{account.source} has no readings; export again with more data")
    rows = {"date": days_at(found.get("time", ()))} | {key: found[key] for key in KEYS if key in found}
    for name in set(lock.columns) - set(KEYS):
        if (at := locate(account.source, list(found), name, Layout())) is not None:
            as_read = (lambda value: str(value).removesuffix(".0")) if name in _texts(lock) else float
            rows[name] = [None if value is None else as_read(value) for value in list(found.values())[at]]
    return _own_rows(lock, rows, how.person if len(set(rows["person"])) > 1 else None)


def _read_table(lock: Lock, path: Path, how: Reading) -> Rows:
    read = read_leniently(path, [*lock.columns, "sex", "age"], how.layout, _texts(lock))
    rows = {"person": [ONE_PERSON] * len(read["date"])} | {name: list(cells) for name, cells in read.items()}
    if set(lock.columns).isdisjoint(rows):
        raise HushcountError(
            f"{path} has no {' and no '.join(map(column_in_words, lock.columns))}", "check its headings"
        )
    return _own_rows(lock, rows, how.person)


def _own_rows(lock: Lock, rows: Rows, person: str | None) -> Rows:
    for name, measure in lock.measures.items():
        if measure.traits.joined and measure.columns[0] in rows and "time" not in rows:
            raise HushcountError(
                f"measure {name!r} joins {' with '.join(measure.columns)} minute by minute, "
                "and the table has only days",
                'give a table with a `time` column, or use column = "resting_hr"',
            )
    if person is None:
        if (people := len(set(rows["person"]))) > 1:
            raise HushcountError(f"the table holds {people:,} people", "say who wears this device with --person")
        return rows
    wearer = unicodedata.normalize("NFC", person)
    if not (own := [row for row, name in enumerate(rows["person"]) if name == wearer]):
        raise HushcountError(f"the table has no rows of {person!r}", "check --person")
    return {name: [values[row] for row in own] for name, values in rows.items()}
