"""Loading the nRF52840 DK. A stand-in for pyOCD reads its arguments with pyOCD's own parser, and loads Renode."""

import dataclasses
import io
import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from intelhex import IntelHex
from pyocd.__main__ import PyOCDTool
from pyocd.utility.cmdline import convert_session_options
from serial.tools import list_ports

from hushcount import boards
from hushcount.base import resources
from hushcount.base.errors import HushcountError
from hushcount.core.device import Budget, Donor
from hushcount.device.image import Binary, build_image
from hushcount.device.link import jlink
from hushcount.device.link.flash import flash
from hushcount.study.benchmarks import study_program
from support.emulated import booted
from support.probe import probe_image
from support.studies import DAY0, drain, make_lock

SPENT = Budget(2_000_000, DAY0 + 7)


@pytest.fixture
def kit(tmp_path, monkeypatch):
    """A DK with two serial ports, which has sent one report."""
    lock, board = make_lock(tmp_path), boards.board("nrf52840")
    chip = booted(build_image(study_program(lock, None, board), board, resources.CACHE / "images" / "jlink"))
    donor = Donor(chip.link, lock)
    donor.enrol(bytes(range(32)), None, (0, 0))
    drain(donor, DAY0 + 7)
    chip.release_port()
    kit = SimpleNamespace(chip=chip, image=chip.image, locked=False, status=lambda: Donor(chip.link, lock).resume())

    def pyocd(*arguments):
        asked = PyOCDTool().build_parser().parse_args(arguments)
        assert (asked.target_override, asked.unique_id, asked.no_config) == ("nrf52840", "1050200001", True)
        if kit.locked and not convert_session_options(asked.options).get("auto_unlock", True):
            return subprocess.CompletedProcess([], 1, "", "NRF52840 APPROTECT enabled: not automatically unlocking")
        chip.load(dataclasses.replace(chip.image, bin=Path(*asked.file)), erase=kit.locked or asked.erase != "sector")
        return subprocess.CompletedProcess([], 0, "", "")

    ports = [SimpleNamespace(device=each, vid=0x1366, serial_number="001050200001") for each in (chip.port, "/zzz")]
    monkeypatch.setattr(jlink, "pyocd", pyocd)
    monkeypatch.setattr(list_ports, "comports", lambda: ports)
    return kit


def test_other_images_come_and_go_and_leave_the_enrolment(kit):
    assert flash(probe_image("nrf52840")) == flash(kit.image) == kit.chip.port
    assert (kit.status().code, kit.status().budget) == ("HC_OK", SPENT)


def test_a_locked_chip_is_erased_only_when_asked_and_gets_its_budget_back(kit):
    kit.locked = True
    with pytest.raises(HushcountError, match="--unlock"):
        flash(kit.image)
    with pytest.raises(HushcountError, match="budget of another study"):
        flash(probe_image("nrf52840"), unlock=True)
    flash(kit.image, unlock=True)
    assert (kit.status().code, kit.status().budget) == ("HC_ERR_NO_KEY", SPENT)


def test_the_drive_gets_the_image_as_intel_hex(kit, tmp_path):
    with pytest.raises(HushcountError, match="not a JLINK drive"):
        flash(kit.image, tmp_path)
    (tmp_path / "Segger.html").touch()
    flash(kit.image, tmp_path)
    assert not (tmp_path / "hushcount.hex").exists(), "it runs that image, and holds a budget"
    kit.chip.load(kit.image, erase=True)
    flash(kit.image, tmp_path)
    assert IntelHex(str(tmp_path / "hushcount.hex")).tobinstr() == kit.image.bin.read_bytes()
    long = random.Random(0).randbytes(140_003)
    assert IntelHex(io.StringIO(jlink.intel_hex(long))).tobinstr() == long


def test_a_binary_for_another_board_is_refused():
    with pytest.raises(HushcountError, match="vectors for the nrf52840"):
        Binary.read(probe_image("lpc1768").bin, boards.board("nrf52840"))
