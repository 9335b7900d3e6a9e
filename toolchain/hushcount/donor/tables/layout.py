"""What a table cannot tell about itself (a study file's `[table]`), and what its headings do tell."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict

from hushcount.base.errors import HushcountError
from hushcount.core.columns import BUILT_IN, column
from hushcount.donor.tables.cells import Cells

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; give a name such as Europe/Berlin or UTC") from None
    return name


class Layout(BaseModel):
    """Every key is optional. The reader asks for one only when a file can be read in two ways."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    columns: dict[str, str] = {}  # Our name for a column: its heading in the file.
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    sheet: str | None = None
    time_zone: Annotated[str, AfterValidator(_check_zone)] | None = None  # Makes UTC stamps local.
    encoding: str | None = None  # For text that is not UTF-8.
    missing: tuple[str, ...] = ()  # Further spellings of "no value", such as "-999".
    values: dict[str, dict[str, str]] = {}  # What a column's codes stand for, such as sex = {1 = "M", 2 = "F"}.


def how_to_set(key: str, value: str) -> str:
    """The two ways to give a setting, for the remedy in a message."""
    option = {"columns": "column", "values": "value"}.get(key, key.replace("_", "-"))
    return f"give --{option} {value} (in a study file, `{key}` under [table])"


ROWS_SEARCHED = 100

SYNONYMS = {
    "person": "id personid participant participantid subject subjectid user userid usercode patient patientid seqn",
    "date": "day activitydate activityday sleepday calendardate dateofsleep",
    "time": "timestamp datetime activityhour activityminute",
    "sex": "gender",
    "age": "ageyears",
} | {name: known.synonyms for name, known in BUILT_IN.items()}


@lru_cache(maxsize=1 << 15)
def simplify(heading: str) -> str:
    """Make `Weight (kg)`, `WeightKg` and `weight_kg` the same."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


def spellings(name: str, layout: Layout) -> set[str]:
    if name in layout.columns:
        return {simplify(layout.columns[name]), simplify(name)}
    return {simplify(name), *SYNONYMS.get(name, "").split()}


def locate(source: str, headings: Sequence[str], name: str, layout: Layout) -> int | None:
    """The position of a column: by the user's mapping, else by its name, else by a synonym."""
    mapped = layout.columns.get(name)
    taken = {simplify(heading) for other, heading in layout.columns.items() if other != name}
    simple = [simplify(heading) for heading in headings]
    choices = [
        [at for at, heading in enumerate(headings) if heading == mapped],
        [at for at, heading in enumerate(simple) if mapped and heading == simplify(mapped)],
        [at for at, heading in enumerate(simple) if heading == simplify(name) and heading not in taken],
        [at for at, heading in enumerate(simple) if heading in spellings(name, layout) - taken],
        [at for at, heading in enumerate(simple) if heading in set(column(name).in_other_units.split()) - taken],
    ]
    found = next(filter(None, choices), [])
    if len(found) > 1:
        rivals = " and ".join(f"{headings[at]!r} (column {at + 1})" for at in found[:3])
        raise HushcountError(f"{source}: both {rivals} could be `{name}`", f"rename one, or {how_to_map(name)}")
    return found[0] if found else None


def how_to_map(name: str) -> str:
    return how_to_set("columns", f"{name}=HEADING")


@dataclass(frozen=True)
class Wanted:
    """The columns that a caller will ask for. They tell the row of headings from titles above it."""

    names: Collection[str]
    layout: Layout
    cells: type[Cells] = Cells  # How to keep them.
    lenient: bool = False

    def heading_row(self, rows: Sequence[Sequence[str]]) -> tuple[int, tuple[int, int]]:
        """Which of a file's first rows holds the headings, and a score to compare with other readings of it."""
        known = [spellings(name, self.layout) for name in self.names]
        widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
        matches = []
        for row in rows:
            cells = {simplify(cell) for cell in row}
            matches.append(sum(bool(cells & group) for group in known))
        if not any(widths):
            return 0, (0, 0)
        if max(matches) > 0:
            # Of equal matches the widest, since a title may say "Steps" above a table with that column.
            best = max(range(len(rows)), key=lambda at: (matches[at], widths[at], -at))
            return best, (matches[best], widths[best])
        usual = Counter(filter(None, widths)).most_common(1)[0][0]
        return next(at for at, width in enumerate(widths) if width >= usual), (0, usual)


POUND = 0.45359237
# For a unit of ours, the others that headings state, as in `Weight (lb)`: each one's size, and its spellings.
_OTHERS = {
    "kg": {
        1.0: "kg kgs kilo kilos kilogram kilograms кг 公斤 千克",
        0.001: "g gram grams",
        POUND: "lb lbs pound pounds 磅",
        14 * POUND: "st stone stones",
    },
    "min": {
        1.0: "min mins minute minutes",
        60.0: "h hr hrs hour hours",
        1 / 60: "s sec secs second seconds",
        1 / 60_000: "ms millis milliseconds",
    },
}
SIZES = {
    ours: {word: size for size, words in sizes.items() for word in words.split()} for ours, sizes in _OTHERS.items()
}
KILOGRAMS = SIZES["kg"]


class UnreadableUnit(ValueError):
    pass


def spellings_of(ours: str) -> list[str]:
    return [words.split()[0] for words in _OTHERS[ours].values()]


def stated_size(heading: str, ours: str) -> float | None:
    """The heading's unit in `ours`, or None if it states none."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading)).casefold()
    text = re.sub(r"^(weight|sleep)|\d+ ?[a-z]+|['’]s\b", " ", text)  # "24 h" and "Ann's" are no units.
    sizes = SIZES.get(ours, {})
    found = {sizes[word] for word in re.findall(r"[^\W\d_]+", text) if word in sizes}
    # Beside a weight, a bracket or a garbled sign is its unit. Beside sleep it is as often "(total)".
    if len(found) > 1 or (ours == "kg" and not found and re.search(r"[^\w\s.,:'/-]|lb|磅", text)):
        raise UnreadableUnit
    return found.pop() if found else None
