"""The unit that a heading states, such as `Weight (lb)` or `sleep_hours`."""

from __future__ import annotations

import re
import unicodedata

POUND = 0.45359237
# For a unit of ours, the others that files use: each one's size, and its spellings.
_OTHERS = {
    "kg": {
        1.0: "kg kgs kilo kilos kilogram kilograms кг 公斤 千克",
        0.001: "g gram grams",
        POUND: "lb lbs pound pounds 磅",
        14 * POUND: "st stone stones",
    },
    "min": {
        1.0: "min mins minute minutes",
        60.0: "h hr hrs hour hours",
        1 / 60: "s sec secs second seconds",
        1 / 60_000: "ms millis milliseconds",
    },
}
SIZES = {
    ours: {word: size for size, words in sizes.items() for word in words.split()} for ours, sizes in _OTHERS.items()
}
KILOGRAMS = SIZES["kg"]


class UnreadableUnit(ValueError):
    pass


def spellings_of(ours: str) -> list[str]:
    return [words.split()[0] for words in _OTHERS[ours].values()]


def stated_size(heading: str, ours: str) -> float | None:
    """The heading's unit in `ours`, or None if it states none."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading)).casefold()
    text = re.sub(r"^(weight|sleep)|\d+ ?[a-z]+|['’]s\b", " ", text)  # "24 h" and "Ann's" are no units.
    sizes = SIZES.get(ours, {})
    found = {sizes[word] for word in re.findall(r"[^\W\d_]+", text) if word in sizes}
    # Beside a weight, a bracket or a garbled sign is its unit. Beside sleep it is as often "(total)".
    if len(found) > 1 or (ours == "kg" and not found and re.search(r"[^\w\s.,:'/-]|lb|磅", text)):
        raise UnreadableUnit
    return found.pop() if found else None
