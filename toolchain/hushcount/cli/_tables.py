"""The options of every command that takes a table.

def command(table: Path, column: Column = None, date_order: DateOrder = None, ...) -> None:
    layout = with_options(study.table, column=column, date_order=date_order, ...)

`@takes_layout` adds them all at once: the command declares `layout: Layout`, and gets what was given.

@takes_layout
def command(table: Path, layout: Layout) -> None:
    read_table(table, ["steps"], overlay(study.table, layout))
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushcount.base.errors import HushcountError

if TYPE_CHECKING:
    from hushcount.donor.tables.layout import Layout


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="Reading tables", show_default=False)


Column = Annotated[list[str] | None, _option("--column", "NAME=HEADING", "The heading of a column. Repeatable.")]
DateOrder = Annotated[str | None, _option("--date-order", "dmy|mdy|ymd", "How to read 01/02/03.")]
Decimal = Annotated[str | None, _option("--decimal", ".|,", "The decimal mark, where 1,234 could be either.")]
Sheet = Annotated[str | None, _option("--sheet", "NAME", "The sheet of a workbook.")]
TimeZone = Annotated[str | None, _option("--time-zone", "ZONE", "The wearer's zone, such as Europe/Berlin.")]
Encoding = Annotated[str | None, _option("--encoding", "NAME", "For text that is not UTF-8, such as cp1252.")]
Missing = Annotated[list[str] | None, _option("--missing", "VALUE", "A code for no value, such as -999. Repeatable.")]
Value = Annotated[list[str] | None, _option("--value", "NAME:CODE=MEANING", "A code, such as sex:2=F. Repeatable.")]

_OPTIONS = {
    "column": Column,
    "date_order": DateOrder,
    "decimal": Decimal,
    "sheet": Sheet,
    "time_zone": TimeZone,
    "encoding": Encoding,
    "missing": Missing,
    "value": Value,
}


def with_options(
    base: Layout | None = None, *, column: list[str] | None = None, value: list[str] | None = None, **settings: object
) -> Layout:
    """Lay the options that were given over a study's layout. `settings` are the other keys of `Layout`."""
    from pydantic import ValidationError

    from hushcount.donor.tables.layout import Layout

    given = {key: setting for key, setting in settings.items() if setting}
    columns = {}
    for pair in column or ():
        name, _, heading = pair.partition("=")
        if not name.strip() or not heading.strip():
            raise HushcountError(f"--column {pair!r} is not NAME=HEADING; write, for example, steps=TotalSteps")
        columns[name.strip()] = heading.strip()
    values: dict[str, dict[str, str]] = {}
    for triple in value or ():
        name, _, pair = triple.partition(":")
        code, _, meaning = pair.rpartition("=")
        if not code.strip():
            raise HushcountError(f"--value {triple!r} is not NAME:CODE=MEANING; write, for example, sex:2=F")
        values.setdefault(name.strip(), {})[code.strip()] = meaning.strip()
    try:
        layout = Layout.model_validate({**given, "columns": columns, "values": values})
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(problem["loc"][0]).replace("_", "-")
        raise HushcountError(f"--{option}: {problem['msg'].removeprefix('Value error, ')}") from None
    return layout if base is None else overlay(base, layout)


def overlay(base: Layout, given: Layout) -> Layout:
    """`base`, changed where `given` says something."""
    merged = {
        "columns": base.columns | given.columns,
        "values": base.values | {name: base.values.get(name, {}) | codes for name, codes in given.values.items()},
        "missing": base.missing + given.missing,
    }
    return base.model_copy(update=given.model_dump(exclude_none=True) | merged)


def takes_layout(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `layout` parameter with the options above."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        layout = with_options(**{name: arguments.pop(name) for name in _OPTIONS})
        command(**arguments, layout=layout)

    # The command's module need not import `Layout` to run, which keeps pydantic out of `--help`.
    own = inspect.signature(command, eval_str=True, locals={"Layout": object}).parameters
    parameters = [parameter for name, parameter in own.items() if name != "layout"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
