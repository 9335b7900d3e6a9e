"""What `plan` returns, and its forms: printed, and as a page for an ethics board."""

from __future__ import annotations

import copy
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import polars as pl
from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.printing import Block, Document, Shown, Text, TextTable
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import MICRO, format_epsilon
from hushcount.core.quoting import listed, quoted
from hushcount.core.statement import ABOUT, sections, statement
from hushcount.study.estimate.ratio import Z
from hushcount.study.estimate.results import Estimand
from hushcount.study.estimate.text import TOO_FEW, decimals
from hushcount.study.locking import draft, written
from hushcount.study.plan.forecast import (
    MAX_DONORS,
    Design,
    Forecast,
    Margins,
    donors_for,
    margin_text,
    objection,
    planned,
)
from hushcount.study.plan.proposal import Proposal, propose
from hushcount.study.privacy.choose import HelperOptions
from hushcount.study.schema import Study
from hushcount.study.servers.store import reported_to

if TYPE_CHECKING:
    from hushcount.study.audit import Finding

SHUFFLE_DELTA = 1e-6
_ABOUT_IN_WORDS = ("its purpose", "whom to contact", "how long it keeps their reports")
_ANY_HELPER = HelperOptions(url="https://helper.example")


class MeasurePlan:
    """Its attributes, in this order, are the keys of the JSON."""

    def __init__(self, study: Study | Lock, estimand: Estimand, design: Design) -> None:
        lock, name, label, release, donors = (
            estimand.lock,
            estimand.name,
            estimand.label,
            estimand.release,
            design.donors,
        )
        forecast, other = Forecast(estimand, design), _other_way(study, lock, name, design)
        margins, mean_margin = forecast.margins(donors), design.mean_margins.get(label)
        self.measure, self.outcome, self.label, self.unit = name, estimand.outcome, label, estimand.unit
        self.quantity, self.mechanism, self.is_shared = estimand.quantity, release.mechanism.name, bool(release.shared)
        self.epsilon = _stated(release.mechanism.charge)  # of one report
        # A group is sent in the clear and a memoised response is reused, so a shuffler's crowd would not hide those.
        in_one_crowd = not (design.allocation or release.memoised or release.shared)
        self.shuffled_epsilon = shuffled_epsilon(self.epsilon, margins.reports) if in_one_crowd else None
        self.periods, self.most_reports = len(lock.turns[name].periods), lock.turns[name].most_reports  # by one donor
        self.has_mean, self.has_shares = estimand.has_mean, estimand.counts_bins
        self.assumed, self.margins = forecast.assumed, margins
        self.group_margins = forecast.margins(donors, in_one_group=True) if design.allocation else None
        self.difference_margin = forecast.answer_margin(donors) if forecast.compares_groups else None
        # A difference between groups, or with none, of the mean from a known value.
        self.effect = design.effects.get(label) if self.has_mean else None
        self.power = forecast.power(donors, self.effect) if self.effect else None
        needed = [0]
        if mean_margin and self.has_mean:
            needed.append(donors_for(lambda count: forecast.margins(count).mean, mean_margin))
        if label in design.share_margins and self.has_shares:
            needed.append(donors_for(lambda count: forecast.margins(count).share, design.share_margins[label]))
        if self.effect:
            wanted = forecast.after_clipping(self.effect) * Z / (Z + NormalDist().inv_cdf(design.power))
            needed.append(donors_for(forecast.answer_margin, wanted))
        self.donors_needed = max(needed) if 0 < max(needed) <= MAX_DONORS else None
        self.out_of_reach, self.objection = max(needed) > MAX_DONORS, objection(forecast, self.effect)
        self.band_margin = forecast.band_margin(donors) if estimand.bands else None
        band_aim = mean_margin or forecast.spread / 4
        self.band_donors = donors_for(forecast.band_margin, band_aim) if estimand.bands else None
        self.alarm_size, watched = forecast.alarm_size(donors), forecast.alarm_period
        self.alarm_from = None if watched is None else lock.calendar.start(name, watched).isoformat()
        self.is_share = estimand.is_share
        self.coefficient_margins = forecast.coefficient_margins(donors) if estimand.covariates else None
        self.other_way = other.answer_margin(donors) if other and self.has_mean else None

    def __repr__(self) -> str:
        return f"MeasurePlan({vars(self)})"


