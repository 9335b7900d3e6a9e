"""Messages for a donor who has no terminal. Ours give a cause and then a remedy, and only the remedy names options."""

import re
import traceback
from dataclasses import dataclass
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.core.client import TokenRefused, Unreachable
from hushcount.core.member.joining import HelperChanged


@dataclass(frozen=True)
class Task:
    failure: str
    remedy: str  # in place of one that needs a terminal


OPENING = Task("We could not open the study", "Ask the study for help")
READING = Task("We could not use that file", "Add the download from your watch's app, just as it came")
SENDING = Task("That did not work", "Ask the study for help")

_QUESTIONS = {
    "--weight-unit": "the unit of weight",
    "--date-order": "the order of day and month",
    "--decimal": "the decimal mark",
    "--time-zone": "your time zone",
}
_NEEDS_A_TERMINAL = re.compile(r"(?<![\w-])--[a-z]|`(hushcount|collect|pip)")


def trouble(error: Exception, task: Task, folder: Path | None) -> str:
    if isinstance(error, TokenRefused):
        return "The study does not know this link. Check that you copied all of it, or ask the study for a new one."
    if isinstance(error, HelperChanged):
        return "The helper is not the one that you agreed to, so nothing is sent unless you agree again."
    if isinstance(error, Unreachable):
        return "The study cannot be reached just now. Nothing is lost. Check your internet connection, and try again."
    if isinstance(error, OSError):
        return f"{task.failure}, because this computer says: {error.strerror or error}."
    if not isinstance(error, HushcountError):
        traceback.print_exception(error)
        return f"{task.failure}, because of a fault in hushcount. The window that started it has the details."
    message = without_folder(str(error), folder)
    kept, remedy = _without_commands(message), task.remedy
    if question := next((words for option, words in _QUESTIONS.items() if option in message), None):
        remedy = f"Choose {question} under “Units and dates”, and add the export again"
    return f"{task.failure}: {kept}." + f" {remedy}." * (kept != message.rstrip("."))


def notes(message: str, folder: Path | None) -> list[str]:
    lines = (_without_commands(line.strip()) for line in without_folder(message, folder).splitlines())
    return [line for line in lines if line]


def without_folder(message: str, folder: Path | None) -> str:
    """The donor knows their file by its name, and not by where its copy lies."""
    return re.sub(rf"{re.escape(str(folder / 'dropped'))}[\\/]\w+[\\/]", "", message) if folder else message


def _without_commands(message: str) -> str:
    clauses = re.split(r"(?<=[;.]) ", message)
    return " ".join(clause for clause in clauses if not _NEEDS_A_TERMINAL.search(clause)).rstrip(";.")
