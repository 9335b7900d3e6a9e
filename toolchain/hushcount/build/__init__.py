"""From a lock to the C that a device runs."""

from __future__ import annotations

from pathlib import Path

from hushcount import lock as locks
from hushcount import resources
from hushcount.boards import Board
from hushcount.build.builtin import builtin_study
from hushcount.build.fit import TooBig
from hushcount.build.folder import model_program, study_program, write_folder
from hushcount.build.program import Kernel, Program
from hushcount.study.schema import load_study

__all__ = ["Kernel", "Program", "TooBig", "model_program", "program_for", "study_program", "write_folder"]


def program_for(study_path: Path | None, board: Board) -> Program:
    """The program of a study file or a lock, or with None of the built-in study."""
    if study_path and study_path.suffix == ".lock":
        lock = locks.parse_lock(study_path.read_bytes(), study_path)
        return study_program(lock, study_path.parent / "build" / "models", board)
    study = load_study(study_path or builtin_study(resources.CACHE / "builtin"))
    return study_program(locks.current(study), study.models, board)
