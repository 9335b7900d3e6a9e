"""Everything that a study needs to compile: the runtime files that it uses, its tables and its models."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import jinja2

from hushcount.base import csource, resources
from hushcount.boards import Board, Chip
from hushcount.core.device import TooBig
from hushcount.core.kinds.ranking import rankings
from hushcount.core.lock import Lock
from hushcount.core.tables import (
    block_bytes,
    identifiers,
    padding,
    state_size,
    state_words,
    study_table,
    symbols,
    wirings,
)
from hushcount.device.codegen.rankers import NoRoom, emit

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_LEDGER = 4080  # with the schedule, the days and ChaCha20
_EACH_MEASURE, _EACH_RELEASE = 48, 100


def render(name: str, **values: object) -> dict[str, str]:
    """One generated file, by name."""
    return {name: _TEMPLATES.get_template(f"{name}.j2").render(**values)}


@dataclass(frozen=True)
class Room:
    """What takes the room in an image, worked out before anything is linked.

    The sizes are those of the M0 at -Os with link-time optimisation, rounded up. A test compares them with real images.
    """

    board: Chip
    flash_bytes: int
    taken: dict[str, int]  # by all but the models

    @classmethod
    def of(cls, lock: Lock, board: Chip, flash_budget: int | None) -> Room:
        taken = {"serial firmware": board.firmware_bytes} if isinstance(board, Board) and not flash_budget else {}
        taken["budget ledger"] = _LEDGER
        taken["encoders"] = sum({r.mechanism.encoder: r.mechanism.code_bytes for r in lock.releases.values()}.values())
        wired = wirings(lock)
        taken |= {f"{lock.measures[name].kind} code": wiring.code_bytes for name, wiring in wired.items()}
        taken["tables"] = sum(_EACH_MEASURE + w.table_bytes for w in wired.values()) + _EACH_RELEASE * len(
            lock.releases
        )
        room = cls(board, flash_budget or board.flash_bytes, {part: size for part, size in taken.items() if size})

        if isinstance(board, Board):
            _check_storage(lock, board)
        if room.for_models < 0:
            raise room.refusal("Use fewer measures or mechanisms")
        return room

    @property
    def for_models(self) -> int:
        return self.flash_bytes - sum(self.taken.values())

    def refusal(self, remedy: str) -> TooBig:
        parts = ", ".join(f"{part} {size:,}" for part, size in sorted(self.taken.items(), key=lambda item: -item[1]))
        return TooBig(
            f"the study does not fit {self.flash_bytes:,} bytes of flash on the {self.board.name} ({parts}): {remedy}"
        )


def _check_storage(lock: Lock, board: Board) -> None:
    if (excess := block_bytes(lock) - board.storage.block_bytes) > 0:
        raise TooBig(
            f"the study stores {state_size(lock):,} bytes of state and the {board.name}'s "
            f"{board.storage.medium} has room for {state_size(lock) - excess}; use fewer measures, or a larger board"
        )


def study_sources(lock: Lock, models: Path, board: Chip | None, flash_budget: int | None = None) -> dict[str, str]:
    """For `board`, or in plain C alone. Models get the fastest kernels that leave room for the serial firmware,
    or that keep the study's own code within `flash_budget`."""
    own = (file for wiring in wirings(lock).values() for file in wiring.files)
    files = resources.sources(resources.RUNTIME / "core", "*.[ch]") | resources.texts(own) | study_tables(lock)
    if lock.helper and board:  # for firmware that splits its symbols itself
        files |= resources.sources(resources.RUNTIME / "shares", "*.[ch]")

    room = Room.of(lock, board, flash_budget) if board else None
    if ranks := rankings({symbols(lock)[name]: measure for name, measure in lock.measures.items()}):
        try:
            files |= emit(ranks, models, board, room.for_models if room else None).files
        except NoRoom as error:
            assert room is not None
            raise room.refusal(str(error)) from None
    return files


def study_tables(lock: Lock) -> dict[str, str]:
    wired = wirings(lock)
    measures = [
        {
            "identifier": word,
            "symbol": symbol,
            "digest": lock.digests[name] if name in lock.releases else None,
            "is_shared": name in lock.shared,
            "state_words": state_words(wired[name]),
        }
        for (name, word), symbol in zip(identifiers(lock.measures).items(), symbols(lock).values(), strict=True)
    ]
    table = study_table(lock, {name: wiring.settings for name, wiring in wired.items()})
    columns = identifiers(lock.columns).values()
    own = {file.name for wiring in wired.values() for file in wiring.files if file.suffix == ".h"}
    headers = ["hc_device.h", "hc_summary.h", *sorted(own)]  # They declare what the tables name.
    header = render(
        "hc_this_study.h", lock=lock, columns=columns, measures=measures, headers=headers, padding=padding(lock)
    )
    tables = csource.definition(table, static=False)
    return header | render("hc_this_study.c", lock=lock, state_size=state_size(lock), tables=tables)
