"""The arguments that the servers and their clients share."""

import datetime as dt
from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(help="The study file.")]
StoreFile = Annotated[Path | None, typer.Option("--store", help="By default study.sqlite, beside the study file.")]
Host = Annotated[str, typer.Option(help="Anything but loopback needs TLS.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
Certificate = Annotated[Path | None, typer.Option(help="A PEM certificate chain, for HTTPS.")]
TlsKey = Annotated[Path | None, typer.Option(help="Its PEM private key.")]
BehindProxy = Annotated[bool, typer.Option("--behind-proxy", help="A proxy in front does the TLS.")]
CaFile = Annotated[Path | None, typer.Option(exists=True, help="A private authority to trust for HTTPS.")]
Today = Annotated[
    dt.datetime | None,
    typer.Option(formats=["%Y-%m-%d"], help="For a rehearsal on this computer: act as if this were the date."),
]
Moved = Annotated[bool, typer.Option("--moved", help="The key's folder is a copy, and the only one in use.")]
NewKey = Annotated[bool, typer.Option("--new-key", help="The key's folder is lost or incomplete: replace the key.")]
