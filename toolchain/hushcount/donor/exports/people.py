"""Whose export each one is, and what is known of that person."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.study.tables.grid import shown
from hushcount.study.tables.layout import Layout
from hushcount.study.tables.read import ONE_PERSON, read_undated

_TEXT = ("export", "time_zone", "weight_unit")


class People:
    """A table of `person`, with any of `sex`, `age`, `export`, `time_zone` and `weight_unit`."""

    def __init__(self, source: Path | pl.DataFrame, layout: Layout) -> None:
        self.name = "the people table" if isinstance(source, pl.DataFrame) else str(source)
        self._folder = Path.cwd() if isinstance(source, pl.DataFrame) else Path(source).absolute().parent
        self.rows = read_undated(source, ["person"], layout, text=_TEXT, optional=["sex", "age", *_TEXT])
        self.traits = self.rows.drop("export", strict=False).unique(maintain_order=True)
        twice = self.traits.filter(pl.col("person").is_duplicated())["person"]
        if len(twice):
            raise HushcountError(f"{self.name} has rows for {shown(twice[0])} that disagree; keep one")
        self._by_person = {row["person"]: row for row in self.traits.iter_rows(named=True)}
        self._by_export: dict[str | Path, set[str]] = {}
        for row in self.rows.iter_rows(named=True):
            if export := row.get("export"):
                for key in (export, Path(os.path.normpath(self._folder / export))):
                    self._by_export.setdefault(key, set()).add(row["person"])

    def about(self, person: str) -> dict[str, Any]:
        return self._by_person.get(person, {})

    def owner(self, export: Path) -> str:
        """By the `export` column, or else the person whose id is the name of the export or of its folder."""
        path = Path(os.path.normpath(export.absolute()))
        for key in (path, str(export), path.name, path.stem):
            if owners := self._by_export.get(key):
                if len(owners) > 1:
                    raise HushcountError(f"{self.name} gives {export} to several people; keep one row for it")
                return min(owners)
        for name in (path.name, path.stem, path.parent.name):
            if name in self._by_person:
                return name
        raise HushcountError(f"{self.name} does not say whose {export} is; add a row with it in an `export` column")


def name_wearers(exports: Sequence[Path], given: Sequence[str], people: People | None) -> list[str]:
    """An id for each export. File names often hold the wearer's name, so they are never used unasked."""
    if not all(name.strip() for name in given):
        raise HushcountError("--person is empty; give an id")
    if len(given) == 1:
        return list(given) * len(exports)
    if given:
        if len(given) != len(exports):
            raise HushcountError(
                f"{len(given)} ids for {len(exports)} wearers' exports; give --person once, or once for each export"
            )
        return list(given)
    if people:
        return [people.owner(export) for export in exports]
    # Google splits a large download into takeout-…-001.zip, takeout-…-002.zip and so on.
    downloads = [re.sub(r"(takeout-\w+)(-\d+)+(\.zip)?$", r"\1", str(export.resolve())) for export in exports]
    numbers = {download: at for at, download in enumerate(dict.fromkeys(downloads), 1)}
    return [f"p{numbers[download]}" if len(numbers) > 1 else ONE_PERSON for download in downloads]
