"""The command line. A command imports its stage only when it runs."""

import atexit
import gc
import importlib.util
import io
import os
import sys
from typing import Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.release import VERSION

app = typer.Typer(
    help="Health studies on wearables in which the study never sees a reading.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, keys among them.
)

_MODULES = {  # each with its panel in the help, and its commands
    "demo": ("Try it", "demo"),
    "taking_part": ("Take part", "donate collect"),
    "designing": ("Design a study", "init plan train lock simulate audit"),
    "running": ("Run it", "invite serve status export estimate"),
    "two_servers": ("Run it", "helper close"),
    "page": ("Run it", "page"),
    "keeping": ("Run it", "backup archive"),
    "readings": ("Work with readings", "import rank anomalies"),
    "compile": ("Make firmware", "compile"),
    "firmware": ("Make firmware", "build flash emulate bench energy"),
}
_GET_ALL = (
    "for the full one, run `pip uninstall hushcount-donor hushcount-compiler` and then, in its source, `pip install .`"
)


@app.callback(invoke_without_command=True)
def _version(asked: Annotated[bool, typer.Option("--version", help="Show the version, and stop.")] = False) -> None:
    if asked:
        print(f"hushcount {VERSION}")
        raise typer.Exit


def _left_out(context: typer.Context) -> None:
    raise HushcountError(f"this install leaves out the command `{context.info_name}`; {_GET_ALL}")


def _add(module: str, panel: str, name: str) -> None:
    if not importlib.util.find_spec(module):  # A smaller distribution ships only some.
        anything = {"allow_extra_args": True, "ignore_unknown_options": True}
        app.command(name, hidden=True, add_help_option=False, context_settings=anything)(_left_out)
    elif isinstance(command := getattr(importlib.import_module(module), f"{name}_command"), typer.Typer):
        app.add_typer(command, name=name, rich_help_panel=panel)
    else:
        app.command(name, rich_help_panel=panel)(command)


for _module, (_panel, _names) in _MODULES.items():
    for _name in _names.split():
        _add(f"{__package__}.{_module}", _panel, _name)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # study/blas.py says why. This spares even starting them.
    atexit.register(gc.freeze)  # Collecting garbage on the way out would take a sixth of a short command's time.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # Neither the C locale nor a pipe's code page on Windows has ε.
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        app()
    except HushcountError as error:
        notice(f"hushcount: {error}")
        sys.exit(1)
    except ModuleNotFoundError as error:
        library, _, module = (error.name or "").partition(".")
        if not library or library in sys.stdlib_module_names or (library == "hushcount" and "." in module):
            raise  # Only a library or a whole room can be left out.
        notice(f"hushcount: this needs {error.name}, which this install leaves out; {_GET_ALL}")
        sys.exit(1)
    except OSError as error:
        notice(f"hushcount: {error.filename}: {error.strerror}" if error.filename else f"hushcount: {error}")
        sys.exit(1)
