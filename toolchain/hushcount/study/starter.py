"""The study file that `init` writes."""

from __future__ import annotations

import datetime as dt
import json
from pathlib import Path
from string import Template
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.core.section import Label
from hushcount.study.schema import Start

Design = Literal["survey", "trial", "monitor"]


def write_starter(
    path: Path, name: str | None = None, start: dt.date | None = None, template: Design = "survey"
) -> Path:
    """Write a commented study to a new .toml file, or to study.toml in a folder. It starts next Monday by default."""
    if path.suffix.lower() != ".toml":
        path /= "study.toml"
    if path.exists():
        raise HushcountError(f"{path} is there already; edit it, or name another file or folder")
    if name is None:
        name = (path.resolve().parent.name or path.stem) if path.stem == "study" else path.stem
    today = dt.date.today()
    start = start or today + dt.timedelta(days=7 - today.weekday())
    try:
        TypeAdapter(tuple[Label, Start]).validate_python((name, start))
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input", "the start")
        raise HushcountError(f"{reason}; give another with --name or --start") from None
    text = "".join(
        (Path(__file__).with_name("templates") / f"{part}.toml").read_text("utf-8") for part in ("head", template)
    )
    files.write(path, Template(text).substitute(name=json.dumps(name, ensure_ascii=False), start=start))
    return path
