"""One run of the page: what each of its buttons does."""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hushcount.base import notices
from hushcount.base.errors import HushcountError
from hushcount.base.padding import Padding
from hushcount.core.member import joining, steps
from hushcount.core.member.joining import HelperChanged, Offer
from hushcount.core.member.record import Settings
from hushcount.core.readings import Readings
from hushcount.donor import sitting
from hushcount.donor.computer import OwnComputer
from hushcount.donor.exports import is_export
from hushcount.donor.folder import with_link
from hushcount.donor.page import forms, wording
from hushcount.donor.page.view import View, look


class Visit:
    """Only opening the page, agreeing and sending contact the study. Showing the page never does."""

    def __init__(self, computer: OwnComputer, given: Settings, wait: float | None = None) -> None:
        """`wait` is for a rehearsal."""
        self._computer, self._given, self._wait = computer, given, wait
        self._one_step = threading.Lock()
        record = with_link(computer.home, given)  # Results must show even when the study is out of reach.
        self._path = record.path if record else None
        self._fresh: Readings | None = None  # read, and kept apart until the donor sends
        self._exports: list[Path] = []  # Their copies stay, since one export may come in several parts.
        self._padding = Padding(steps.READING_SECONDS)  # of all the steps since the last contact
        self._waits: tuple[float, float] | None = None  # to send, from when to about when

        self.offer: Offer | None = None  # if there is something to agree to
        self.view: View | None = None  # if the donor has joined
        self.is_in_touch = False  # with the study, so that reports can be sent
        self.trouble: str | None = None
        self.notes: list[str] = []
        self.activity: str | None = None
        self.version = 0  # rises whenever the page would differ
        self._done: float | None = None

    def open(self) -> None:
        with self._step("Contacting the study", wording.OPENING):
            self.is_in_touch = False
            if self._path:
                with self._computer.open(self._path) as computer:
                    if not self._exports:
                        self._remove_copies()
                    if not computer.record.settings.left:
                        try:
                            steps.contact(computer)
                            self.is_in_touch = True
                        except HelperChanged as error:  # The offer shows the change.
                            self.trouble = wording.trouble(error, wording.OPENING, None)
            try:
                with sitting.offered(self._computer, self._given) as offer:
                    self._path = self._computer.path if offer.earlier else None
                self.offer = offer if offer.is_new else None
            except HushcountError as error:
                if not self.is_in_touch:
                    raise
                self.notice(str(error))  # A revision that cannot be agreed to holds up no report.
            finally:
                self._start_padding()

    def agree(self, answers: Mapping[str, str]) -> None:
        def is_what_was_shown(offer: Offer) -> bool:
            assert shown is not None
            keys = [each.settings.server_keys for each in (offer, shown)]
            if offer.lock.id != shown.lock.id or keys[0] != keys[1] or not set(offer.asks) <= set(shown.asks):
                raise HushcountError("the study has changed since this page was opened; open your link again")
            return True

        with self._step("Joining", wording.OPENING):
            if (shown := self.offer) is None or not self.can_agree:
                return
            given = self._given.model_copy(update=forms.about_the_donor(shown, answers))
            self._path = sitting.join(self._computer, given, is_what_was_shown)
            self.offer, self.notes, self.is_in_touch = None, [], True
            self._forget_files()  # They were read for the columns of the earlier version.
            self._start_padding()

    @property
    def can_agree(self) -> bool:
        """A new agreement does not cover the periods that have ended, so those are reported first."""
        return not (self.offer and self.offer.skips_ended_periods and self.is_in_touch and self.view and self.view.due)

    @property
    def can_add(self) -> bool:
        """Not under somebody else's link, which would mix two people's days."""
        return bool(self.view and self.view.is_member and not (self.offer and self.offer.is_another_link))

    @property
    def has_files(self) -> bool:
        return self._fresh is not None

    def add(self, body: Iterator[bytes], answers: Mapping[str, str]) -> None:
        """Read some files. If reports are due, nothing is kept or sent until the donor says so."""
        with self._step("Receiving your export", wording.READING), self._folder() as computer:
            self._waits = None
            (computer.path / "dropped").mkdir(0o700, exist_ok=True)
            copies, exports = Path(tempfile.mkdtemp(dir=(computer.path / "dropped"))), []
            try:
                paths = forms.receive(body, copies)
                self.progress("Reading your export", 0)
                parts = [path for path in self._exports if path.exists()]
                fresh, _ = sitting.read(computer, paths, forms.how_to_read(answers), parts)
                exports = paths if any(map(is_export, paths)) else []
            finally:
                if not exports:
                    shutil.rmtree(copies, ignore_errors=True)
            self._exports += exports
            self._fresh = (self._fresh or {}) | fresh
            if not steps.due(computer, self._fresh):
                steps.feed(computer, self._fresh)()
                self._fresh = None

    def send(self) -> None:
        """The donor is here with their files, and may not come again, so no period waits for a fresher export."""
        with self._step("Preparing your reports", wording.SENDING), self._folder() as computer:
            if self._waits or not self.is_in_touch:
                return
            show_results = steps.feed(computer, self._fresh)
            self._forget_files()
            if not steps.can_send_today(computer.record):
                steps.send(computer)
                show_results()
                return
            self._waits = time.monotonic(), time.monotonic() + self._padding.rest
            threading.Thread(target=self._post, args=(self._waits, show_results), daemon=True).start()

    def _post(self, waits: tuple[float, float], show_results: Callable[[], None]) -> None:
        with self._one_step:  # The step that made the reports ends first, so that all of its time is hidden.
            rest = self._padding.rest
        time.sleep(rest)
        if waits is not self._waits:  # The donor has left, or added another file.
            return
        with self._step("Sending", wording.SENDING), self._folder() as computer:
            self._waits = None
            try:
                steps.send(computer, at_once=True)
            finally:
                self._padding = sitting.padding(computer, self._wait)
                with self._padding.hiding():
                    show_results()

    def stop(self) -> None:
        with self._step("Stopping", wording.SENDING):
            self._forget_files()

    def leave(self) -> None:
        with self._step("Leaving", wording.SENDING), self._folder() as computer:
            self._waits = None
            self._forget_files()
            self.offer = None
            self._remove_copies()
            joining.leave(computer)

    def close(self) -> None:
        self._waits = None
        self._forget_files()

    @property
    def is_sending(self) -> bool:
        return self._waits is not None

    @property
    def share_done(self) -> float | None:
        waits = self._waits
        return (time.monotonic() - waits[0]) / (waits[1] - waits[0]) if waits and not self.activity else self._done

    def notice(self, message: str) -> None:
        self.notes += wording.notes(message, self._path)

    def progress(self, description: str, total: int) -> Callable[[int], None]:
        def advance(amount: int) -> None:
            self._done = (self._done or 0) + amount / max(total, 1)

        self.activity, self._done = wording.without_folder(description, self._path), None
        return advance

    def _start_padding(self) -> None:
        if self._path:
            with self._computer.open(self._path) as computer:
                self._padding = sitting.padding(computer, self._wait)

    def _remove_copies(self) -> None:
        """Of exports that an earlier visit left behind too."""
        shutil.rmtree(self._computer.path / "dropped", ignore_errors=True)

    def _forget_files(self) -> None:
        for copies in {path.parent for path in self._exports}:
            shutil.rmtree(copies, ignore_errors=True)
        self._fresh, self._exports = None, []

    @contextmanager
    def _folder(self) -> Iterator[OwnComputer]:
        if self._path is None or not self.can_add:
            raise HushcountError("you have not joined this study; open your link again")
        with self._computer.open(self._path) as computer:
            yield computer

    @contextmanager
    def _step(self, activity: str, task: wording.Task) -> Iterator[None]:
        """One at a time. A fault becomes a message on the page."""
        with self._one_step, notices.told_to(self):
            self.trouble, self.notes, self.activity, self._done = None, [], activity, None
            try:
                with self._padding.hiding():
                    yield
            except Exception as error:
                self.trouble = wording.trouble(error, task, self._path)
            try:
                with self._padding.hiding():
                    self.view = self._look()
            except Exception as error:
                self.trouble = wording.trouble(error, wording.OPENING, self._path)
            self.activity, self.version = None, self.version + 1

    def _look(self) -> View | None:
        if self._path is None:
            return None
        with self._computer.open(self._path) as computer:
            return look(computer, self._fresh)
