"""Writing files so that a crash or a full disk leaves the old content or the new, never a part."""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hushcount.base.errors import HushcountError

_BUSY_TRIES, _BUSY_SECONDS = 20, 0.1


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty file beside `path`, which takes its place if the block finishes."""
    if path.exists() and not path.is_file():
        raise HushcountError(f"{path} is not an ordinary file; name a file to write")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    draft.touch(mode, exist_ok=False)
    try:
        yield draft
        sync(draft)
        _move(draft, path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yield an empty folder beside `path`, which gets that name if the block finishes."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise HushcountError(f"{path} is there already, and is never replaced; name a new folder")
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(6)}")
    draft.mkdir(mode, parents=True)
    try:
        yield draft
        draft.replace(path)
        sync(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def _move(draft: Path, path: Path) -> None:
    """Windows replaces no file that is open, and its virus scanner opens each new one for a moment."""
    if sys.platform != "win32":
        draft.replace(path)
        return
    for _ in range(_BUSY_TRIES):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(_BUSY_SECONDS)
    raise HushcountError(f"{path} is read-only or open in another program; close it there, and try again")


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk. Windows has no way to ask that of a folder."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
            import fcntl

            with suppress(OSError):  # Not every file system has it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder`, and wait until no other process or thread is working in it."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock", thread_local=False):
        yield


@contextmanager
def exclusive(path: Path, busy: HushcountError, wait_seconds: float = 0) -> Iterator[None]:
    """Hold that lock file, or raise `busy`."""
    from filelock import FileLock, Timeout

    try:
        held = FileLock(path, thread_local=False).acquire(wait_seconds, poll_interval=0.002)
    except Timeout:
        raise busy from None
    with held:
        yield
