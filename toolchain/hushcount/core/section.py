"""What every part of a study file or a lock has in common, and validation errors reworded for whoever wrote it."""

import difflib
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, ValidationError

from hushcount.core.columns import MAX_VALUE, MILLI

_SPACES_AND_JOINERS = re.compile("[\u00a0\u200c\u200d\u202f\u3000]")  # ordinary text that Python calls unprintable
# With forward slashes on every system, so that a lock that was made on one is current on another.
FileName = Annotated[Path, PlainSerializer(lambda path: path.as_posix(), when_used="json")]
MAX_DAYS = 3660
Days = Annotated[int, Field(ge=1, le=MAX_DAYS, strict=True)]
_MAX_SHOWN = 6


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _check_ends(ends: tuple[float, float]) -> tuple[float, float]:
    low, high = ends
    if low > high:
        raise ValueError(f"the range is reversed; write [{high:g}, {low:g}]")
    if max(-low, high) > MAX_VALUE:
        raise ValueError(f"the range goes past ±{MAX_VALUE:,}; give the column in a larger unit")
    return ends


def _check_width(ends: tuple[float, float]) -> tuple[float, float]:
    if (ends[1] - ends[0]) * MILLI < 10:
        raise ValueError("the range is under 0.01 wide; widen it, or give the column in a smaller unit")
    return ends


def _check_text(text: str) -> str:
    text = " ".join(text.split())
    if not text or len(text) > 600 or not _SPACES_AND_JOINERS.sub("", text).isprintable():
        raise ValueError("give 1 to 600 printable characters")
    return text


def _check_label(text: str) -> str:
    # Names from a study are shown on donors' terminals, where a control character could rewrite the statement.
    if not text.strip() or len(text) > 80 or not _SPACES_AND_JOINERS.sub("", text).isprintable():
        raise ValueError("a name must be 1 to 80 printable characters on one line")
    return unicodedata.normalize("NFC", text)


Ends = Annotated[tuple[float, float], AfterValidator(_check_ends)]
Range = Annotated[Ends, AfterValidator(_check_width)]
Text = Annotated[str, AfterValidator(_check_text)]
Label = Annotated[str, AfterValidator(_check_label)]


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    schema = model.model_json_schema()
    # A file from a later release has keys that are no mistakes.
    mistakes = [each for each in error.errors() if (each["type"], each["loc"]) == ("literal_error", ("format",))]
    lines = list(dict.fromkeys(_explain_one(dict(each), schema) for each in mistakes or error.errors()[:_MAX_SHOWN]))
    return lines[0] if len(lines) == 1 else "\n  ".join([f"{error.error_count()} mistakes:", *lines])


def _explain_one(mistake: dict[str, Any], schema: dict[str, Any]) -> str:
    keys, allowed = _follow(mistake["loc"], schema)
    where = ".".join(key if key.isprintable() else repr(key) for key in keys)
    context = mistake.get("ctx", {})
    match mistake["type"]:
        case "extra_forbidden":
            close = difflib.get_close_matches(keys[-1].lower(), allowed, n=1)
            remedy = f"did you mean `{close[0]}`?" if close else f"remove it; the keys here are {', '.join(allowed)}"
            return f"unknown key `{where}`; {remedy}"
        case "missing":
            return f"`{where}` is missing; add it"
        case "union_tag_not_found":
            return f"`{where}` needs a {context['discriminator']}; add one"
        case "union_tag_invalid":
            return f"`{where}` has the unknown kind {context['tag']!r}; choose from {context['expected_tags']}"
        case "literal_error" if keys == ["format"] and not (type(mistake["input"]) is int and mistake["input"] > 0):
            return f"`format` is {mistake['input']!r:.60}; write `format = {context['expected']}`, with no quotes"
        case "literal_error" if keys == ["format"]:
            return (
                f"it has format {mistake['input']!r}, and this release reads {context['expected']}; upgrade hushcount"
            )
        case "value_error":
            return f"`{where}`: {context['error']}" if where else str(context["error"])
    return f"`{where}` is {mistake['input']!r:.60}: {mistake['msg'].replace('Input', 'it', 1)}"


def _follow(location: tuple[str | int, ...], schema: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The keys as the file spells them, without pydantic's union tags, and the keys allowed beside the last."""
    keys: list[str] = []
    allowed: list[str] = []
    node = schema
    for step in map(str, location):
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        if "discriminator" in node:
            node = {"$ref": node["discriminator"]["mapping"][step]}
            continue
        keys.append(step)
        allowed = list(node.get("properties", ()))
        patterned = next(iter(node.get("patternProperties", {}).values()), None) or node.get("items")
        node = node.get("properties", {}).get(step) or node.get("additionalProperties") or patterned or {}
        node = node if isinstance(node, dict) else {}
    return keys, allowed
