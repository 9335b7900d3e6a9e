"""One run of the page: what each of its buttons does, and the timer that sends the reports."""

from __future__ import annotations

import datetime as dt
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from hushcount.base import notices
from hushcount.base.errors import HushcountError
from hushcount.base.units import day_number
from hushcount.donor import readings as own
from hushcount.donor import steps
from hushcount.donor.folder import DonorFolder, Settings, folder_of, joined_folders
from hushcount.donor.offer import Offer, make_offer
from hushcount.donor.page import dropped, forms, wording
from hushcount.donor.page.view import View, look
from hushcount.donor.sending_time import SendingTime
from hushcount.donor.source import open_source
from hushcount.study.lock import Lock


class Visit:
    """Only opening the page, agreeing and the timer contact the study. Showing the page never does."""

    def __init__(self, home: Path, given: Settings, today: Callable[[], dt.date], wait: float) -> None:
        self._home, self._given, self._today, self._wait = home, given, today, wait
        self._one_step = threading.Lock()
        self._called_off = threading.Event()
        self._path = _joined_with(home, given)
        self._fresh: pl.DataFrame | None = None  # read, and kept apart until the timer takes it
        self._timer: tuple[float, float] | None = None  # its start and end

        self.offer: Offer | None = None  # if there is something to agree to
        self.view: View | None = None  # if the donor has joined
        self.trouble: str | None = None
        self.notes: list[str] = []
        self.activity: str | None = None
        self.can_stop = False
        self.version = 0  # rises whenever the page would differ
        self._done: float | None = None

    def open(self) -> None:
        with self._step("Contacting the study", wording.OPENING):
            if self._path:
                with DonorFolder.open(self._path) as folder:
                    folder.remove_dropped()
                    if not folder.settings.left:
                        steps.contact(folder, self._today())
            source = open_source(self._given.source, self._given.ca_file)
            lock = source.lock()
            with DonorFolder.open(folder_of(self._home, lock.name)) as folder:
                offer = make_offer(folder, self._given, source, lock)
                self._path = folder.path if offer.earlier else None
            self.offer = offer if offer.is_new else None

    def agree(self, answers: Mapping[str, str]) -> None:
        def is_what_was_shown(lock: Lock, asks: list[str]) -> bool:
            if shown is None or lock.id != shown.lock.id or not set(asks) <= set(shown.asks):
                raise HushcountError("the study has changed since this page was opened; open your link again")
            return True

        with self._step("Joining", wording.OPENING):
            if (shown := self.offer) is None or not self.can_agree:
                return
            given = self._given.model_copy(update=forms.about_the_donor(shown, answers))
            self._path = steps.join(self._home, given, self._today(), is_what_was_shown)
            self.offer, self.notes = None, []

    @property
    def can_agree(self) -> bool:
        """A new agreement does not cover the periods that have ended, so those are reported first."""
        return not (self.offer and self.offer.asks and self.view and self.view.is_member and self.view.due)

    @property
    def can_add(self) -> bool:
        """Not under somebody else's link, which would mix two people's days."""
        return bool(self.view and self.view.is_member and not (self.offer and self.offer.is_another_link))

    def add(self, body: Iterator[bytes], answers: Mapping[str, str]) -> None:
        """Read an export, and start the timer. A file that cannot be opened starts nothing."""
        with self._step("Receiving your export", wording.READING), self._folder() as folder:
            sending = self._sending_time(folder)
            try:
                paths = dropped.receive(body, folder.dropped)
                self.progress("Reading your export", 0)
                fresh = steps.read(folder, paths, self._today(), forms.how_to_read(answers))
                self._fresh = own.merged(own.NOTHING if self._fresh is None else self._fresh, fresh)
            finally:
                folder.remove_dropped()
                if self._fresh is not None:
                    self._start_timer(folder, sending)

    def send(self) -> None:
        """With the readings that are here already."""
        with self._step("Getting ready", wording.SENDING), self._folder() as folder:
            self._start_timer(folder, self._sending_time(folder))

    def stop(self) -> None:
        with self._step("Stopping", wording.SENDING):
            self._call_off()
            self._fresh = None

    def leave(self) -> None:
        with self._step("Leaving", wording.SENDING), self._folder() as folder:
            self._call_off()
            self._fresh = self.offer = None
            steps.leave(folder)

    @property
    def sends_at(self) -> dt.datetime | None:
        timer = self._timer
        return dt.datetime.now() + dt.timedelta(seconds=timer[1] - time.monotonic()) if timer else None

    @property
    def share_done(self) -> float | None:
        timer = self._timer
        return (time.monotonic() - timer[0]) / (timer[1] - timer[0]) if timer and not self.activity else self._done

    def notice(self, message: str) -> None:
        self.notes += wording.notes(message, self._path)

    def progress(self, description: str, total: int) -> Callable[[int], None]:
        def advance(amount: int) -> None:
            self._done = (self._done or 0) + amount / max(total, 1)

        self.activity, self._done = wording.without_folder(description, self._path), None
        return advance

    def _sending_time(self, folder: DonorFolder) -> SendingTime:
        return SendingTime.from_now(folder, day_number(self._today()), self._wait)

    def _start_timer(self, folder: DonorFolder, sending: SendingTime) -> None:
        """Whether there is anything to send follows from the calendar, and never from the readings."""
        self._call_off()
        if not steps.can_send_today(folder, day_number(self._today())):
            self._feed(folder)
            return
        self._called_off, self.can_stop = threading.Event(), True
        self._timer = sending.started, sending.next(made=False)
        arguments = sending, self._timer[1], self._called_off
        threading.Thread(target=self._run_timer, args=arguments, daemon=True).start()

    def _call_off(self) -> None:
        self._called_off.set()
        self._timer, self.can_stop = None, False

    def _run_timer(self, sending: SendingTime, send_at: float, called_off: threading.Event) -> None:
        def prepare(folder: DonorFolder) -> None:
            self.can_stop = False
            self._feed(folder)

        def send(folder: DonorFolder) -> None:
            steps.send(folder, self._today(), at_once=True)
            self._call_off()

        def at(moment: float, activity: str, work: Callable[[DonorFolder], None]) -> None:
            if called_off.wait(max(moment - time.monotonic(), 0)):
                return
            with self._step(activity, wording.SENDING, by_the_donor=False):
                if called_off.is_set():  # The donor came first.
                    return
                try:
                    with self._folder() as folder:
                        work(folder)
                except Exception:
                    self._call_off()
                    raise

        at(send_at - sending.making, "Preparing your reports", prepare)
        at(sending.next(made=True), "Sending", send)

    def _feed(self, folder: DonorFolder) -> None:
        """The donor is here with a fresh export, and may not come again, so no period waits for a later one."""
        steps.feed(folder, self._fresh, self._today(), grace=0)
        self._fresh = None

    @contextmanager
    def _folder(self) -> Iterator[DonorFolder]:
        if self._path is None or not self.can_add:
            raise HushcountError("you have not joined this study; open your link again")
        with DonorFolder.open(self._path) as folder:
            yield folder

    @contextmanager
    def _step(self, activity: str, task: wording.Task, by_the_donor: bool = True) -> Iterator[None]:
        """One at a time. A fault becomes a message on the page."""
        with self._one_step, notices.told_to(self):
            if by_the_donor:
                self.trouble, self.notes = None, []
            self.activity, self._done = activity, None
            try:
                yield
            except Exception as error:
                self.trouble = wording.trouble(error, task, self._path)
            try:
                self.view = self._look()
            except Exception as error:
                self.trouble = wording.trouble(error, wording.OPENING, self._path)
            self.activity, self.version = None, self.version + 1

    def _look(self) -> View | None:
        if self._path is None:
            return None
        with DonorFolder.open(self._path) as folder:
            return look(folder, self._fresh, day_number(self._today()))


def _joined_with(home: Path, link: Settings) -> Path | None:
    """Found without the study's server, so that the donor's own results show when that is out of reach."""
    for path in joined_folders(home):
        with DonorFolder.open(path) as folder:
            if folder.has_settings and (folder.settings.source, folder.settings.token) == (link.source, link.token):
                return path
    return None
