"""Keeping text from becoming a formula when a spreadsheet opens our CSV, and undoing that on the way back."""

from __future__ import annotations

import polars as pl

# Text that already begins with apostrophes gets one more, so that removing one is always right.
_FORMULA = r"('*(?:\s*[=+\-@＝＋－＠]|[\t\r]))"


def defuse(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^{_FORMULA}", "'${1}")


def restore(text: pl.Series) -> pl.Series:
    if not text.str.starts_with("'").any():
        return text
    return text.str.replace(f"^'{_FORMULA}", "${1}")
