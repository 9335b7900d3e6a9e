"""Where the C and the board files are, and where compiled things are cached."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parents[1]
# A wheel carries these folders inside the package; a checkout has them at its top.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]

FIRMWARE = _ROOT / "firmware"
RUNTIME = FIRMWARE / "runtime"
HOST = FIRMWARE / "host"
APP = FIRMWARE / "app"
BOARDS = _ROOT / "boards"
LIBRARIES = _PACKAGE / "bundled" / "libraries"  # only in a wheel
CACHE = platformdirs.user_cache_path("hushcount")


@cache
def runtime_files(*modules: str) -> tuple[Path, ...]:
    """The source and header of each."""
    return tuple(path for module in modules for path in sorted(RUNTIME.rglob(f"{module}.[ch]")))


def texts(files: Iterable[Path]) -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in files}


def sources(folder: Path, *patterns: str) -> dict[str, str]:
    """The text of the files in and below `folder` that match, by file name."""
    return texts(path for pattern in patterns for path in sorted(folder.rglob(pattern)))
