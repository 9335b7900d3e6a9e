"""Finding Renode, and installing it on first use."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from hushcount.base import files, resources
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice

VERSION = "1.16.1"
VARIABLE = "HUSHCOUNT_RENODE"


def require_support(remedy: str = "run this on Linux, or under WSL") -> None:
    """Call it before any long work. A copy that the user names is tried on any system with pseudo-terminals."""
    if sys.platform == "win32" or (sys.platform != "linux" and not os.environ.get(VARIABLE)):
        raise HushcountError(f"emulated boards run in Renode, which hushcount can start only on Linux; {remedy}")


def command() -> tuple[str, dict[str, str]]:
    """The program that starts Renode, and its environment."""
    require_support()
    if named := os.environ.get(VARIABLE):
        if not shutil.which(named):
            raise HushcountError(f"{VARIABLE} is {named}, which is not a program; name Renode's launcher or unset it")
        return named, dict(os.environ)
    return str(prefix() / "bin" / "renode"), environment()


def environment() -> dict[str, str]:
    """What the installed copy needs in place of an activated conda environment."""
    dotnet = prefix() / "lib" / "dotnet"
    return os.environ | {
        "CONDA_PREFIX": str(prefix()),
        "DOTNET_ROOT": str(dotnet),
        "DOTNET_LTTNG": "0",
        "DOTNET_TieredPGO": "0",  # Profiling its own code costs Renode more than it gains.
        "DOTNET_EnableDiagnostics": "0",
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "PATH": os.pathsep.join([str(dotnet), *os.get_exec_path()]),
    }


def prefix() -> Path:
    """The folder that holds conda-forge's Renode."""
    folder = resources.CACHE / f"renode-{VERSION}"
    complete = folder / ".complete"
    if not complete.exists():
        with files.locked(folder):
            if not complete.exists():
                notice(f"Installing Renode {VERSION} (1 GB) from conda-forge into {folder} ...")
                import asyncio

                asyncio.run(_install(folder))
                files.write(complete, "")
    return folder


async def _install(folder: Path) -> None:
    from rattler import VirtualPackage, install, solve

    try:
        records = await solve(["conda-forge"], [f"renode-cli={VERSION}"], virtual_packages=VirtualPackage.detect())
        await install(records, target_prefix=folder, show_progress=False)
    except Exception as error:  # rattler's exceptions have no common base.
        raise HushcountError(
            f"Renode could not be installed ({error}); check the network, "
            f"or install it from https://renode.io and set {VARIABLE} to its launcher"
        ) from error
