"""The files that a donor has added in one visit. What they hold is kept apart until the donor sends."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.core.readings import Readings
from hushcount.donor import sitting
from hushcount.donor.computer import OwnComputer
from hushcount.donor.exports import is_export
from hushcount.donor.page import forms, wording

_COPIES = "dropped"  # in the donor's folder


class AddedFiles:
    def __init__(self) -> None:
        self.readings: Readings | None = None
        self.names: list[str] = []
        self.question: forms.Question | None = None  # about the latest ones, which wait for its answer
        self.folders: set[Path] = set()  # that they lie in
        self._exports: list[Path] = []  # They are read again, since one export may come in several parts.
        self._latest: list[Path] = []
        self._how: dict[str, str] = {}  # to read them

    def folder_for_copies(self, computer: OwnComputer) -> Path:
        """For files that cannot be read where they are."""
        (computer.path / _COPIES).mkdir(0o700, exist_ok=True)
        self.folders.add(copies := Path(tempfile.mkdtemp(dir=computer.path / _COPIES)))
        return copies

    def add(self, computer: OwnComputer, paths: list[Path]) -> None:
        folders, self._latest, self.question = {path.parent for path in paths}, paths, None
        self.folders |= folders
        try:
            wording.check_kinds(paths)
            self.read(computer, {})
        except Exception:
            self.question = None
            for copies in (folder for folder in folders if folder.parent == computer.path / _COPIES):
                shutil.rmtree(copies, ignore_errors=True)
            raise

    def read(self, computer: OwnComputer, answers: Mapping[str, str]) -> None:
        """The latest ones, with the answer to any question about them."""
        if self.question:
            self._how[self.question.field] = self.question.answer(answers) or ""
        self.question = None
        try:
            fresh, _ = sitting.read(computer, self._latest, forms.how_to_read(self._how), self._exports)
        except HushcountError as error:
            self.question = forms.ABOUT_A_FILE.get(error.setting)
            if self._how.pop(error.setting, "") or not self.question:  # An answer that did not help is told so.
                raise
        else:
            self._exports += filter(is_export, self._latest)
            self.names += (path.name for path in self._latest)
            self.readings, self._latest = (self.readings or {}) | fresh, []

    def by_name(self, message: str) -> str:
        """The donor knows a file by its name, and not by where it lies."""
        for folder in self.folders:
            message = message.replace(f"{folder}{os.sep}", "")
        return message


def remove_copies(folder: Path) -> None:
    """From a donor's folder, with any that an earlier visit left behind."""
    shutil.rmtree(folder / _COPIES, ignore_errors=True)
