"""The command line. Each module here is one command, and imports its stage only when it runs."""

from __future__ import annotations

import importlib
import pkgutil
import sys

import typer

from hushcount.errors import HushcountError
from hushcount.notices import notice

app = typer.Typer(
    help="Health studies on wearables in which readings never leave the wearer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, keys among them.
)
app.callback()(lambda: None)

for _module in pkgutil.iter_modules(__path__):
    if not _module.name.startswith("_"):
        _command = importlib.import_module(f"{__name__}.{_module.name}").command
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_module.name)
        else:
            app.command(_module.name.rstrip("_"))(_command)


def main() -> None:
    try:
        app()
    except HushcountError as error:
        notice(f"hushcount: {error}")
        sys.exit(1)
    except OSError as error:
        notice(f"hushcount: {error.filename}: {error.strerror}" if error.filename else f"hushcount: {error}")
        sys.exit(1)
