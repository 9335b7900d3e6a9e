import dataclasses
import os
import termios
from types import SimpleNamespace

import pytest
import serial
from serial.tools import list_ports

from hushcount.base.errors import HushcountError
from hushcount.device.link import flash as flashing
from hushcount.device.link.flash import flash
from support.emulated import booted
from support.probe import probe_image

CODES = {"lpc1768": "1010", "lpc11u24": "1040"}


def make_drive(folder, name):
    folder.mkdir(parents=True)
    url = f"http://mbed.org/start?auth={CODES[name]}00000000000000000002F7F0&loader=11972&firmware=141212"
    (folder / "MBED.HTM").write_text(f'<html><head><meta http-equiv="refresh" content="0; url={url}"/></head></html>')
    return folder


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Put a mock interface chip before an emulated board: a break makes it load the drive's newest .bin."""
    monkeypatch.setattr(flashing, "MOUNT_POINTS", (f"{tmp_path}/*",))
    monkeypatch.setattr(list_ports, "comports", list)

    def plug(board):
        name = board.image.board.name
        drive = make_drive(tmp_path / "My MBED 1.0", name)

        def on_break(_):
            newest = max(drive.glob("*.bin"), key=os.path.getmtime)
            board.load(dataclasses.replace(board.image, bin=newest))

        port = SimpleNamespace(device=board.port, serial_number=f"{CODES[name]}abcdef")
        monkeypatch.setattr(serial.Serial, "send_break", on_break)
        monkeypatch.setattr(list_ports, "comports", lambda: [port])
        board.release_port()
        return drive

    return plug


@pytest.mark.parametrize("name", CODES)
def test_flash_finds_the_board_loads_it_and_removes_only_its_own_old_images(name, plug_in):
    board = booted(probe_image(name))
    drive, first = plug_in(board), board.image
    (drive / "blinky.bin").write_bytes(b"the user's")
    os.utime(drive / "blinky.bin", (0, 0))
    revised = probe_image(first.board.name, "revised")
    flash(first)
    assert flash(revised) == board.port
    assert {path.name for path in drive.iterdir()} == {"MBED.HTM", "blinky.bin", f"hushcount-{revised.build_id}.bin"}
    assert board.link.hello().build_id == revised.build_id


def test_the_image_that_is_already_loaded_is_not_copied_again(m3, plug_in):
    drive, image = plug_in(m3), m3.image
    flash(image)
    (copied,) = drive.glob("*.bin")
    before = copied.stat()
    flash(image, drive, m3.port)
    assert (copied.stat().st_ino, copied.stat().st_mtime) == (before.st_ino, before.st_mtime)


@pytest.mark.parametrize("can_be_ended", [True, False])
def test_a_break_that_fails_is_ended_or_left_to_the_reset_button(m3, plug_in, monkeypatch, capsys, can_be_ended):
    plug_in(m3)
    restart, revised = serial.Serial.send_break, probe_image("lpc1768", "revised")

    def fail(_):
        raise termios.error(32, "Broken pipe")

    def set_break(port, level):
        assert not level
        restart(port)
        if not can_be_ended:
            raise BrokenPipeError

    monkeypatch.setattr(serial.Serial, "send_break", fail)
    monkeypatch.setattr(serial.Serial, "break_condition", property(fset=set_break))
    flash(revised)
    assert m3.link.hello().build_id == revised.build_id
    assert ("press the board's reset button" in capsys.readouterr().err) != can_be_ended


def test_a_board_that_keeps_its_old_image_is_reported_with_the_cause(m3, plug_in, monkeypatch):
    drive = plug_in(m3)
    monkeypatch.setattr(flashing, "BOOT_SECONDS", 0.5)
    (drive / "future.bin").write_bytes(m3.image.bin.read_bytes())
    os.utime(drive / "future.bin", (2**32, 2**32))
    with pytest.raises(HushcountError, match=r"newest file, which is .*future\.bin"):
        flash(probe_image("lpc1768", "revised"))


def test_the_wrong_board_a_plain_folder_or_a_missing_port_changes_nothing(plug_in, tmp_path):
    image = probe_image("lpc1768")
    with pytest.raises(HushcountError, match="plug in an mbed LPC1768"):
        flash(image)
    with pytest.raises(HushcountError, match=r"no MBED\.HTM"):
        flash(image, tmp_path)
    make_drive(tmp_path / "small", "lpc11u24")
    with pytest.raises(HushcountError, match="belongs to an lpc11u24, and the image is for the lpc1768"):
        flash(image)
    make_drive(tmp_path / "large", "lpc1768")
    with pytest.raises(HushcountError, match="no serial port"):
        flash(image)
    with pytest.raises(HushcountError, match="cannot open the serial port"):
        flash(image, port=str(tmp_path / "ttyACM0"))
    make_drive(tmp_path / "second", "lpc1768")
    with pytest.raises(HushcountError, match="several boards"):
        flash(image)
    assert list(tmp_path.rglob("*.bin")) == []
