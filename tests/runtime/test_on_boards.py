"""The same device in Renode, with each chip's own storage."""

from contextlib import nullcontext, suppress

import numpy as np
import pytest

from hushcount import boards
from hushcount.core.device import Donor
from hushcount.cortex import Machine
from hushcount.device.image import build_image
from hushcount.device.link import Refused
from hushcount.study.audit import boards as board_audit
from hushcount.study.benchmarks import study_program
from support import emulated
from support.studies import DAY0, PULSE, booted, drain, enrol, feed, make_lock

KEY = bytes(range(100, 132))
MEASURE = '[measure.{}]\nkind = "{}"\ncolumn = "x"\nrange = [0, 219]\nepsilon = 3\nevery_days = 14\n{}\n'
ENCODERS = (
    MEASURE.format("unary", "counts", "")
    + MEASURE.format("two_stage", "counts", "fixed = true")
    + MEASURE.format("wave", "distribution", "")
)


@pytest.fixture(scope="module")
def lock(tmp_path_factory):
    return make_lock(tmp_path_factory.mktemp("study"), ENCODERS, days=56, total=21)


@pytest.fixture(scope="module", params=boards.NAMES)
def image(request, lock, tmp_path_factory):
    board = boards.board(request.param)
    return build_image(study_program(lock, None, board), board, tmp_path_factory.mktemp("image"))


def through_the_study(donor, between_steps):
    enrol(donor, KEY, fixed=[33_000])
    reports = []
    for day in range(0, 57, 7):
        feed(donor, DAY0 + day, (0, 60 + day), (1, 61.5 + day))
        donor.advance(DAY0 + day + 1)
        between_steps()
        while report := donor.next_report():
            between_steps()
            assert donor.next_report() == report
            donor.acknowledge(report)
            donor.advance(DAY0 + day + 1)
            reports.append(report)
    return reports, donor.resume().budget


def test_a_board_that_keeps_being_reset_reports_what_the_host_does(lock, image):
    with booted(lock) as donor:
        expected = through_the_study(donor, lambda: None)
    assert len(expected[0]) == 4 + 6
    emulator = emulated.booted(image)
    donor = Donor(emulator.link, lock)
    assert through_the_study(donor, emulator.link.reset) == expected
    assert emulator.link.stack_mark() <= image.stack_bytes
    assert emulator.complaints() == []


def test_the_spend_outlives_a_new_image(lock, image, tmp_path):
    emulator = emulated.booted(image)
    donor = Donor(emulator.link, lock)
    enrol(donor)
    drain(donor, DAY0 + 28)
    mirror = donor.resume().budget

    revised = make_lock(tmp_path, PULSE, days=56, total=24)
    emulator.load(build_image(study_program(revised, None, image.board), image.board, tmp_path))
    donor = Donor(emulator.link, revised)
    assert donor.resume().budget == (None if image.board.name == "lpc1768" else mirror)
    assert enrol(donor, mirror=mirror).budget == mirror
    assert [report.period for report in drain(donor, DAY0 + 56)] == [4, 5, 6, 7]


def test_no_command_gives_the_key_back(lock, image):
    link = emulated.booted(image).link
    enrol(Donor(link, lock), KEY)
    Donor(link, lock).advance(DAY0 + 14)
    replies = b""
    for opcode in range(2, 0x27):
        for payload in b"", *(np.uint32(word).tobytes() for word in (0, 1, 2, 3, 2**32 - 1)):
            with suppress(Refused):
                replies += link.request(opcode, payload)
    assert replies
    assert not any(KEY[at : at + 4] in replies for at in range(0, 32, 4))


def test_encoders_match_the_host_in_constant_time_within_their_cycle_limits(image, monkeypatch):
    monkeypatch.setattr(board_audit, "connect", lambda image: nullcontext(emulated.booted(image).link))
    findings = board_audit.findings(image)
    assert len(findings) == 4
    assert all(finding.holds for finding in findings)
    machine = Machine(image.elf, image.board)
    cycles = [machine.call(kernel.symbol, kernel.inputs[0], kernel.out_size).cycles for kernel in image.kernels]
    assert np.all(np.array(cycles) <= [7000, 17_000, 3500])
