"""Cells kept in Polars, for tables of millions of rows. The rules for reading them are those of donor/tables."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.spellings import MISSING
from hushcount.donor.tables.cells import NUMBERS, TEXT, Cells
from hushcount.donor.tables.parquet import as_text, kind_of
from hushcount.donor.tables.stamps import DAY, DAYS, HOUR, MINUTE

_FEWEST_ROWS = 1000  # The rules read a shorter column sooner than a shortcut does.


class SeriesCells(Cells):
    values: pl.Series

    def __init__(self, values: pl.Series) -> None:
        super().__init__(values, kind_of(values.dtype))
        self._numbers: dict[str | None, Cells | None] = {}

    @classmethod
    def of_texts(cls, texts: list[str | None]) -> Cells:
        return cls(pl.Series(texts, dtype=pl.String))

    @staticmethod
    def count_lines(piece: bytes) -> int:
        import numpy as np  # Several times as fast as `bytes.count`, and not needed for most exports.

        return int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values.to_list())

    def as_text(self) -> Cells:
        return self if self.kind == TEXT else SeriesCells(as_text(self.values))

    def texts(self, rows: Sequence[int]) -> list[Any]:
        return as_text(self.values.gather(pl.Series(rows, dtype=pl.UInt32))).to_list()

    def blanks(self) -> int:
        return self.values.null_count()

    @cached_property
    def _distinct(self) -> pl.Series:
        cells = self.values
        if len(cells) > 100_000 and len(cells.head(1000).rle()) < 100:  # Long runs, as of one person's rows.
            cells = cells.rle().struct.field("value")
        return cells.unique(maintain_order=True)

    def distinct(self) -> list[Any]:
        return self._distinct.to_list()

    def distinct_rows(self, *others: Cells) -> int:
        return pl.DataFrame({str(at): cells.values for at, cells in enumerate((self, *others))}).n_unique()

    def rows(self, values: Collection[Any]) -> list[int]:
        wanted = pl.Series(list(values), dtype=self.values.dtype).implode()
        return self.values.is_in(wanted, nulls_equal=True).arg_true().to_list() if values else []

    def rows_like(self, pattern: str, found: bool = True) -> list[int]:
        return (self.values.str.contains(pattern).fill_null(False) == found).arg_true().to_list()

    def rows_without_digits(self) -> list[int]:
        all_begin_with_one = self.values.is_between(pl.lit("0"), pl.lit(":"), "left").all(ignore_nulls=False)
        return [] if all_begin_with_one else super().rows_without_digits()

    def without(self, rows: Iterable[int]) -> Cells:
        return SeriesCells(self.values.filter(pl.repeat(True, len(self), eager=True).scatter(list(rows), False)))

    def spread(self, meanings: dict[Any, Any]) -> Cells:
        return self._spread(pl.Series(list(meanings.values())))

    def _spread(self, meanings: pl.Series) -> Cells:
        cells, distinct = self.values, self._distinct
        if meanings.is_empty() or meanings.equals(distinct, check_dtypes=True):
            return self
        if len(meanings) == 1:
            return SeriesCells(meanings.new_from_index(0, len(cells)))
        # Twice as fast, while the table of values is small.
        if cells.dtype == pl.String and len(distinct) < 1 << 17 and not meanings.filter(distinct.is_null()).count():
            codes = cells.cast(pl.Enum(distinct.drop_nulls())).to_physical()
            return SeriesCells(meanings.filter(distinct.is_not_null()).gather(codes))
        return SeriesCells(cells.replace_strict(distinct, meanings, return_dtype=meanings.dtype))

    def compute(self, formula: Callable[..., Any], *others: Cells) -> Cells:
        return SeriesCells(formula(self.values, *(cells.values for cells in others)))

    def scaled(self, factor: float) -> Cells:
        return SeriesCells(self.values * factor) if self.values.count() else self

    def rounded(self) -> Cells:
        return SeriesCells(self.values.round().cast(pl.Int64))

    def split(self, divider: str) -> tuple[Cells, Cells]:
        before, after = self.values.str.splitn(divider, 2).struct.unnest()
        return SeriesCells(before), SeriesCells(after)

    def split_off(self, ending: str) -> tuple[Cells, Cells]:
        starts = self.values.str.replace(ending, "")
        return SeriesCells(starts), SeriesCells(self.values.str.slice(starts.str.len_chars()))

    @classmethod
    def parse_csv(cls, content: bytes | Path, separator: str, skipped: int, width: int) -> list[Cells] | None:
        # Unused columns are parsed too. Otherwise a row with too many cells, and so shifted values, would pass.
        schema = {f"column_{at}": pl.String for at in range(width)}
        source = content if isinstance(content, bytes) else content.resolve()
        try:
            frame = pl.read_csv(
                source, has_header=False, separator=separator, skip_lines=skipped, schema=schema, glob=False
            )
        except pl.exceptions.PolarsError:
            return None
        return list(map(cls, frame))

    def plain_numbers(self, mark: str | None, codes: dict[str, str]) -> Cells | None:
        if self.kind != NUMBERS and (self.kind != TEXT or len(self) < _FEWEST_ROWS):
            return None
        if codes:
            return SeriesCells(as_text(self.values).str.strip_chars().replace(codes)).plain_numbers(mark, {})
        if mark not in self._numbers:  # A column of curves is asked whether it holds numbers, and then read.
            self._numbers[mark] = _cast_to_numbers(self.values, mark)
        return self._numbers[mark]

    def plain_stamps(self, usual: str) -> tuple[Cells, Cells | None] | None:
        cells, zones = self.values, None
        iso = re.fullmatch(r"(\d{4}-\d\d-\d\d([T ])\d\d:\d\d(:\d\d)?(\.\d+)?)(Z| ?[+-][\d:]+)?", usual)
        if cells.dtype == pl.Date:
            return _if_usual(cells.to_physical().cast(pl.Int64).clip(DAYS[0] - 1, DAYS[-1] + 1) * DAY, None)
        if cells.dtype == pl.Datetime:
            written = cells.dt.replace_time_zone(None).dt.epoch("us")
            if getattr(cells.dtype, "time_zone", None) and _if_usual(written, None):
                offsets = SeriesCells(written - cells.dt.epoch("us"))
                zones = offsets.map(
                    lambda us: f"{'-' if us < 0 else '+'}{abs(us) // HOUR:02}{abs(us) % HOUR // MINUTE:02}"
                )
            return _if_usual(written, zones)
        if self.kind != TEXT or not iso or len(self) < _FEWEST_ROWS:
            return None
        moment, divider, seconds, fraction, zone = iso.groups("")
        if zone:
            cells, zones = cells.str.head(len(moment)), SeriesCells(cells.str.slice(len(moment)))
        if (cells.str.len_bytes() < len(moment) - len(fraction)).any():  # Polars would take 13:0 for 13:00.
            return None
        pattern = f"%Y-%m-%d{divider}%H:%M{':%S' if seconds else ''}"
        # Polars is several times as fast at a fraction of fixed length.
        for ending in [f".%{len(fraction) - 1}f"] * (len(fraction) in (4, 7)) + ["%.f" if fraction else ""]:
            written = cells.str.to_datetime(pattern + ending, time_unit="us", strict=False, cache=False)
            if not written.has_nulls():
                return _if_usual(written.to_physical(), zones)
        return None

    def plain_clocks(self) -> Cells | None:
        if len(self) < _FEWEST_ROWS or self.blanks():
            return None
        for half, pattern in (("", "%H:%M:%S%.f"), (" [AP]M", "%I:%M:%S%.f %p")):
            if self._distinct.str.contains(rf"^[0-9]{{1,2}}:[0-9]{{2}}:[0-5][0-9](\.[0-9]{{1,6}})?{half}$").all():
                times = self._distinct.str.to_time(pattern, strict=False, cache=False)
                return None if times.has_nulls() else self._spread(times.to_physical() // 1000)
        return None


def _cast_to_numbers(cells: pl.Series, mark: str | None) -> Cells | None:
    if mark == ",":
        if cells.str.contains(".", literal=True).any():
            return None
        cells = cells.str.replace(",", ".", literal=True)
    numbers = cells.cast(pl.Float64 if mark else pl.Int64, strict=False).cast(pl.Float64)
    if numbers.null_count() > cells.null_count():
        others = cells.filter(numbers.is_null()).unique().str.strip_chars().str.to_lowercase()
        if not others.is_in(["", *MISSING]).all():
            return None
    if numbers.is_finite().all():
        return SeriesCells(numbers)
    return None if numbers.is_infinite().any() else SeriesCells(numbers.fill_nan(None))


def _if_usual(written: pl.Series, zones: Cells | None) -> tuple[Cells, Cells | None] | None:
    ends = written.gather([written.arg_min() or 0, written.arg_max() or 0])
    return (SeriesCells(written), zones) if all(end // DAY in DAYS for end in ends) else None


def as_polars(frame: Any) -> pl.DataFrame:
    """Of a pandas frame, an index that has a name, or holds dates, is a column like any other."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not ("pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)):
        raise HushcountError(f"a table is a path, or a Polars or pandas frame, and not a {type(frame).__name__}")
    if not frame.columns.is_unique:
        raise HushcountError(
            f"the frame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}; rename one"
        )
    if any(frame.index.names) or frame.index.dtype.kind == "M":
        names = [name or "date" for name in frame.index.names]
        frame = frame.reset_index(names=names, drop=set(names) <= set(frame.columns))
    return pl.DataFrame([_series(str(name), column) for name, column in frame.items()])


def _series(name: str, column: Any) -> pl.Series:
    if zone := getattr(column.dtype, "tz", None):
        moments = _series(name, column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        return moments.dt.convert_time_zone(zone.key) if hasattr(zone, "key") else moments
    if column.dtype.kind == "M":
        return pl.Series(name, column.to_numpy("datetime64[us]"))
    if column.dtype.kind in "iufb" and not column.hasnans:
        return pl.Series(name, column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(name, column.to_numpy("float64", na_value=float("nan")), nan_to_null=True)
    cells = column.astype(object).where(column.notna(), None).tolist()
    mixed = len(set(map(type, cells)) - {type(None)}) > 1
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells] if mixed else cells)
