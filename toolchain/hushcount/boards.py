"""Boards and cores as data: boards/NAME.json, which PlatformIO also reads, and boards/cores/NAME.json."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hushcount.base import resources
from hushcount.base.errors import HushcountError


@dataclass(frozen=True, eq=False)
class Core:
    """cortex/timing.py gives the sources of the cycles."""

    name: str  # as GCC's -mcpu spells it
    title: str
    kernels: str  # a key of the compiler's TARGETS
    exception_frame_bytes: int  # the stacked registers, and a word of alignment
    wide_instructions: list[str]  # patterns for the names of the 32-bit instructions that it has
    missing_instructions: list[str]  # and for those of any size that it lacks
    emulated_as: str = ""  # Unicorn's name for a core with the same instructions; none if we cannot price them
    cycles: dict[str, int] = field(default_factory=dict)  # where not the usual number, before any refill
    refill_cycles: int = 0  # after a jump
    immediate_store_cycles: int = 0
    pipelines_loads: bool = False


@dataclass(frozen=True)
class FlashTiming:
    system: str  # a key of SYSTEMS in cortex/timing.py
    wait_states: int  # at the board's clock
    line_bytes: int
    cache_bytes: int = 0  # of a direct-mapped cache of code
    miss_cycles: int = 0  # what a line that it lacks adds


NO_WAITS = FlashTiming("none", 0, 16)


@dataclass(frozen=True)
class Rom:
    """What a boot ROM demands of an image, and what its routines take. A chip without one has the defaults."""

    summed_vectors: int = 0  # This many must add up to zero.
    protection_word: int | None = None  # the address of a word that must stay blank
    caller: str = ""  # the one function that calls the ROM
    stack_bytes: int = 0
    ram_bytes: int = 0  # at the top of RAM


@dataclass(frozen=True)
class BoardStorage:
    medium: str
    block_bytes: int
    erased_by_new_image: bool
    emulated_start: int  # the region of Renode's bus that is kept in a file
    emulated_bytes: int
    blank: int  # each byte, as the chip leaves the factory


@dataclass(frozen=True)
class Power:
    """What the chip alone is stated to draw while it runs, and how to measure it."""

    milliamps: float
    volts: float
    source: str
    marker_pin: str


@dataclass(frozen=True)
class Chip:
    """What the compiler and the emulator need to know of a board."""

    name: str
    core: Core
    flash_bytes: int  # what an image may take, from address 0
    ram_start: int
    ram_bytes: int


@dataclass(frozen=True)
class Board(Chip):
    family: str  # the folder of boards/ with its drivers, in which `chip` is a folder
    chip: str
    clock_hz: int
    firmware_bytes: int  # an upper bound for the serial firmware and the drivers
    title: str
    loader: str  # a key of LOADERS in device/link/flash.py
    usb_id: str  # what its loader knows it by
    power: Power
    flash: FlashTiming
    rom: Rom
    storage: BoardStorage


def _read(folder: Path) -> dict[str, Any]:
    def numbers(fields: dict[str, Any]) -> dict[str, Any]:  # JSON has no hexadecimal.
        return {key: int(value, 16) if str(value).startswith("0x") else value for key, value in fields.items()}

    return {path.stem: json.loads(path.read_bytes(), object_hook=numbers) for path in sorted(folder.glob("*.json"))}


_BOARDS, _CORES = _read(resources.BOARDS), _read(resources.BOARDS / "cores")
NAMES, CORES = tuple(_BOARDS), tuple(_CORES)
(DEFAULT,) = (name for name in NAMES if _BOARDS[name].get("default"))


@cache
def core(name: str) -> Core:
    if name not in _CORES:
        raise HushcountError(f"there is no core {name!r}; choose {' or '.join(_CORES)}")
    return Core(name, **_CORES[name])


def bare(core_name: str) -> Chip:
    """Any chip with that core. Its memory is not known, so it is given more than a model can use."""
    found = core(core_name.lower())
    return Chip(found.title, found, flash_bytes=64 << 20, ram_start=0x2000_0000, ram_bytes=16 << 20)


def board(name: str) -> Board:
    if name.lower() not in _BOARDS:
        raise HushcountError(f"there is no board {name!r}; choose {' or '.join(NAMES)}")
    facts = _BOARDS[name.lower()]
    build, upload = facts["build"], facts["upload"]
    return Board(
        name=name.lower(),
        core=core(build["cpu"]),
        family=build["family"],
        chip=build["mcu"],
        clock_hz=int(build["f_cpu"].rstrip("L")),
        flash_bytes=upload["maximum_size"],
        firmware_bytes=build["firmware_bytes"],
        ram_start=upload["ram_start"],
        ram_bytes=upload["maximum_ram_size"],
        title=facts["name"],
        loader=upload["protocol"],
        usb_id=upload["usb_id"],
        power=Power(**facts["power"]),
        flash=FlashTiming(**facts["flash"]),
        rom=Rom(**facts["rom"]),
        storage=BoardStorage(**facts["storage"]),
    )


def chip(core: str | None, board_name: str | None) -> Chip:
    """What a command's --core and --board name."""
    if board_name is None:
        if core is None:
            raise HushcountError(f"give --core ({', '.join(CORES)}) or --board ({', '.join(NAMES)})")
        return bare(core)
    named = board(board_name)
    if core is not None and bare(core).core is not named.core:
        raise HushcountError(f"the {named.name} has a {named.core.name}, not a {core}; give --core or --board alone")
    return named
