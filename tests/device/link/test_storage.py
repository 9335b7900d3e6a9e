import random
import stat
import struct
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from hushcount.base.errors import HushcountError
from hushcount.device.link import Emulator, Refused, connect, renode
from support.probe import Op, probe_image

LINE = bytes(range(16))
BLANK = b"\xff" * 16
RAM, SECTOR_24, KHZ = 0x1000_1000, 0x5_0000, 96_000


def read(link, offset, size=16):
    return link.request(Op.READ, struct.pack("<II", offset, size))


def write(link, offset, data):
    link.request(Op.WRITE, struct.pack("<Ix", offset) + data)


def erase(link, block):
    link.request(Op.ERASE, struct.pack("<I", block))


def iap(link, *words, code=Op.RAW_IAP):
    return int.from_bytes(link.request(code, struct.pack("<5I", *words, *[0] * (5 - len(words)))), "little")


def test_storage_behaves_as_four_blocks_of_nor_flash(board):
    link, data = board.link, random.Random(0).randbytes(720)
    size, blocks = struct.unpack("<II", link.request(Op.GEOMETRY))
    assert (size, blocks) == (board.image.board.storage.block_bytes, 4)
    for block in range(blocks):
        assert read(link, block * size) == BLANK
        write(link, block * size, LINE)
        write(link, block * size + 16, data)  # It shares its first page with the line before, and crosses two more.
        write(link, (block + 1) * size - 16, LINE)
    erase(link, 2)
    link.reset()
    for block in range(blocks):
        start = block * size
        found = read(link, start) + b"".join(read(link, start + at, 240) for at in (16, 256, 496))
        found += read(link, start + size - 16)
        assert found == (b"\xff" * len(found) if block == 2 else LINE + data + LINE)
    assert board.complaints() == []
    assert link.stack_mark() <= board.image.stack_bytes


def test_nothing_past_the_end_of_storage_is_touched(board):
    size, blocks = struct.unpack("<II", board.link.request(Op.GEOMETRY))
    for attempt, arguments in ((read, [size * blocks]), (write, [size * blocks, LINE]), (erase, [blocks])):
        with pytest.raises(Refused, match="HC_ERR_STORAGE"):
            attempt(board.link, *arguments)


def test_a_write_that_does_not_read_back_fails(m3):
    write(m3.link, 0, LINE)
    with pytest.raises(Refused, match="HC_ERR_STORAGE"):
        write(m3.link, 0, BLANK)  # The ROM reports success, and leaves the line as it was.


@pytest.mark.parametrize(
    ("prepared", "command", "status", "rule"),
    [
        (False, (51, SECTOR_24, RAM, 256, KHZ), 9, "not prepared"),
        (False, (52, 24, 24, KHZ), 9, "not prepared"),
        (True, (51, SECTOR_24 + 16, RAM, 256, KHZ), 3, "256-byte boundary"),
        (True, (51, SECTOR_24, RAM + 1, 256, KHZ), 2, "word-aligned"),
        (True, (51, SECTOR_24, RAM, 16, KHZ), 6, "size"),
        (True, (51, SECTOR_24, 0x100, 256, KHZ), 4, "not in RAM"),
        (True, (51, SECTOR_24, RAM, 256, 4000), 11, "clock"),
        (True, (61, 0, RAM, 16, KHZ), 1, "no such command"),
    ],
)
def test_the_emulated_rom_enforces_the_manuals_rules(m3, prepared, command, status, rule):
    if prepared:
        assert iap(m3.link, 50, 24, 24) == 0
    assert iap(m3.link, *command) == status
    assert rule in m3.complaints()[-1]


def test_the_emulated_rom_refuses_unmasked_interrupts_and_a_line_programmed_twice(m3):
    assert iap(m3.link, 50, 24, 24, code=Op.UNMASKED_IAP) != 0
    write(m3.link, 0, LINE)
    with pytest.raises(Refused):
        write(m3.link, 0, bytes(16))
    unmasked, twice = m3.complaints()
    assert "not masked" in unmasked and "programmed twice" in twice


def test_a_new_image_erases_only_the_lpc1768s_storage(board):
    first = board.image
    write(board.link, 0, LINE)
    board.load(first)
    assert read(board.link, 0) == LINE
    board.load(probe_image(first.board.name, "revised"))
    assert board.link.hello().build_id != first.build_id
    assert read(board.link, 0) == (BLANK if first.board.name == "lpc1768" else LINE)


WRITER = """
import struct, sys
from pathlib import Path
from support.probe import Op, probe_image
from hushcount.device.link import connect
with connect(probe_image("lpc1768"), memory=Path(sys.argv[1])) as link:
    link.request(Op.WRITE, struct.pack("<Ix", 32) + bytes(range(16)))
    print("written", flush=True)
    sys.stdin.read()
"""


def test_memory_outlives_a_killed_process_and_renode_does_not(tmp_path):
    memory, image = tmp_path / 'a donor\'s "$files"' / "memory", probe_image("lpc1768")
    command = [sys.executable, "-c", WRITER, memory]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=PIPE, stdout=PIPE, text=True) as writer:
        assert writer.stdout.readline() == "written\n"
        (emulator,) = psutil.Process(writer.pid).children()
        assert emulator.net_connections("inet") == []
        with pytest.raises(HushcountError, match="another emulated board"), Emulator(image, memory):
            pass
        writer.kill()
    psutil.wait_procs([emulator], timeout=10)
    assert not emulator.is_running() or emulator.status() == psutil.STATUS_ZOMBIE

    assert stat.S_IMODE(memory.stat().st_mode) == 0o600
    with connect(image, memory=memory) as link:
        assert read(link, 32) == LINE


def test_a_file_that_is_not_this_boards_memory_is_left_alone(tmp_path):
    memory = tmp_path / "memory"
    renode.prepare_memory(memory, probe_image("lpc11u24"))
    before = memory.read_bytes()
    with pytest.raises(HushcountError, match="not the memory of an emulated lpc1768"):
        renode.prepare_memory(memory, probe_image("lpc1768"))
    assert memory.read_bytes() == before
