"""English headings for the tables that a vendor translates into the account's language."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import replace

from hushcount.donor.exports.members import Member

# From a table's headings and its first row, the English of the headings that matter, by position.
Translator = Callable[[list[str], list[str]], dict[int, str]]

FIT_LANGUAGES = "English, French, German and Spanish"
_FIT_STEPS = ("nombre de pas", "schrittzahl", "recuento de pasos")
_FIT_ENGLISH = {"step count", "average weight (kg)", "calories (kcal)"}
_WHOOP_UNITS = {"%": "%", "(ms)": "ms", "(min": "min"}
# Whoop keeps the order of its columns. The units from the fourth on tell one table from another.
_WHOOP_TABLES = {
    r"%,,ms,(.*?,){8}%,,min,min,": {
        4: "Resting heart rate (bpm)",
        12: "Sleep onset",
        13: "Wake onset",
        16: "Asleep duration (min)",
    },
    r",,%,,min,min,": {3: "Sleep onset", 4: "Wake onset", 7: "Asleep duration (min)", -1: "Nap"},
}


def in_english(member: Member, translate: Translator) -> Member:
    """The same file, under English headings if it has others that are known."""
    if not member.name.endswith(".csv"):
        return member
    headings, first_row = _first_rows(member)
    if not (english := translate(headings, first_row)):
        return member
    for position, heading in english.items():
        headings[position] = heading
    line = io.StringIO()
    csv.writer(line).writerow(headings)
    return replace(member, open=lambda: io.BytesIO(line.getvalue().encode() + member.read().partition(b"\n")[2]))


def _first_rows(member: Member) -> tuple[list[str], list[str]]:
    rows: list[list[str]] = [*csv.reader(member.head.decode("utf-8-sig", "replace").splitlines()[:2]), [], []]
    return rows[0], rows[1]


def whoop(headings: list[str], first_row: list[str]) -> dict[int, str]:
    if "Wake onset" in headings or not re.fullmatch(r"UTC(Z|[+-]\d\d:\d\d)", "".join(first_row[2:3])):
        return {}
    units = ",".join(next((_WHOOP_UNITS[u] for u in _WHOOP_UNITS if u in each.lower()), "") for each in headings[3:])
    return next(({0: "Cycle start time"} | known for sign, known in _WHOOP_TABLES.items() if re.match(sign, units)), {})


def google_fit(headings: list[str], first_row: list[str]) -> dict[int, str]:
    """Its columns depend on the wearer's data, so only the word for steps can tell which they are."""
    plain = [heading.strip().lower() for heading in headings]
    steps = [position for position, heading in enumerate(plain) if heading in _FIT_STEPS]
    energy = [position for position, heading in enumerate(plain) if heading.endswith("(kcal)")]
    if not steps or not energy or not first_row:
        return {}
    when = {0: "Start time", 1: "End time"} if re.match(r"\d\d:\d\d", first_row[0]) else {0: "Date"}
    weights = [position for position, heading in enumerate(plain) if heading.endswith("(kg)")]  # mean, most, least
    english = {steps[0]: "Step count", energy[0]: "Calories (kcal)"}
    return when | english | dict.fromkeys(weights[:1], "Average weight (kg)")


def is_google_fit_in_another_language(member: Member) -> bool:
    if not member.name.endswith(".csv") or not any(re.search(r"\bFit$", part) for part in member.path.parts):
        return False
    plain = {heading.strip().lower() for heading in _first_rows(member)[0]}
    return any(heading.endswith("(kcal)") for heading in plain) and plain.isdisjoint(_FIT_ENGLISH)
