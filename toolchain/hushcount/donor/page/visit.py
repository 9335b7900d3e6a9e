"""One run of the page: which screen is up, and what each button does."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from hushcount.base import files, notices
from hushcount.base.errors import HushcountError
from hushcount.base.padding import Padding
from hushcount.core.member import joining, steps
from hushcount.core.member.joining import HelperChanged, Offer
from hushcount.core.member.outbox import open_slots
from hushcount.core.member.record import Settings
from hushcount.donor import sitting
from hushcount.donor.computer import OwnComputer
from hushcount.donor.folder import with_link
from hushcount.donor.page import forms, wording
from hushcount.donor.page.added import AddedFiles, remove_copies
from hushcount.donor.page.sending import sending_plan
from hushcount.donor.page.view import View, look

Answers = Mapping[str, str]
_SIDE_SCREENS = (
    "add",
    "check",
    "days",
    "reports",
    "terms",
    "peers",
    "scores",
    "leave",
    "offer",
)  # that a member can turn to


class Visit:
    """Only opening the page, agreeing and sending contact the study. Its caller takes one step at a time."""

    def __init__(self, computer: OwnComputer, given: Settings, wait: float | None = None) -> None:
        """`wait` is for a rehearsal."""
        self.computer, self.given, self._wait = computer, given, wait
        self._path: Path | None = None  # of the donor's folder
        self._chosen: str | None = None  # a screen, in place of the one that is due
        self._padding = Padding(steps.READING_SECONDS)  # of all the steps since the last contact
        self._after_sending: Callable[[], None] | None = None
        self._leaves_at: float | None = None
        self._is_correcting = False
        self._to_answer: list[str] | None = None  # the questionnaires, if the donor has put some off or asked again

        self.offer: Offer | None = None  # if there is something to agree to
        self.view: View | None = None  # if the donor has joined
        self.is_in_touch = False  # with the study, so that reports can be sent
        self.is_declined = False  # the offer
        self.unfit: str | None = None  # why this computer cannot take the offer
        self.files = AddedFiles()
        self.trouble: str | None = None
        self.answers: Answers = {}  # that were refused, to be shown again
        self.notes: list[str] = []
        self.messages: list[str] = []  # that came with the donor's choices. They stay for the whole visit.
        self.tell: Callable[[str, float | None], None] = lambda activity, share_done: None

    @property
    def screen(self) -> str:
        view = self.view
        if self._chosen:
            return self._chosen
        if self.offer and not self.is_member:
            return "install" if self.unfit else "offer"
        if view is None or not view.is_member:
            return "left" if view else "closed"
        applies = {
            "sending": self._after_sending,
            "question": self.files.question,
            "questionnaire": self.questionnaire,
            "check": self.files.readings is not None or (view.plan.reports and not view.needs_export),
            "offer": self.offer and self.can_agree and not (self.is_declined or self.unfit),
            "closed": not self.is_in_touch,
            "add": view.plan.reports,
            "resend": view.has_to_send,
        }
        return next((name for name, is_up in applies.items() if is_up), "done")

    @property
    def questionnaire(self) -> str | None:
        """The one to answer now."""
        if self.view is None:
            return None
        names = self.view.unanswered if self._to_answer is None else self._to_answer
        return next((name for name in names if name in self.view.open_today), None)

    @property
    def has_scores_to_save(self) -> bool:
        return bool(self.computer.may_forget and self.view and self.view.scores and self.view.visits)

    @property
    def is_aside(self) -> bool:
        return self._chosen is not None

    @property
    def is_member(self) -> bool:
        """Not under somebody else's link, which would mix two people's days."""
        return bool(self.view and self.view.is_member and not (self.offer and self.offer.is_another_link))

    @property
    def can_agree(self) -> bool:
        """A new agreement does not cover the periods that have ended, so those are reported first."""
        skips = self.offer and self.offer.skips_ended_periods
        return not (skips and self.is_in_touch and self.view and self.view.plan.reports)

    @property
    def seconds_to_wait(self) -> float | None:
        """Until the step `post`, if reports wait for it. Ask last, so that all the work before is hidden."""
        if self._after_sending is None:
            return None
        self._leaves_at = self._leaves_at or time.monotonic() + self._padding.rest
        return max(self._leaves_at - time.monotonic(), 0)

    @contextmanager
    def hiding(self) -> Iterator[None]:
        """For any work that may take longer with some readings than with others."""
        with self._padding.hiding():
            yield

    def take(self, step: str, answers: Answers, receive: Callable[[], list[Path]] = list) -> None:
        """`step` is a button's. `receive` gives the files that come with `add`."""
        if step == "show":  # as after a reload
            return
        if step == "home" or (self.is_member and step in (f"to-{name}" for name in _SIDE_SCREENS)):
            self._chosen, self.trouble, self.answers = None if step == "home" else step.removeprefix("to-"), None, {}
            if self._chosen == "offer" and not self.offer:
                self._chosen = None
            return
        task, work = {
            "open": (wording.OPENING, self._open),
            "agree": (wording.JOINING, self._agree),
            "join": (wording.JOINING, lambda: self._join(answers)),
            "decline": (wording.OTHER, self._decline),
            "peers": (wording.OTHER, lambda: self._give_peers(answers)),
            "add": (wording.READING, lambda: self._add(receive)),
            "reread": (wording.READING, lambda: self._reread(answers)),
            "answer": (wording.OTHER, lambda: self._answer(answers)),
            "skip": (wording.OTHER, self._next_questionnaire),
            "ask": (wording.OTHER, self._ask_again),
            "correct": (wording.OTHER, self._correct),
            "remove": (wording.OTHER, self.forget_files),
            "send": (wording.SENDING, self._send),
            "post": (wording.SENDING, self._post),
            "stop": (wording.OTHER, self._stop),
            "leave": (wording.OTHER, self._leave),
            "finish": (wording.OTHER, self._finish),
        }.get(step, (wording.OTHER, lambda: None))
        before, self._chosen, self.trouble, self.notes = self._chosen, None, None, []
        self.tell(task.activity, None)
        with notices.told_to(self):
            if not self._attempt(task, work):
                self._chosen = before
            self._attempt(wording.OPENING, self._look)
        self.answers = answers if self.trouble else {}

    def _attempt(self, task: wording.Task, work: Callable[[], None]) -> bool:
        """A fault becomes a message on the page."""
        try:
            with self.hiding():
                work()
        except Exception as error:
            host, has_answered = urlsplit(self.given.source).netloc, bool(self._path or self.offer)
            self.trouble = self.files.by_name(wording.trouble(error, task, host, has_answered))
            return False
        return True

    def _look(self) -> None:
        if self._path:
            with self.computer.open(self._path) as computer:
                self.view = look(computer, self.files.readings, self._is_correcting)

    def _open(self) -> None:
        self.is_in_touch, self._after_sending, self._to_answer = False, None, None
        if record := with_link(self.computer.home, self.given):  # Results must show even with the study out of reach.
            self._path = record.path
            with self.computer.open(self._path) as computer:
                if not self.files.folders:
                    remove_copies(self._path)
                if not computer.record.settings.left:
                    try:
                        steps.contact(computer)
                        self.is_in_touch = True
                    except HelperChanged as error:  # The offer shows the change.
                        self.trouble = wording.trouble(error, wording.OPENING, "", has_answered=True)
        self.notes = []  # The screens say what they do.
        try:
            with sitting.offered(self.computer, self.given) as offer:
                self._path = self.computer.path if offer.earlier else None
            self.offer, self.unfit = offer if offer.is_new else None, self.computer.unfit_for(offer.lock)
            self.is_declined = self._declined(offer).exists()
        except HushcountError as error:
            if not self.is_in_touch:
                raise
            self.notice(error.cause)  # A revision that cannot be agreed to holds up no report.
        finally:
            self._start_padding()

    def _agree(self) -> None:
        if self.offer and forms.on_joining(self.offer):
            self._chosen = "about"
        else:
            self._join({})

    def _join(self, answers: Answers) -> None:
        def is_what_was_shown(offer: Offer) -> bool:
            assert shown is not None
            keys = [each.settings.server_keys for each in (offer, shown)]
            if offer.lock.id != shown.lock.id or keys[0] != keys[1] or not set(offer.asks) <= set(shown.asks):
                raise HushcountError("the study has changed since this page was opened; open your link again")
            return True

        if (shown := self.offer) is None or not self.can_agree:
            return
        given = self.given.model_copy(update=forms.about_the_donor(shown, answers))
        self._path = sitting.join(self.computer, given, is_what_was_shown)
        self.offer, self.notes, self.is_in_touch = None, [], True
        self.forget_files()  # They were read for the columns of the earlier version.
        self._start_padding()

    def _decline(self) -> None:
        if self.offer and self.is_member:
            files.write(self._declined(self.offer), "")
            self.is_declined = True
            self.notice("You said no to the change, so you stay with what you agreed to before.")
        elif self.offer:
            self._chosen = "declined"

    def _declined(self, offer: Offer) -> Path:
        """A member who said no to a revision is not asked again."""
        return self.computer.path / f"{offer.lock.id}.declined"

    def _give_peers(self, answers: Answers) -> None:
        with self._folder() as computer:
            computer.record.change(wearer=forms.with_peers(computer.record.settings.wearer, answers))
            if computer.record.readings:
                self._send_again()

    def _answer(self, answers: Answers) -> None:
        """Only the score is kept."""
        if not (self.view and (name := self.questionnaire)):
            return
        asked, day = self.view.lock.questionnaires[name], self.view.open_today[name]
        chosen = forms.chosen(asked, forms.items_of(asked), answers)
        self.messages = list(dict.fromkeys([*self.messages, *(each.message for each in chosen if each.message)]))
        with self._folder() as computer:
            record = computer.record
            record.keep_readings({(name, day): [(0, asked.scored([each.score for each in chosen]))]})
            if any(
                name in record.running.measures[e.key[0]].columns and day < e.made and day < record.end_of(e)
                for e in open_slots(record)
            ):
                self._send_again()
        self._next_questionnaire()
        self._look()
        if self.has_scores_to_save and not self.questionnaire:
            self._chosen = "scores"

    def _next_questionnaire(self) -> None:
        if self.view and (name := self.questionnaire):
            names = self.view.unanswered if self._to_answer is None else self._to_answer
            self._to_answer = [each for each in names if each != name]

    def _ask_again(self) -> None:
        self._to_answer = (self.view.unanswered or list(self.view.open_today)) if self.view else None

    def _correct(self) -> None:
        if self.view and self.is_member:
            self._is_correcting, self._chosen = True, "add" if self.view.needs_export else "check"

    def _add(self, receive: Callable[[], list[Path]]) -> None:
        self._stop()
        paths = receive()
        self.tell(wording.READING.activity, None)
        with self._folder() as computer:
            self.files.add(computer, paths)

    def _reread(self, answers: Answers) -> None:
        if self.files.question:
            with self._folder() as computer:
                self.files.read(computer, answers)

    def _send_again(self) -> None:
        """For something new that is no file, which the donor then checks like one."""
        self.files.readings = self.files.readings or {}

    def folder_for_copies(self) -> Path:
        with self._folder() as computer:
            return self.files.folder_for_copies(computer)

    def forget_files(self) -> None:
        if self._path:
            remove_copies(self._path)
        self.files, self._is_correcting = AddedFiles(), False

    def _send(self) -> None:
        """The donor is here with their files, and may not come again, so no period waits for a fresher export."""
        if self._after_sending:
            return
        with self._folder() as computer:
            plan = sending_plan(computer, self.files.readings, self._is_correcting)
            show_results = steps.feed(computer, plan.fresh)
            computer.record.mark([entry for entry in computer.record.outbox() if entry.key in plan.kept], "repeated")
            self.forget_files()
            if self.is_in_touch and steps.can_send_today(computer.record):
                self._after_sending, self._leaves_at = show_results, None
            else:
                self._show(show_results)

    def _post(self) -> None:
        if (show_results := self._after_sending) is None or self.seconds_to_wait:
            return
        self._after_sending = None
        with self._folder() as computer:
            try:
                steps.send(computer, at_once=True)
                if not steps.can_send_today(computer.record):
                    self.notes = []  # The top of the screen says what counted.
            finally:
                self._padding = sitting.padding(computer, self._wait)
                with self.hiding():
                    self._show(show_results)

    def _show(self, show_results: Callable[[], None]) -> None:
        notes, self.notes = self.notes, []
        show_results()
        self.notes = notes + ["\n".join(["your days", *self.notes])] * bool(self.notes)

    def _stop(self) -> None:
        show_results, self._after_sending = self._after_sending, None
        if show_results:
            with self._folder():
                self._show(show_results)

    def _leave(self) -> None:
        if self.is_member:
            with self._folder() as computer:
                self._after_sending, self.offer = None, None
                self.forget_files()
                joining.leave(computer)

    def _finish(self) -> None:
        self._chosen = None if self._after_sending else "finished"

    def notice(self, message: str) -> None:
        self.notes.append(self.files.by_name(message))

    def progress(self, description: str, total: int) -> Callable[[int], None]:
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            self.tell(activity, done / max(total, 1))

        activity = self.files.by_name(description).replace("Feeding the device", "Working out your reports")
        return advance

    def _start_padding(self) -> None:
        if self._path:
            with self.computer.open(self._path) as computer:
                self._padding = sitting.padding(computer, self._wait)

    @contextmanager
    def _folder(self) -> Iterator[OwnComputer]:
        if self._path is None or not self.is_member:
            raise HushcountError("you have not joined this study; open your link again")
        with self.computer.open(self._path) as computer:
            yield computer
