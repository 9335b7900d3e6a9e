"""The options of every command that takes a table.

With `@takes_layout`, a command declares `layout: Layout`, and gets what was given.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushcount.base.errors import HushcountError

if TYPE_CHECKING:
    from hushcount.donor.tables.layout import Layout as Layout
else:
    Layout = object  # Commands import it from here, which keeps pydantic out of `--help`.


def _option(name: str, metavar: str, help: str, repeatable: bool = False) -> inspect.Parameter:
    help += " Repeatable." * repeatable
    flag = f"--{name.replace('_', '-')}"
    option = typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Reading tables", show_default=False)
    annotation = Annotated[list[str] | None, option] if repeatable else Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_OPTIONS = [
    _option("column", "NAME=HEADING", "The heading of a column.", repeatable=True),
    _option("date_order", "dmy|mdy|ymd", "How to read 01/02/03."),
    _option("decimal", ".|,", "The decimal mark, where 1,234 could be either."),
    _option("sheet", "NAME", "The sheet of a workbook."),
    _option("time_zone", "ZONE", "The wearer's zone, such as Europe/Berlin."),
    _option("encoding", "NAME", "For text that is not UTF-8, such as cp1252."),
    _option("missing", "VALUE", "A code for no value, such as -999.", repeatable=True),
    _option("value", "NAME:CODE=MEANING", "A code, such as sex:2=F.", repeatable=True),
]


def with_options(column: list[str] | None = None, value: list[str] | None = None, **settings: object) -> Layout:
    """The layout that the options give. `settings` are the other keys of `Layout`."""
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
        return Layout.model_validate({**given, "columns": columns, "values": values})
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(problem["loc"][0]).replace("_", "-")
        raise HushcountError(f"--{option}: {problem['msg'].removeprefix('Value error, ')}") from None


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
        layout = with_options(**{option.name: arguments.pop(option.name) for option in _OPTIONS})
        command(**arguments, layout=layout)

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [parameter for name, parameter in own.items() if name != "layout"] + _OPTIONS
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
