"""What pressing Send would do, for the donor to check. It depends on dates and columns, and never on a value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hushcount.core.calendar import runs
from hushcount.core.member import steps
from hushcount.core.member.computer import Computer
from hushcount.core.member.due import MEANINGS, Due
from hushcount.core.member.outbox import open_slots
from hushcount.core.member.record import Record
from hushcount.core.quoting import column_in_words, quoted
from hushcount.core.readings import Readings


@dataclass(frozen=True)
class Checked:
    """One measure's reports."""

    title: str
    days: str
    last_day: int
    coverage: list[str]  # of each column
    is_lacking: bool
    meaning: str


@dataclass(frozen=True)
class SendingPlan:
    fresh: Readings | None  # to feed
    reports: list[Checked]
    too_late: list[tuple[str, str]]  # the measures and days that could not count, and of which the study has nothing
    kept: set[tuple[str, int]]  # the periods whose report, sent from elsewhere, is not to be replaced


def sending_plan(computer: Computer, fresh: Readings | None, is_correcting: bool) -> SendingPlan:
    """A browser that has forgotten lacks earlier days and answers, so only a correction replaces their reports."""
    record = computer.record
    lock, holdings, today = record.running, record.holdings, computer.today
    if record.settings.left:
        return SendingPlan(None, [], [], set())
    updates = (entry for entry in open_slots(record) if entry.report.is_update)
    if any(e.made < day <= today for e in updates for day in record.calendar.report_days(e.key[0], e.report.period)):
        fresh = fresh or {}
    reports, too_late, kept = [], [], set()
    for due in steps.due(computer, fresh):
        ends = {record.calendar.days(due.measure, p).start: end for p, end in lock.calendar.ends(due.measure).items()}
        held = {days: each for days in due.periods if (each := holdings.of(due.measure, ends[days.start]))}
        if due.counts:
            has_updates = due.measure in lock.releases and lock.releases[due.measure].update_days
            is_kept = due.case == "replacing" and not is_correcting
            held = {
                days: each for days, each in held.items() if is_kept and (not has_updates or each.is_update is False)
            }
            kept |= {(each.measure, each.ends) for each in held.values()}
        due = replace(due, periods=[days for days in due.periods if days not in held])
        if due.periods and due.counts:
            reports.append(_checked(record, due, record.readings | (fresh or {})))
        elif due.periods:
            too_late.append((due.measure, runs([day for days in due.periods for day in days])))
    return SendingPlan(fresh, reports, too_late, kept)


def _checked(record: Record, due: Due, readings: Readings) -> Checked:
    days, count = [day for period in due.periods for day in period], len(due.periods)
    what = "An update" if due.is_update and count == 1 else f"{count} report{'s' * (count > 1)}"
    coverage = [] if due.dated is None else list(_coverage(record, due, days, readings))
    meaning = "It counts if you send no later one. " * due.is_update + MEANINGS[due.case]
    is_lacking = due.is_loss or any(is_empty for _, is_empty in coverage)
    return Checked(
        f"{what} for {quoted(due.measure)}", runs(days), days[-1], [text for text, _ in coverage], is_lacking, meaning
    )


def _coverage(record: Record, due: Due, days: list[int], readings: Readings) -> Iterator[tuple[str, bool]]:
    """For each column a sentence, and whether it has nothing to report."""
    lock = record.running
    measure = lock.measures[due.measure]
    for column in dict.fromkeys(measure.columns):
        asked = lock.questionnaires.get(column)
        # A covariate is taken from the baseline.
        spans = {"these": days if column in measure.reported or not due.baseline else [], "the first": due.baseline}
        parts, is_empty = [], False
        for which, span in spans.items():
            needed = [day for day in span if not asked or day - record.calendar.day_0 in asked.days]
            if needed:
                count, whole = sum((column, day) in readings for day in needed), f"{which} {len(span)} days"
                parts.append(f"{count} of the {len(needed)} from {whole}" if asked else f"{count} of {whole}")
                is_empty |= not count
        if parts:
            text = f"Your {column_in_words(column)}{' scores' * bool(asked)}: you have {', and '.join(parts)}."
            advice = " If you saved your scores as a file, add that." * bool(asked)
            yield text + f" So that would count as no data.{advice}" * is_empty, is_empty
