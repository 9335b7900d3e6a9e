"""The options that several commands share, and asking whoever runs one."""

import datetime as dt
import sys
from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.errors import HushcountError

StudyFile = Annotated[Path, typer.Argument(help="The study file.")]
StoreFile = Annotated[Path | None, typer.Option("--store", help="By default study.sqlite, beside the study file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CaFile = Annotated[Path | None, typer.Option(exists=True, help="A private authority to trust for HTTPS.")]
Host = Annotated[str, typer.Option(help="Anything but loopback needs TLS.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
Certificate = Annotated[Path | None, typer.Option(help="A PEM certificate chain, for HTTPS.")]
TlsKey = Annotated[Path | None, typer.Option(help="Its PEM private key.")]
BehindProxy = Annotated[bool, typer.Option("--behind-proxy", help="A proxy in front does the TLS.")]
Today = Annotated[
    dt.datetime | None,
    typer.Option(formats=["%Y-%m-%d"], help="For a rehearsal on this computer: act as if this were the date."),
]


def is_attended() -> bool:
    return sys.stdin.isatty()


def ask_for_link(has_joined: bool) -> str:
    if is_attended():
        earlier = " For the study that you have joined, just press Enter." * has_joined
        print(f"Paste the link that the study sent you, and press Enter.{earlier}", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def confirm(question: str, yes: bool, loss: str | None) -> None:
    """A person is always asked. A script is stopped only by a `loss`."""
    if not yes and is_attended() and not typer.confirm(question, err=True):
        raise HushcountError("you said no, so nothing has changed")
    if not yes and not is_attended() and loss:
        raise HushcountError(f"{loss}. Nothing has changed; to go on all the same, add --yes")
