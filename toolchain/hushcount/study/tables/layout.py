"""What a table cannot tell about itself: the `[table]` section of a study file."""

from __future__ import annotations

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; give a name such as Europe/Berlin or UTC") from None
    return name


class Layout(BaseModel):
    """Every key is optional. The reader asks for one only when a file can be read in two ways."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    columns: dict[str, str] = {}  # Our name for a column: its heading in the file.
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    sheet: str | None = None
    time_zone: Annotated[str, AfterValidator(_check_zone)] | None = None  # Makes UTC stamps local.
    encoding: str | None = None  # For text that is not UTF-8.
    missing: tuple[str, ...] = ()  # Further spellings of "no value", such as "-999".
    values: dict[str, dict[str, str]] = {}  # What a column's codes stand for, such as sex = {1 = "M", 2 = "F"}.


def how_to_set(key: str, value: str) -> str:
    """The two ways to give a setting, for the remedy in a message."""
    option = {"columns": "column", "values": "value"}.get(key, key.replace("_", "-"))
    return f"give --{option} {value} (in a study file, `{key}` under [table])"
