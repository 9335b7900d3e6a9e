"""Everything that a study needs to compile: the runtime files that it uses, its tables and its models."""

from __future__ import annotations

from pathlib import Path

from hushcount.base import resources
from hushcount.boards import Chip
from hushcount.core.kinds.kind import NoRoom
from hushcount.core.lock import Lock
from hushcount.core.privacy import prio3
from hushcount.device.codegen import fit
from hushcount.device.codegen.kernels import kernel_sources
from hushcount.device.codegen.tables import study_tables, symbols, wirings


def study_sources(lock: Lock, models: Path, board: Chip | None, flash_budget: int | None = None) -> dict[str, str]:
    """For `board`, or in plain C alone. Models get the fastest kernels that leave room for the serial firmware,
    or that keep the study's own code within `flash_budget`."""
    own = (file for wiring in wirings(lock).values() for file in wiring.files)
    files = resources.sources(resources.RUNTIME / "core", "*.[ch]") | {
        file.name: file.read_text("utf-8") for file in own
    }
    files |= study_tables(lock) | kernel_sources(lock)
    if lock.helper and board:  # for firmware that splits its symbols itself
        files |= prio3.sources()

    room = fit.Room.of(lock, board, flash_budget) if board else None
    for kind in dict.fromkeys(type(measure) for measure in lock.measures.values()):
        measures = {symbols(lock)[name]: measure for name, measure in lock.measures.items() if type(measure) is kind}
        try:
            files |= kind.compile_models(measures, models, board, room.for_models if room else None)
        except NoRoom as error:
            assert room is not None
            raise room.refusal(str(error)) from None
    return files
