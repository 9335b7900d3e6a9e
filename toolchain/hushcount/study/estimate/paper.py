"""A trial's results in the order of a paper: its outcomes, its flow, what is missing, and its methods."""

from collections.abc import Iterator, Mapping

from hushcount.base.printing import Block, Chart, Diagram, Text, TextTable
from hushcount.base.release import VERSION
from hushcount.core.columns import MILLI
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.quoting import listed
from hushcount.study.estimate.analysis import Analysis
from hushcount.study.estimate.answers import about_outcome
from hushcount.study.estimate.missing import Sensitivity, sensitivities
from hushcount.study.estimate.ratio import Z
from hushcount.study.estimate.results import Estimand, Estimate
from hushcount.study.estimate.text import TOO_FEW, comparisons_table, figure_cells, figure_format, with_unit
from hushcount.study.flow import Flow

_MAX_ARMS_DRAWN = 6


def blocks(results: Analysis, plots: Mapping[str, list[Chart]]) -> Iterator[Block]:
    """It takes the primary outcome's first plot out of `plots`."""
    primary, *others = results.estimands
    yield from (Text("h2", f"Primary outcome: {with_unit(results.estimands[primary])}"), *_outcome(results, primary))
    yield Text(
        "note",
        "Each estimand is among those with data, in the arms that they were given, whatever they then did. Clipping "
        "pulls a difference a little towards 0.",
    )
    if plots[primary]:
        yield plots[primary].pop(0)
    if others:
        yield Text("h2", "Secondary outcomes")
        yield Text("note", "Their p-values and intervals do not allow for there being several outcomes.")
    for label in (label for label in others if label in results.whole):
        yield from (Text("h3", f"{label}: {with_unit(results.estimands[label])}"), *_outcome(results, label))
    if results.flow:
        yield from (Text("h2", "The flow of participants"), *_consort(results))
    if found := sensitivities(results):
        yield from (Text("h2", "Those who are missing"), *_missing(results, found))
    yield from (Text("h2", "Methods"), _methods(results))


def _outcome(results: Analysis, label: str) -> Iterator[Block]:
    estimand = results.estimands[label]
    yield from (Text("item", sentence[0].upper() + sentence[1:]) for sentence in about_outcome(results, label))
    if label not in results.whole:
        return
    yield comparisons_table("", [each for each in results.contrasts if each.label == label])
    rows = [
        [
            str(arm.group),
            f"{arm.reports:,}",
            _with_data(arm),
            *figure_cells(estimand.possible(arm.mean_within(Z)), estimand.is_share),
        ]
        for arm in results.whole[label]
    ]
    yield TextTable(
        ["Arm", "Reports", "With data", f"Mean{f' ({estimand.unit})' * bool(estimand.unit)}", "95% interval"], rows
    )
    yield Text("note", f"The estimand: {estimand_in_words(estimand)}")


def _with_data(arm: Estimate) -> str:
    return f"about {arm.reports * arm.with_data.value:,.0f}" if arm.with_data else TOO_FEW


def estimand_in_words(estimand: Estimand) -> str:
    release, periods, (low, high) = estimand.release, estimand.lock.periods(estimand.name), estimand.ends
    days = (
        estimand.when(periods[0], periods[-1])
        if estimand.lock.enrol_days or periods[-1]
        else f"the period from {estimand.when(0)}"
    )
    value = (
        f"each person's daily mean of {estimand.outcome}"
        if estimand.summed
        else f"each person's {estimand.quantity.removeprefix('change in ')}"
    )
    value += f" over {days}" + f", taken in periods of {release.every_days} days" * (len(periods) > 1)
    term = estimand.summed.named_outcomes[estimand.outcome] if estimand.summed else None
    if estimand.is_change:
        slope, usual = (term.slope / MILLI, term.usual / MILLI) if term else (1, 0)
        value += (
            f", less {f'{slope:g} times ' * (slope != 1)}their own mean over their first {release.baseline_days} days"
        )
        value += f" and less {usual * (1 - slope):,.10g}" * bool(usual * (1 - slope))
    text = f"the difference between arms in the mean of {value}, clipped to {low:,.10g} to {high:,.10g}."
    if release.update_days:
        text += " Whoever dropped out counts up to their last update."
    if estimand.covariates:
        text += (
            f" It is adjusted for {listed(estimand.covariates)}, by a regression that gives unusual people less weight."
        )
    return text


