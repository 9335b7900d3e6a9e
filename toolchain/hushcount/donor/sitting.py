"""The steps that both `collect` and the page take around the state machine: finding the record, and reading files."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.padding import Padding
from hushcount.core.calendar import in_words
from hushcount.core.member import joining, steps
from hushcount.core.member.due import Due
from hushcount.core.member.joining import Offer
from hushcount.core.member.record import Settings
from hushcount.core.readings import Readings
from hushcount.donor.computer import OwnComputer
from hushcount.donor.folder import folder_for, records_of
from hushcount.donor.own_files import Reading, read_own


@contextmanager
def offered(computer: OwnComputer, given: Settings) -> Iterator[Offer]:
    """The study as it is now, with the folder open that joining it would use. It changes nothing."""
    source = computer.source(given)
    lock = source.lock()
    with computer.open(folder_for(computer.home, given, lock.name)):
        has_others = any(each.path != computer.path for each in records_of(computer.home, given.source, lock.name))
        yield joining.make_offer(computer, given, source, lock, has_others)


def join(computer: OwnComputer, given: Settings, agrees: Callable[[Offer], bool]) -> Path:
    """Enrol, or agree to a revision. Returns the donor's folder."""
    with offered(computer, given) as offer:
        joining.join(computer, offer, given, agrees)
        return computer.path


def padding(computer: OwnComputer, seconds: float | None = None) -> Padding:
    """For all the work on readings between one contact with the study and the next. The models are loaded before."""
    computer.firmware(computer.record.running)
    return Padding(steps.seconds_allowed(computer, seconds))


def read(
    computer: OwnComputer, paths: Sequence[Path], how: Reading, parts: Sequence[Path] = ()
) -> tuple[Readings, bool]:
    """The days that are over and that the donor's agreement covers, and whether the files had any readings at all."""
    record = computer.record
    found, has_any = read_own(record.running, paths, how, range(record.first_day, computer.today), parts)
    if has_any and not found:
        notice(f"Your files have no whole day from {in_words(record.first_day)} on, and only those are used.")
    away = [range(*days) for days in record.settings.away]
    return {key: values for key, values in found.items() if not any(key[1] in days for days in away)}, has_any


def sync(
    computer: OwnComputer,
    paths: Sequence[Path],
    how: Reading,
    *,
    choose: Callable[[list[Due], bool], None] = lambda *_: None,
    patient: bool = True,
    wait: bool = True,
) -> None:
    """`choose` is shown what is due and whether the files had any readings, and raises to call it off.

    Without `wait`, the new reports leave on a later day. The study hears nothing while the readings are worked on.
    """
    try:
        steps.contact(computer)
        steps.send(computer)
        reached = True
    except steps.CannotGoOn:
        raise
    except HushcountError as error:
        notice(f"Going on without the study for now: {error}")
        reached = False
    hidden = padding(computer)
    with hidden.hiding():
        fresh, has_any = read(computer, paths, how) if paths else (None, False)
        due = steps.due(computer, fresh, patient)
    choose(due, has_any)
    with hidden.hiding():
        show_results = steps.feed(computer, fresh, patient)
    try:
        if reached and wait and steps.can_send_today(computer.record):
            notice(f"Your reports leave in {hidden.rest:.0f} s, so that their time tells nothing about your files.")
            time.sleep(hidden.rest)
            steps.send(computer, at_once=True)
    except HushcountError as error:
        notice(f"Your reports wait for the next sync: {error}")
    finally:
        show_results()
