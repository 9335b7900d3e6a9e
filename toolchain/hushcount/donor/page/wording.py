"""Refusals in the words of a donor who has no terminal."""

import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.core.client import TokenRefused, Unreachable
from hushcount.core.member.joining import HelperChanged
from hushcount.donor.exports import is_export
from hushcount.donor.tables.grid import NoTable


@dataclass(frozen=True)
class Task:
    activity: str
    failure: str
    remedy: str = "Ask the study for help"  # in place of one that needs a terminal


OPENING = Task("Opening the study", "We could not open the study")
JOINING = Task("Joining", "You have not joined yet")
READING = Task(
    "Reading your export", "We could not use that file", "Add the download from your watch's app, just as it came"
)
SENDING = Task("Sending", "That did not work")
OTHER = Task("One moment", "That did not work")

_NO_EXPORTS = {
    "a picture": ".gif .heic .jpeg .jpg .png .webp",
    "a video": ".mov .mp4",
    "a document": ".doc .docx .htm .html .pages .pdf .rtf",
    "a record of one workout": ".fit .gpx .tcx",
}
_OTHER_ARCHIVES = (".7z", ".rar", ".tar", ".tgz", ".tar.gz")


def check_kinds(paths: Iterable[Path]) -> None:
    """Refuse what is plainly no export, before any of it is read."""
    causes = [_not_an_export(path) for path in paths]
    if causes and (first := causes[0]) and all(causes):  # Beside an export there may be any file that came with it.
        raise first


def _not_an_export(path: Path) -> HushcountError | None:
    if path.name.lower().endswith(_OTHER_ARCHIVES):
        return HushcountError(f"{path.name} is packed in a way that we cannot open. Export again, and choose zip")
    if path.suffix.lower() == ".xml" and not is_export(path):  # Apple's export_cda.xml can have a gigabyte.
        return HushcountError(f"{path.name} is not the file that holds your readings", READING.remedy)
    kinds = (kind for kind, suffixes in _NO_EXPORTS.items() if path.suffix.lower() in suffixes.split())
    return next((HushcountError(f"{path.name} is {kind}", READING.remedy) for kind in kinds), None)


def trouble(error: Exception, task: Task, host: str, has_answered: bool) -> str:
    """`has_answered` says that the study at that host has been reached before, so that the link is right."""
    match error:
        case TokenRefused():
            return "The study does not know this link. Check that you copied all of it, or ask the study for a new one."
        case HelperChanged():
            return "The helper is not the one that you agreed to, so nothing is sent unless you agree again."
        case Unreachable() if has_answered:
            return "The study cannot be reached just now. Nothing is lost. Check your connection, or try again later."
        case Unreachable():
            return (
                f"We could not reach a study at {host}, or its helper. Check that address against your invitation. If "
                "it is right, either you are offline or one of those is down, so try again later."
            )
        case NoTable():
            return f"{task.failure}: it is neither an export nor a table saved as CSV UTF-8. {task.remedy}."
        case HushcountError():
            return f"{task.failure}: {error.cause}." + f" {task.remedy}." * bool(error.remedy and not error.setting)
        case ModuleNotFoundError(name="polars"):
            return f"{task.failure}: this page cannot open a workbook or Parquet. Save it as CSV, and add that."
        case MemoryError():
            return f"{task.failure}, because this device ran out of memory. Open your link on a computer."
        case OSError():
            return f"{task.failure}, because this device says: {error.strerror or error}. Open your link again."
    traceback.print_exception(error)
    return f"{task.failure}, because of a fault in hushcount. Please tell the study."
