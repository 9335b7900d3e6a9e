"""Showing a study's own text inside our sentences, so that none of it can pass for ours."""

import re
import unicodedata
from collections.abc import Iterable

from hushcount.core.columns import column

# Of the characters that are not caught by their category. The last two can pad a line, to fake a new paragraph.
_MISLEADING_NAMES = re.compile(
    r"QUOTATION|QUOTE|APOSTROPHE|PRIME|DITTO|GERESH|GERSHAYIM|SALTILLO|CORNER BRACKET|SYLLABICS FINAL DOUBLE"
    r"|HALFWIDTH KATAKANA VOICED|FILLER|BLANK"
)
_LAST_RAISED_LETTER = "\u037f"  # The modifier letters of later scripts are parts of ordinary words.
_LOOSE_APOSTROPHE = re.compile(r"(?<!\w)['’]|['’](?!\w)")
_ISOLATE, _END_ISOLATE = "\u2068", "\u2069"


def quoted(text: str) -> str:
    """In quotation marks, and without anything that could seem to close them. `text` is a `Label` or a `Text`."""
    kept = " "
    for character in text:
        is_adrift = unicodedata.category(character)[0] == "M" and unicodedata.category(kept[-1])[0] not in "LM"
        if character in "'’^" or not (is_adrift or _misleads(character)):  # An accent on a space looks like a quote.
            kept += character
    kept = " ".join(_LOOSE_APOSTROPHE.sub("", kept).split())
    # Those types refuse direction controls, but right-to-left letters alone can carry our marks and numbers along.
    if any(unicodedata.bidirectional(character) in ("R", "AL", "AN") for character in kept):
        kept = _ISOLATE + kept + _END_ISOLATE
    return f"“{kept}”"


def column_in_words(name: str) -> str:
    return column(name).words or quoted(name)


def listed(items: Iterable[str], last_link: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {last_link} {last}" if others else last


def _misleads(character: str) -> bool:
    category = unicodedata.category(character)
    is_raised = category == "Sk" or (category == "Lm" and character <= _LAST_RAISED_LETTER)
    return category in ("Pi", "Pf") or is_raised or bool(_MISLEADING_NAMES.search(unicodedata.name(character, "")))