def _consort(results: Analysis) -> Iterator[Block]:
    primary = next(iter(results.estimands))
    arms = [each for each in results.flow if each.group in results.lock.groups]
    invited, consented = (sum(getattr(each, key) for each in results.flow) for key in ("invited", "consented"))
    analysed = {arm.group: _with_data(arm) for arm in results.whole.get(primary, ())}

    def boxes(arm: Flow) -> list[list[str]]:
        given = arm.consented - arm.randomised
        allocated = [f"{arm.group}: {arm.consented:,}", *[f"{given:,} not by lot"] * bool(given and arm.randomised)]
        followed = [
            f"Final report: {arm.finished:,}",
            f"Earlier report only: {arm.reported - arm.finished:,}",
            f"No report that counts: {arm.consented - arm.reported:,}",
            f"(withdrew {arm.withdrew:,}, late {arm.late:,}, rejected {arm.dropped:,})",
        ]
        return [
            allocated,
            followed,
            [f"With data for {results.estimands[primary].outcome}: {analysed.get(arm.group, TOO_FEW)}"],
        ]

    drawn = sum(arm.randomised for arm in arms)
    top = [
        [f"Invited: {invited:,}", f"Did not consent: {invited - consented:,}"],
        [f"Consented: {consented:,}", *[f"Randomised: {drawn:,}"] * bool(drawn)],
    ]
    columns = [[boxes(arm) for arm in arms[at : at + _MAX_ARMS_DRAWN]] for at in range(0, len(arms), _MAX_ARMS_DRAWN)]
    yield Diagram([*([box] for box in top), *(row for some in columns for row in zip(*some, strict=True))])
    yield Text(
        "note",
        "A CONSORT diagram. The counts are exact, but for those with data, which the noise hides like any reading. "
        "Whoever withdrew, was late or had a report rejected is also in one of the three lines above.",
    )


def _missing(results: Analysis, found: list[Sensitivity]) -> Iterator[Block]:
    yield (
        "The results take the missing to be like the others in their arm. A tipping point is how far those of one arm "
        "would have to lie from them, on average, for the 95% interval to reach 0. The last column is the interval if "
        "the missing could be anywhere in the range. Whoever counts with an update is not among the missing."
    )
    estimands, rows = {(each.name, each.outcome): each for each in results.estimands.values()}, []
    for each in found:
        estimand = estimands[each.measure, each.outcome]
        low, high = estimand.ends
        form = "+" + figure_format(each.bounds, estimand.is_share)
        points = [
            f"{point:{form}} {estimand.unit}" if point and abs(point) <= high - low else "out of range"
            for point in each.tipping_points
        ]
        shares, bounds = (
            " and ".join(f"{share:.0%}" for share in each.missing),
            figure_cells(each.bounds, estimand.is_share, True)[1],
        )
        rows.append([f"{estimand.outcome}, {each.group}", shares, *points, bounds])
    first = results.lock.groups[0]
    yield TextTable(
        ["Outcome and arm", f"Missing in it and in {first}", "Tipping point in it", f"In {first}", "At the extremes"],
        rows,
    )


def _methods(results: Analysis) -> str:
    lock, drawn = results.lock, sum(each.randomised for each in results.flow)
    sentences = [f"Data were collected and analysed with hushcount {VERSION}, under the lock {lock.id}."]
    if lock.enrol_days:
        sentences.append(
            f"Participants could join during {lock.enrol_days} days from {lock.start}, and each was followed for "
            f"{lock.days} days from the day of consent, day 0."
        )
    else:
        sentences.append(f"The study covered {lock.days} days from {lock.start}.")
    if lock.randomisation and (drawn or not results.flow):
        sentences.append(
            f"After consent, a server allocated participants equally to {len(lock.groups)} arms, in permuted blocks of "
            f"{len(lock.groups)} and {2 * len(lock.groups)}, from a secret seed with SHA-256 {lock.randomisation}."
            + f" They learnt their arm after a baseline of {lock.baseline_days} days."
            * bool(lock.baseline_days)
        )
    else:
        sentences.append("hushcount did not allocate the arms.")
    costs = listed(f"{format_epsilon(release.mechanism.charge)} for {name}" for name, release in lock.releases.items())
    how = ["Reports were split between two servers with Prio3, and each server added noise to the sums."] * bool(
        lock.shared
    )
    how += ["Devices added noise to their own reports."] * (len(lock.shared) < len(lock.releases))
    sentences += [
        "Each participant's own device or computer worked out their outcomes, and the study saw no reading.",
        *how,
        f"Each participant had differential privacy with ε = {format_epsilon(lock.schedule.most_spent)} in all and δ "
        f"= 0, at an ε for one report of {costs}.",
        "Intervals and two-sided p-values are by the normal approximation, and cover both sampling and noise. "
        "Simultaneous intervals are Šidák's, over the comparisons with the first arm, and for any other contrast "
        "over them all.",
    ]
    return " ".join(sentences)
