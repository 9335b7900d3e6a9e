"""The privacy statement, in plain language, worked out from a lock's integers alone."""

from __future__ import annotations

import datetime as dt
import math

from hushcount.lock.format import Lock, LockedMeasure
from hushcount.privacy.mechanisms import MICRO, format_epsilon

_MECHANISMS = {
    "square_wave": "square wave",
    "grr": "generalised randomised response",
    "unary": "one-time RAPPOR",
    "rappor": "RAPPOR",
}
_ACTIVITY = {"none": "at rest", "low": "in light activity", "medium": "in brisk activity", "high": "in hard activity"}


def statement(lock: Lock) -> list[str]:
    """One paragraph for each point."""
    never_sent = "Your readings, your key, your sex and your age are never sent."
    if {"sex", "age"} & {column.lower() for name in lock.releases for column in lock.measures[name].columns}:
        never_sent = "Your readings and your key are never sent."
    if lock.indexes:
        never_sent = (
            "Your key, your sex and your age are never sent. Much of your readings can be worked out from what is."
        )
    paragraphs = [f'Study "{lock.name}"{_dates(lock)}.', never_sent]
    paragraphs += [_describe(lock, name) for name in lock.measures]
    paragraphs += [_describe_index(lock, name) for name in lock.indexes]
    if not lock.sends_anything:
        return [*paragraphs, "No report leaves your device."]
    if lock.releases:
        paragraphs.append(_describe_budget(lock))

    groups = f", the group that you choose ({', '.join(lock.groups)})" if lock.groups else ""
    independent = (
        'None of these depends on your readings: a period without any is reported too, as "no data", with the same '
        "noise."
    )
    if lock.indexes:
        independent = "The index itself depends on your readings, and shows when you had none."
    return [
        *paragraphs,
        f"With each report the study gets a pseudonym, which links your reports, the period{groups} and nothing else. "
        f"The network sees your address and when you connect. {independent}",
        "You can leave at any time, which erases the key and the readings. Reports that were sent stay sent.",
    ]


def _describe_budget(lock: Lock) -> str:
    total = lock.epsilon_total_millionths
    return (
        f"One enrolment in this version spends at most ε = {format_epsilon(lock.schedule.most_spent)}. Your "
        f"device refuses to go past ε = {format_epsilon(total)} in all, whatever the study later changes, unless you "
        f"agree to more. At that limit, {_meaning(total)}."
        + (" That holds for the noisy reports alone, and not once the index is seen with them." if lock.indexes else "")
    )


def _describe_index(lock: Lock, name: str) -> str:
    return (
        f'"{name}" also sends an index of one of your days every {lock.indexes[name]} days, without noise. The index '
        "has no privacy guarantee, and is outside any ε stated here. It can give away much of that day's curve of "
        f"{' and '.join(lock.measures[name].columns)}, and whether the day was unusual, and can help to recognise you."
    )


def _dates(lock: Lock) -> str:
    if lock.start is None or lock.days is None:
        return ""
    return f", from {lock.start} to {lock.start + dt.timedelta(days=lock.days - 1)}"


def _meaning(micro: int) -> str:
    if micro > 20 * MICRO:
        return "the noise promises next to nothing"
    factor = math.ceil(math.exp(micro / MICRO) * 10) / 10
    return f"your reports together can shift anyone's odds about your readings by a factor of at most {factor:,.1f}"


def _subject(measure: LockedMeasure) -> str:
    column = " and ".join(measure.columns)
    if measure.kind == "rank":
        return f"the rank of your week of {column} among peers"
    if measure.kind == "anomaly":
        return f"whether a day of your {column} was unusual"
    if measure.resting:
        rate = f"your mean {measure.columns[0]} {_ACTIVITY[measure.resting.activity]}"
        return f"the change in {rate} from your own baseline" if measure.resting.baseline_days else rate
    if measure.release and measure.release.memoised:
        return f"your {column} as given at enrolment"
    return f"your last {column}" if measure.kind == "counts" else f"your mean {column}"


def _describe(lock: Lock, name: str) -> str:
    measure = lock.measures[name]
    subject = f'"{name}" is {_subject(measure)}.'
    release = measure.release
    if release is None:
        return subject if name in lock.indexes else f"{subject} It is shown only to you."
    turns = lock.turns[name]
    report = f"one noisy report of {release.mechanism.report_size} bytes ({_MECHANISMS[release.mechanism.name]})"
    cost = f"ε = {format_epsilon(release.mechanism.charge)}"
    if turns.periods == 1:
        sends = "sends" if turns.share == 1 else "may be drawn at random to send"
        return f"{subject} After {release.every_days} days your device {sends} {report}, which costs {cost}."
    how = "for all of them together, and as much again after each new enrolment" if release.memoised else "each"
    which = "each" if turns.share == 1 else f"each of at most {turns.most_reports}, drawn at random,"
    return (
        f"{subject} Of the study's {turns.periods} periods of {release.every_days} days, {which} gets {report}. "
        f"These cost {cost} {how}."
    )
