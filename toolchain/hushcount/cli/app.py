"""The command line. Each module here is one command, and imports its stage only when it runs."""

from __future__ import annotations

import atexit
import gc
import importlib.util
import io
import os
import sys

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice

app = typer.Typer(
    help="Health studies on wearables in which the study never sees a reading.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, keys among them.
)

_COMMANDS = {
    "Try it": ["demo"],
    "Take part": ["donate", "collect"],
    "Design a study": ["init", "plan", "train", "lock", "simulate", "audit"],
    "Run it": ["invite", "serve", "helper", "close", "export", "estimate"],
    "Work with readings": ["import_", "rank", "anomalies"],
    "Make firmware": ["compile", "build", "flash", "emulate", "bench", "energy"],
}
_GET_ALL = (
    "for the full one, run `pip uninstall hushcount-donor hushcount-compiler` and then, in its source, `pip install .`"
)


def _left_out(context: typer.Context) -> None:
    raise HushcountError(f"this install leaves out the command `{context.info_name}`; {_GET_ALL}")


for _panel, _modules in _COMMANDS.items():
    for _module in _modules:
        if not importlib.util.find_spec(f"{__package__}.{_module}"):  # A smaller distribution ships only some.
            _anything = {"allow_extra_args": True, "ignore_unknown_options": True}
            app.command(_module.rstrip("_"), hidden=True, add_help_option=False, context_settings=_anything)(_left_out)
            continue
        _command = importlib.import_module(f"{__package__}.{_module}").command
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_module, rich_help_panel=_panel)
        else:
            app.command(_module.rstrip("_"), rich_help_panel=_panel)(_command)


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
