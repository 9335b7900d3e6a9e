"""What `plan` returns, and its forms: printed, and as a page for an ethics board."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TYPE_CHECKING

import polars as pl
from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.printing import Block, Document, Shown, Text, TextTable
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import MICRO, format_epsilon
from hushcount.core.privacy.options import HelperOptions
from hushcount.core.quoting import quoted
from hushcount.core.statement import ABOUT, sections, statement
from hushcount.study.estimate.ratio import Z
from hushcount.study.estimate.text import TOO_FEW, decimals
from hushcount.study.locking import draft, written
from hushcount.study.plan.forecast import MAX_DONORS, Design, Forecast, Margins, donors_for, margin_text, objection
from hushcount.study.schema import Study
from hushcount.study.servers.store import reported_to
from hushcount.study.typical import Typical

if TYPE_CHECKING:
    from hushcount.study.audit import Finding

SHUFFLE_DELTA = 1e-6
_ANY_HELPER = HelperOptions(url="https://helper.example")


@dataclass(frozen=True)
class MeasurePlan:
    measure: str
    quantity: str
    mechanism: str
    epsilon: float  # of one report
    shuffled_epsilon: float | None  # of one report, were there a shuffler
    periods: int
    most_reports: int  # by one donor
    has_mean: bool
    has_shares: bool
    assumed: Typical | None
    margins: Margins
    group_margins: Margins | None  # of the smallest group
    difference_margin: float | None  # between the smallest of the others and the first
    effect: float | None  # that was asked for: a difference between groups, or with none of the mean from a known value
    power: float | None
    donors_needed: int | None  # for the margin, or the effect and power, asked for
    out_of_reach: bool  # no number of donors on earth would give that margin
    objection: str | None  # why it cannot answer, and what would
    band_margin: float | None  # of the mean in one hidden band
    band_donors: int | None  # for that to be the margin asked for, or else a quarter of the SD between people
    alarm_size: float | None  # the shift in one group and period that would most likely raise an alarm
    alarm_from: str | None  # the date from which that holds, if the measure is watched at all
    is_share: bool  # Its mean is the share of donors with a flag.
    other_way: float | None  # the margin of the answer with a helper if it has none, and without if it has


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

    @property
    def objections(self) -> list[str]:
        return [measure.objection for measure in self.measures if measure.objection]

    def to_frame(self) -> pl.DataFrame:
        """A row for each measure."""
        nested = ("assumed", "margins", "group_margins")
        rows = [
            {k: v for k, v in vars(m).items() if k not in nested}
            | {"reports": m.margins.reports, "mean_margin": m.margins.mean, "share_margin": m.margins.share}
            for m in self.measures
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def summary(self) -> Document:
        return Document([_margins_table(self), *_paragraphs(self)] if self.measures else [])

    def in_full(self) -> Document:
        told = (Text("quote", paragraph) for paragraph in self.statement)
        return Document([*self.summary().blocks, *_shuffling(self), "What donors are told:", *told])


def plan(study: Study | Lock, design: Design, real: Lock | None = None) -> Plan:
    """No table is read. `real` is the lock that will ship, if that is made but not written."""
    real = real or written(study)
    lock = real or draft_of(study)
    design = design.checked(lock)
    measures = [_plan_measure(study, Forecast(lock, name, design)) for name in lock.releases]
    spent, total = _stated(lock.spent_by(lock.end) if lock.end else 0), _stated(lock.epsilon_total_millionths)
    before = _stated(lock.spent.epsilon_millionths if lock.spent else 0)
    told = statement(lock, is_draft=not real and any(measure.traits.trained for measure in lock.measures.values()))
    return Plan(design.donors, design.with_data, spent, total, measures, told, before, design.allocation, design.power)


def _other_way(study: Study | Lock, lock: Lock, name: str, design: Design) -> Forecast | None:
    """The measure with a helper if it has none, and without if it has, where that can be."""
    if not isinstance(study, Study):
        return None
    options = study.measures[name].with_helper(None if study.helper else _ANY_HELPER)
    try:
        measures = lock.measures | {name: options.lock(name, study.context(), draft=True)}
        other = lock.changed(helper=_ANY_HELPER.url, measures=measures)
        return Forecast(other, name, design) if (name in other.shared) != (name in lock.shared) else None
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


def _plan_measure(study: Study | Lock, forecast: Forecast) -> MeasurePlan:
    estimand, design = forecast.estimand, forecast.design
    lock, name, donors, allocation = estimand.lock, estimand.name, design.donors, design.allocation
    mechanism, turns, other = estimand.release.mechanism, lock.turns[name], _other_way(study, lock, name, design)
    mean_margin, share_margin = design.mean_margins.get(name), design.share_margins.get(name)
    effect = design.effects.get(name) if estimand.has_mean else None
    needed = []
    if mean_margin and estimand.has_mean:
        needed.append(donors_for(lambda count: forecast.margins(count).mean, mean_margin))
    if share_margin and estimand.counts_bins:
        needed.append(donors_for(lambda count: forecast.margins(count).share, share_margin))
    if effect:
        wanted = forecast.after_clipping(effect) * Z / (Z + NormalDist().inv_cdf(design.power))
        needed.append(donors_for(forecast.answer_margin, wanted))
    out_of_reach = any(count > MAX_DONORS for count in needed)
    margins, epsilon = forecast.margins(donors), _stated(mechanism.charge)
    # A group is sent in the clear and a memoised response is reused, so the crowd would not hide those.
    in_one_crowd = not (allocation or estimand.release.memoised or estimand.release.shared)
    watched = forecast.alarm_period
    return MeasurePlan(
        measure=name,
        quantity=estimand.quantity,
        mechanism=mechanism.name,
        epsilon=epsilon,
        shuffled_epsilon=shuffled_epsilon(epsilon, margins.reports) if in_one_crowd else None,
        periods=len(turns.periods),
        most_reports=turns.most_reports,
        has_mean=estimand.has_mean,
        has_shares=estimand.counts_bins,
        assumed=forecast.assumed,
        margins=margins,
        group_margins=forecast.group_margins(donors) if allocation else None,
        difference_margin=forecast.answer_margin(donors) if forecast.compares_groups else None,
        effect=effect,
        power=forecast.power(donors, effect) if effect else None,
        donors_needed=None if out_of_reach else max(needed, default=None),
        out_of_reach=out_of_reach,
        objection=objection(forecast, effect),
        band_margin=forecast.band_margin(donors) if estimand.bands else None,
        band_donors=donors_for(forecast.band_margin, mean_margin or forecast.spread / 4) if estimand.bands else None,
        alarm_size=forecast.alarm_size(donors),
        alarm_from=None if watched is None else lock.calendar.start(name, watched).isoformat(),
        is_share=estimand.is_share,
        other_way=other.answer_margin(donors) if other and estimand.has_mean else None,
    )


def _margins_table(plan: Plan) -> TextTable:
    headings = ["Measure", "ε of a report", "Periods", "Reports a period", "Margin of the mean", "Margin of a share"]
    rows = []
    for measure in plan.measures:
        needed = f"{measure.donors_needed:,}" if measure.donors_needed else "out of reach" * measure.out_of_reach
        power = "" if measure.power is None else f"{math.floor(100 * measure.power)}%"
        figures = [*_cells(measure, measure.margins), power, needed]
        rows.append([measure.measure, f"{measure.epsilon:g}", f"{measure.periods:,}", *figures])
        if measure.group_margins:
            which = "one group" if len(set(plan.allocation)) == 1 else "the smallest group"
            rows.append([f"  in {which}", "", "", *_cells(measure, measure.group_margins), "", ""])
        if measure.has_mean and len(plan.allocation) > 1:
            rows.append(["  between groups", "", "", "", margin_text(measure.difference_margin), "", "", ""])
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


def _paragraphs(plan: Plan) -> list[str]:
    return [*plan.objections, *_effects(plan), *_outbreaks(plan), *_servers(plan), _assumptions(plan), _spending(plan)]


def _effects(plan: Plan) -> list[str]:
    what = "a difference between two groups" if len(plan.allocation) > 1 else "the mean's distance from a known value"
    sizes = [f"{measure.effect:,g} in {measure.measure}" for measure in plan.measures if measure.effect]
    text = (
        f"The power is the chance of finding {' or '.join(sizes)}, as {what} in one period, at the 5% level. The "
        f"donors needed are for a power of {plan.wanted_power:.0%}."
    )
    return [text] if sizes else []


def _outbreaks(plan: Plan) -> list[str]:
    sizes = [
        f"{100 * size:.3g} more donors in 100 with a flag in {m.measure}, from {m.alarm_from} on"
        if m.is_share
        else f"a shift of {size:,.{decimals(size)}f} in {m.measure}, from {m.alarm_from} on"
        for m in plan.measures
        if (size := m.alarm_size)
    ]
    where = "one group and period" if plan.allocation else "one period"
    seen = f"An outbreak in {where} raises an alarm four times in five if it brings {', or '.join(sizes)}."
    blind = [m.measure for m in plan.measures if m.is_share and m.alarm_from and not m.alarm_size]
    unseen = f"With so few donors no outbreak can be counted on to raise an alarm in {' or '.join(blind)}."
    return [seen] * bool(sizes) + [unseen] * bool(blind)


def _servers(plan: Plan) -> list[str]:
    sentences = []
    for shared, way in (False, "With a helper, a second server that shares the noise"), (True, "Without the helper"):
        own = [m for m in plan.measures if m.other_way and (m.mechanism == "two_servers") == shared]
        if margins := ", ".join(f"{margin_text(measure.other_way)} for {measure.measure}" for measure in own):
            between = " between groups" * (len(plan.allocation) > 1)
            sentences.append(f"{way}, the margin{between} at the same ε would be {margins}.")
    if any(measure.band_donors for measure in plan.measures):
        sentences.append(
            "The donors needed for a band are for --margin, or else for a quarter of the SD between people."
        )
    return [" ".join(sentences)] if sentences else []


def _assumptions(plan: Plan) -> str:
    parts = [f"{plan.with_data:.0%} of donors have readings in a period (--with-data)"]
    parts += [
        f"{measure.measure} has mean {measure.assumed.mean:,.6g} and SD {measure.assumed.spread:,.4g} (--expect)"
        for measure in plan.measures
        if measure.assumed
    ]
    if len(set(plan.allocation)) > 1:
        parts.append(f"the groups hold {', '.join(f'{share:.0%}' for share in plan.allocation)} of donors")
    elif plan.allocation:
        parts.append("the groups are of equal size (--allocation)")
    return f"These margins are modelled. They assume that {'; '.join(parts)}."


def _spending(plan: Plan) -> str:
    text = f"Each donor spends at most ε = {plan.epsilon_spent:g} of {plan.epsilon_total:g} over the whole study."
    if plan.epsilon_spent_before:
        text += f" The study is under way, and up to {plan.epsilon_spent_before:g} of that is spent already."
    if any(measure.margins.reports < plan.donors for measure in plan.measures):
        text += " The budget cannot pay for every period, so each donor reports in only some of them."
        if any(measure.mechanism == "two_servers" for measure in plan.measures):
            text += " With a helper that saves no noise: lower each epsilon instead, until everyone reports."
    return text


def _shuffling(plan: Plan) -> list[str]:
    bounds = ", ".join(
        f"ε = {measure.shuffled_epsilon:g} for {measure.measure} (local ε = {measure.epsilon:g})"
        for measure in plan.measures
        if measure.shuffled_epsilon
    )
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
    if missing := [f"no `{key}`" for key in ABOUT if not getattr(lock, key)]:
        blocks.append(Text("warning", f"The study file has {', '.join(missing)}."))
    epsilon = " The measure of privacy is ε (epsilon), and lower is more private." * bool(lock.releases)
    blocks.append(Text("h2", "What participants are told"))
    blocks.append(f"This is their statement, word for word, with headings added.{epsilon}")
    for heading, paragraphs in sections(lock).items():
        blocks += [Text("h3", heading), *(Text("quote", paragraph) for paragraph in paragraphs)]
    if lock.releases:
        blocks += [*_precision(replace(plan, measures=list(map(_quoted, plan.measures)))), *_audit(lock, findings)]
    return Document(blocks, f"Privacy and precision of the study {quoted(lock.name)}").html()


def _quoted(plan: MeasurePlan) -> MeasurePlan:
    name = quoted(plan.measure)
    return replace(plan, measure=name, objection=plan.objection and plan.objection.replace(repr(plan.measure), name))


def _precision(plan: Plan) -> Iterator[Block]:
    yield Text("h2", "The precision expected")
    yield "An estimate lies within its margin of the truth 19 times in 20. A mean's margin is in its measure's unit."
    yield _margins_table(plan)
    for paragraph in _paragraphs(plan):
        text = re.sub(r" \(--[a-z-]+\)", "", paragraph)  # These readers have no command line.
        yield Text("warning", text) if paragraph in plan.objections else text


def _audit(lock: Lock, findings: Sequence[Finding]) -> list[Block]:
    checks: list[Block] = []
    for each in findings:
        subject = quoted(each.subject) if each.subject in lock.measures else each.subject
        checks += [Text("term", f"{subject}: {each.promise}"), f"{'Holds' if each.holds else 'FAILS'}: {each.evidence}"]
    failed = sum(not each.holds for each in findings)
    text = (
        f"{len(findings) - failed} of {len(findings)} checks hold. They ran this lock's compiled code on a computer. "
        "They are hushcount's own checks and no outside review, and nothing has run on a physical board."
    )
    verdict = Text("warning", text) if failed else text
    return [Text("h2", "The audit"), verdict, Document(checks, "The checks", is_open=failed > 0)]