@dataclass(frozen=True, repr=False)
class Plan(Shown):
    donors: int
    with_data: float
    epsilon_spent: float  # the most, by one donor over the whole study
    epsilon_total: float
    measures: list[MeasurePlan]
    statement: list[str]
    epsilon_spent_before: float  # the most, under earlier locks of a study that is under way
    allocation: Sequence[float]
    wanted_power: float
    proposal: Proposal | None

    @property
    def objections(self) -> list[str]:
        return [measure.objection for measure in self.measures if measure.objection]

    def to_json(self) -> dict[str, object]:
        plain = json.loads(json.dumps(self, default=vars))
        return plain | ({"proposal": plain["proposal"] | {"toml": self.proposal.toml}} if self.proposal else {})

    def to_frame(self) -> pl.DataFrame:
        """A row for each outcome."""
        nested = ("assumed", "margins", "group_margins", "coefficient_margins")
        rows = [
            {k: v for k, v in vars(m).items() if k not in nested}
            | {"reports": m.margins.reports, "mean_margin": m.margins.mean, "share_margin": m.margins.share}
            for m in self.measures
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def summary(self) -> Document:
        return Document([_margins_table(self), *_paragraphs(self), *_proposed(self)] if self.measures else [])

    def in_full(self) -> Document:
        told = (Text("quote", paragraph) for paragraph in self.statement)
        return Document([*self.summary().blocks, *_shuffling(self), "What donors are told:", *told])


def plan(study: Study | Lock, design: Design, real: Lock | None = None) -> Plan:
    """No table is read. `real` is the lock that will ship, if that is made but not written."""
    real = real or written(study)
    lock = real or draft_of(study)
    design = design.checked(lock)
    measures = [MeasurePlan(study, estimand, design) for estimand in planned(lock).values()]
    spent, total = _stated(lock.spent_by(lock.end) if lock.end else 0), _stated(lock.epsilon_total_millionths)
    before = _stated(lock.spent.epsilon_millionths if lock.spent else 0)
    may_change = lock.randomisation or any(measure.traits.trained for measure in lock.measures.values())
    told = statement(lock, is_draft=not real and bool(may_change))
    proposal = propose(study, lock, design) if isinstance(study, Study) and lock.shared else None
    return Plan(
        design.donors, design.with_data, spent, total, measures, told, before, design.allocation, design.power, proposal
    )


def _other_way(study: Study | Lock, lock: Lock, name: str, design: Design) -> Forecast | None:
    """The measure with a helper if it has none, and without if it has, where that can be."""
    if not isinstance(study, Study):
        return None
    options = study.measures[name].with_helper(None if study.helper else _ANY_HELPER)
    try:
        measures = lock.measures | {name: options.lock(name, study.context(), draft=True)}
        other = lock.changed(helper=_ANY_HELPER.url, measures=measures)
        return Forecast(Estimand(other, name), design) if (name in other.shared) != (name in lock.shared) else None
    except (HushcountError, ValidationError):
        return None


def draft_of(study: Study | Lock, trained: bool = False) -> Lock:
    return draft(study, reported_to(study.store), trained) if isinstance(study, Study) else study


def shuffled_epsilon(epsilon: float, reports: int) -> float | None:
    """A conservative form of the bound of Feldman, McMillan and Talwar (2021), where it holds and gains anything."""
    odds, log_term = math.exp(epsilon), math.log(4 / SHUFFLE_DELTA)
    if odds > reports / (16 * log_term):
        return None
    bound = math.log1p((1 - 1 / odds) * 8 * (math.sqrt(odds * log_term / reports) + odds / reports))
    return _stated(math.ceil(bound * MICRO)) if bound < epsilon else None


def _stated(micro: int) -> float:
    return float(format_epsilon(micro))


def _margins_table(plan: Plan) -> TextTable:
    headings = ["Measure", "ε of a report", "Periods", "Reports a period", "Margin of the mean", "Margin of a share"]
    rows = []
    for at, measure in enumerate(plan.measures):
        epsilon = "shared" if at and plan.measures[at - 1].measure == measure.measure else f"{measure.epsilon:g}"
        needed = f"{measure.donors_needed:,}" if measure.donors_needed else "out of reach" * measure.out_of_reach
        power = "" if measure.power is None else f"{math.floor(100 * measure.power)}%"
        figures = [*_cells(measure, measure.margins), power, needed]
        rows.append(
            [
                measure.label + f" ({measure.unit})" * bool(measure.unit),
                epsilon,
                f"{measure.periods:,}",
                *figures,
            ]
        )
        if measure.group_margins:
            which = "one group" if len(set(plan.allocation)) == 1 else "the smallest group"
            rows.append([f"  in {which}", "", "", *_cells(measure, measure.group_margins), "", ""])
        if measure.has_mean and len(plan.allocation) > 1:
            rows.append(["  between groups", "", "", "", margin_text(measure.difference_margin), "", "", ""])
        for term, margin in (measure.coefficient_margins or {}).items():
            rows.append(
                [
                    f"  for {'men less women' if term == 'sex' else f'one more of {term}'}",
                    "",
                    "",
                    "",
                    margin_text(margin),
                    "",
                    "",
                    "",
                ]
            )
        if measure.band_donors:
            enough = "out of reach" if measure.band_donors > MAX_DONORS else f"{measure.band_donors:,}"
            rows.append(["  in one band", "", "", "", margin_text(measure.band_margin), "", "", enough])
    columns = [column for column in zip([*headings, "Power", "Donors needed"], *rows, strict=True) if any(column[1:])]
    shown, *rows = map(list, zip(*columns, strict=True)) if columns else [headings]
    return TextTable(shown, rows, f"95% margins with {plan.donors:,} donors")


def _cells(measure: MeasurePlan, margins: Margins) -> list[str]:
    mean = margin_text(margins.mean)
    share = f"±{margins.share:.{decimals(100 * margins.share)}%}" if margins.share is not None else TOO_FEW
    return [f"{margins.reports:,}", mean if measure.has_mean else "", share if measure.has_shares else ""]


def _paragraphs(plan: Plan) -> Iterator[str]:
    measures, compares = plan.measures, len(plan.allocation) > 1
    yield from plan.objections
    if effects := " or ".join(f"{m.effect:,g} in {m.label}" for m in measures if m.effect):
        what = "a difference between two groups" if compares else "the mean's distance from a known value"
        yield (
            f"The power is the chance of finding {effects}, as {what} in one period, at the 5% level. The donors "
            f"needed are for a power of {plan.wanted_power:.0%}."
        )

    if sizes := ", or ".join(_outbreak(m, m.alarm_size) for m in measures if m.alarm_size):
        where = "one group and period" if plan.allocation else "one period"
        yield f"An outbreak in {where} raises an alarm four times in five if it brings {sizes}."
    if blind := " or ".join(m.label for m in measures if m.is_share and m.alarm_from and not m.alarm_size):
        yield f"With so few donors no outbreak can be counted on to raise an alarm in {blind}."

    asides = []
    for shared, way in (False, "With a helper, a second server that shares the noise"), (True, "Without the helper"):
        own = [m for m in measures if m.other_way and m.is_shared == shared]
        if margins := ", ".join(f"{margin_text(m.other_way)} for {m.label}" for m in own):
            asides.append(f"{way}, the margin{' between groups' * compares} at the same ε would be {margins}.")
    if any(m.band_donors for m in measures):
        asides.append("The donors needed for a band are for --margin, or else for a quarter of the SD between people.")
    if asides:
        yield " ".join(asides)

    assumed = [f"{plan.with_data:.0%} of donors have readings in a period (--with-data)"]
    for m in measures:
        if m.assumed:
            assumed.append(f"{m.label} has mean {m.assumed.mean:,.6g} and SD {m.assumed.spread:,.4g} (--expect)")
    if any(m.coefficient_margins for m in measures):
        assumed.append("the covariates are unrelated, and have the SDs that the study file gives")
    if len(set(plan.allocation)) > 1:
        assumed.append(f"the groups hold {', '.join(f'{share:.0%}' for share in plan.allocation)} of donors")
    elif plan.allocation:
        assumed.append("the groups are of equal size (--allocation)")
    yield f"These margins are modelled. They assume that {'; '.join(assumed)}."

    text = f"Each donor spends at most ε = {plan.epsilon_spent:g} of {plan.epsilon_total:g} over the whole study."
    if plan.epsilon_spent_before:
        text += f" The study is under way, and up to {plan.epsilon_spent_before:g} of that is spent already."
    if any(m.margins.reports < plan.donors for m in measures):
        text += " The budget cannot pay for every period, so each donor reports in only some of them."
        if any(m.is_shared for m in measures):
            text += " With a helper that saves no noise: lower each epsilon instead, until everyone reports."
    yield text


def _proposed(plan: Plan) -> Iterator[Block]:
    if (proposal := plan.proposal) is None:
        return
    margins = listed(f"{margin_text(margin)} for {label}" for label, margin in proposal.margins.items())
    power = "" if proposal.power is None else f", and a power of {math.floor(100 * proposal.power)}%"
    if proposal.is_kept:
        yield "The study file has the ranges, the slopes and the split of ε that we would propose."
    else:
        yield f"For these donors we propose the keys below, in place of the study file's. They give {margins}{power}."
        yield Text("code", proposal.toml)
    if proposal.unknown:
        yield f"For a range of {listed(proposal.unknown)}, give its mean and SD with --expect."


def _outbreak(measure: MeasurePlan, size: float) -> str:
    shift, more = f"a shift of {size:,.{decimals(size)}f}", f"{100 * size:.3g} more donors in 100 with a flag"
    return f"{more if measure.is_share else shift} in {measure.label}, from {measure.alarm_from} on"


def _shuffling(plan: Plan) -> list[str]:
    shuffled = (m for m in plan.measures if m.shuffled_epsilon)
    bounds = ", ".join(f"ε = {m.shuffled_epsilon:g} for {m.label} (local ε = {m.epsilon:g})" for m in shuffled)
    text = (
        "If an independent relay removed the pseudonyms and shuffled each period's reports, which hushcount does not "
        f"do, one report would also have {bounds}, with δ = {SHUFFLE_DELTA:g}."
    )
    return [text] if bounds else []


def as_html(plan: Plan, lock: Lock, findings: Sequence[Finding], is_written: bool) -> str:
    """For an ethics board. `findings` are an audit's, of the lock that ships, even if it is not yet in a file."""
    blocks: list[Block] = [
        "This page is worked out from the study's lock, the settings that participants' devices run. Participants see "
        "an id before they agree, and any other id means other terms than these.",
        Text("strong", f"Its id is {lock.id[:16]}."),
    ]
    if not is_written:
        unsaved = "It is the one that the study's files give today, so check its id again before anyone is invited."
        blocks.append(Text("warning", f"The study has not yet saved this lock. {unsaved}"))
    if missing := [words for key, words in zip(ABOUT, _ABOUT_IN_WORDS, strict=True) if not getattr(lock, key)]:
        blocks.append(Text("warning", f"The study does not tell participants {listed(missing, 'or')}."))
    epsilon = " The measure of privacy is ε (epsilon), and lower is more private." * bool(lock.releases)
    blocks.append(Text("h2", "What participants are told"))
    blocks.append(f"This is their statement, word for word, with headings added.{epsilon}")
    for heading, paragraphs in sections(lock).items():
        blocks += [Text("h3", heading), *(Text("quote", paragraph) for paragraph in paragraphs)]
    if lock.instructions:
        blocks.append(Text("h3", "What each group is told"))
        blocks += [Text("quote", f"{quoted(group)}: {quoted(text)}") for group, text in lock.instructions.items()]
    if lock.releases:
        blocks += [*_precision(plan), *_audit(lock, findings)]
    return Document(blocks, f"Privacy and precision of the study {quoted(lock.name)}").html()


def _precision(plan: Plan) -> Iterator[Block]:
    plan = copy.deepcopy(plan)
    for each in plan.measures:  # The study's own words go in quotation marks, as in the statement.
        # The remedies that follow the first sentence are the study lead's business.
        each.objection = each.objection and re.split(r"(?<=\.) (?=One report|As it stands|It needs)", each.objection)[
            0
        ].replace(repr(each.label), quoted(each.label))
        each.label = quoted(each.label)
    yield Text("h2", "The precision expected")
    yield "An estimate lies within its margin of the truth 19 times in 20."
    yield _margins_table(plan)
    for paragraph in _paragraphs(plan):
        text = re.sub(r" \(--[a-z-]+\)", "", paragraph)  # These readers have no command line.
        yield Text("warning", text) if paragraph in plan.objections else text


def _audit(lock: Lock, findings: Sequence[Finding]) -> list[Block]:
    failed = [each for each in findings if not each.holds]
    text = (
        f"{len(findings) - len(failed)} of {len(findings)} checks hold. They ran this lock's compiled code on a "
        "computer, "
        "measured its noise, and tried to make it pass its budget or count a report twice. They are hushcount's own "
        "checks and no outside review, and nothing has run on a physical board."
    )
    blocks: list[Block] = [Text("h2", "The audit"), Text("warning", text) if failed else text]
    for each in failed:
        subject = quoted(each.subject) if each.subject in lock.measures else each.subject
        blocks += [Text("term", f"{subject}: {each.promise}"), f"FAILS: {each.evidence}"]
    return blocks
