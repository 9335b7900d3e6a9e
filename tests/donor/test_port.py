"""The donor's side on a serial port, with an emulated board behind it."""

import polars as pl
import pytest

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.core.member import joining
from hushcount.device.image import build_image
from hushcount.device.link import Emulator
from hushcount.study.firmware import study_program
from support import donors
from support.donors import computer, sync
from support.studies import PULSE, make_lock


def test_a_revision_reflashes_an_lpc1768_and_its_budget_comes_back(tmp_path, monkeypatch):
    board, first = boards.board("lpc1768"), make_lock(tmp_path / "spring", days=42, total=12)
    make_lock(tmp_path / "autumn", name="autumn")
    with Emulator(build_image(study_program(first, None, board), board, tmp_path)) as chip:
        monkeypatch.setattr("hushcount.device.wearing.flash", lambda image, drive, port: chip.load(image))

        def join(study):
            source, out = str(tmp_path / study / "study.lock"), tmp_path / f"{study}.parquet"
            return donors.join(tmp_path / "home", source, to_file=out, board=board.name, port=chip.port)

        join("spring")
        sync(tmp_path / "home", 7, None)
        make_lock(tmp_path / "spring", PULSE, days=21, total=6)
        assert sync(tmp_path / "home", 42, None)[0].spent == 6_000_000
        with pytest.raises(HushcountError, match="enrolled in another study"):
            join("autumn")
    assert pl.read_parquet(tmp_path / "spring.parquet")["period"].to_list() == [0, 1, 2]


def test_changing_boards_erases_the_old_one_and_leaving_says_so_only_once_it_is(tmp_path, monkeypatch):
    board, lock = boards.board("lpc11u24"), make_lock(tmp_path)
    image = build_image(study_program(lock, None, board), board, tmp_path)
    key = bytes(range(100, 132))
    monkeypatch.setattr("hushcount.core.member.session.new_key", lambda: key)

    def join(**device):
        return donors.join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet", **device)

    def holds_the_key(memory):
        return bytes(byte ^ 0xFF for byte in key) in memory.read_bytes()  # The EEPROM's driver inverts.

    with Emulator(image, tmp_path / "plugged.memory") as chip:
        join(board=board.name, port=chip.port)
        assert holds_the_key(tmp_path / "plugged.memory")
        key, first_key = bytes(range(32)), key
        join(board="host")
    key = first_key
    assert not holds_the_key(tmp_path / "plugged.memory")

    port = tmp_path / "ttyACM0"
    with Emulator(image, tmp_path / "unplugged.memory") as chip:
        port.symlink_to(chip.port)
        home = join(board=board.name, port=str(port))
    port.unlink()
    assert not (home / "host.memory").exists()
    key = bytes(range(32))
    with computer(tmp_path / "home").open(join(board="host")) as folder:
        key = first_key
        with pytest.raises(HushcountError, match=r"lpc11u24 that was on .* may still hold a key"):
            joining.leave(folder)
        with Emulator(image, tmp_path / "unplugged.memory") as chip:
            port.symlink_to(chip.port)
            joining.leave(folder)
    assert not holds_the_key(tmp_path / "unplugged.memory")
