"""What the demo found, in the words and rows that the terminal and the report share."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from hushcount.cli.demo.on_boards import Run
from hushcount.cli.demo.rehearsal import Wearer
from hushcount.cli.demo.study import ALERT, CHANGE, RANK, Setting
from hushcount.cli.demo.terminal import shortened
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import MICRO
from hushcount.core.statement import epsilon_in_words
from hushcount.study.estimate.ratio import Interval
from hushcount.study.estimate.tables import decimals
from hushcount.study.rank.options import MIN_PEOPLE
from hushcount.study.rank.preparing import Trained
from hushcount.study.rank.training import percent

_JOBS = {  # by the start of a kernel's name
    "full network": "Full network",
    "pruned network": "Pruned network",
    f"{RANK}: rank": "Rank a week",
    f"{ALERT}: ": "Score a day for an alert",
    f"{CHANGE}: ": "Encode a report",
}


def _people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def what_is_real(setting: Setting) -> list[str]:
    if setting.data is None:
        return ["Every person and reading here is synthetic."]
    days = f"{len(setting.days):,} day{'s' * (len(setting.days) > 1)} of {setting.topic.noun}"
    return [
        f"Your table, {shortened(setting.data.name, 36)}, has {days} from {_people(setting.people)}.",
        "The trial is invented: its donors borrow those days, and its arms and its effect are made up.",
    ]


def about_training(setting: Setting, trained: Trained) -> list[str]:
    people = sum(found.people for found in trained.findings)
    if setting.ranks_own:
        cohort = f"The ranks come from the {people:,} people in your table who have a whole week."
    elif setting.data:
        cohort = f"Under {MIN_PEOPLE} of your people have a whole week, so parts 1 and 2 use {people:,} synthetic ones."
    else:
        cohort = f"The ranks come from {people:,} synthetic people."
    count, widths = len(trained.findings), trained.findings[0].widths
    if not widths:
        method = "TensorFlow (the `train` extra) is not installed, so plain cut points stand in for networks."
    else:
        which = "One network" if count == 1 else f"{count} networks, by sex and age"
        full, pruned = ("→".join(map(str, widths[method])) for method in ("full", "pruned"))
        method = f"{which}: {full}, pruned to {pruned} and compiled to int8 C."
    scores = [(found.unseen(trained.ships).accuracy, found.held_out_people) for found in trained.findings]
    right = sum(accuracy * people for accuracy, people in scores) / sum(people for _, people in scores)
    checked = f"For people held out of training, {percent(right)} of weeks are put in the right decile, or tenth."
    return [cohort, method, checked]


def costs(run: Run) -> dict[str, tuple[str, str, str]]:
    """By job, the mean cycles, milliseconds and microjoules, with flash waits."""
    return {
        next(job for start, job in _JOBS.items() if kernel.name.startswith(start)): (
            f"{kernel.cycles_mean.high:,.0f}",
            f"{kernel.latency_mean_ms.high:.3f}",
            f"{kernel.energy_mean_uj.high:.1f}",
        )
        for figures in run.figures
        for kernel in figures.kernels
    }


def board_title(run: Run) -> str:
    board = run.image.board
    return f"{board.name}: {board.core.title}, {board.clock_hz / 1e6:g} MHz"


def accuracy_on_board(run: Run, weeks: pl.DataFrame) -> str:
    right = int((run.deciles == weeks["decile"]).sum())
    return f"{percent(right / len(weeks))}, {right} of {len(weeks)}"


def about_trial(setting: Setting, donors: int) -> list[str]:
    return [
        f"{setting.topic.question} Of {donors:,} donors, half are coached in the second of two months.",
        "Two wear the emulated boards, one with a synthetic fever. The rest run the same C in simulation.",
    ]


def seen_by(wearer: Wearer) -> str:
    last = max(day.date for day in wearer.seen.days)
    return "; ".join(day.text for day in wearer.seen.days if day.date == last)


def about_privacy(lock: Lock) -> list[str]:
    total = lock.epsilon_total_millionths / MICRO
    return [
        "Each donor sends one report, of their own change, split between two servers (here, both local).",
        "Unless they collude, neither can read it. Each adds noise to each arm's totals.",
        f"What the totals can give away about one donor is limited: the privacy loss ε is {total:g} in all.",
        epsilon_in_words(lock.epsilon_total_millionths),
    ]


@dataclass(frozen=True)
class Answer:
    """The coached arm's change less the control arm's."""

    private: Interval | None  # None if the noise drowned the count of donors
    plain: Interval
    truth: float
    unit: str

    @property
    def rows(self) -> dict[str, Interval]:
        rows = {
            "From the private reports": self.private,
            "With no privacy at all": self.plain,
            "The truth, as planted": Interval(self.truth, self.truth, self.truth),
        }
        return {label: interval for label, interval in rows.items() if interval}

    def figure(self, value: float) -> str:
        return f"{value:+z,.{decimals((self.private or self.plain).margin)}f}"

    def range(self, interval: Interval) -> str:
        return f"{self.figure(interval.low)} to {self.figure(interval.high)}" if interval.margin else ""

    def place(self, value: float) -> float:
        """From 0 to 1 on an axis that has every interval, and zero."""
        ends = [0.0, *(end for interval in self.rows.values() for end in (interval.low, interval.high))]
        return (value - min(ends)) / (max(ends) - min(ends))

    @property
    def verdict(self) -> list[str]:
        if (private := self.private) is None:
            return ["With so few donors the noise drowns the answer; try more with --donors."]
        found = f"{self.figure(private.value)} {self.unit}, give or take {self.figure(private.margin)[1:]}"
        finding = f"The study finds that coaching made a difference of {found}."
        if private.low <= 0 <= private.high:
            finding = "The study cannot tell coaching from chance, as its interval includes 0. It needs more donors."
        holds = "holds the truth, as 19" if private.low <= self.truth <= private.high else "misses the truth, as 1"
        return [finding, f"Its interval {holds} in 20 such intervals will."]
