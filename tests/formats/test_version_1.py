"""Files as release 0.1.0 stored them, all of synthetic people. Neither they nor these expectations may change."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from hushcount import api, boards
from hushcount.core.device import Budget, Donor
from hushcount.core.lock import Lock
from hushcount.device.image import build_image
from hushcount.device.link import Emulator
from hushcount.donor import folder as donor_folder
from hushcount.study import locking as lock
from hushcount.study.firmware import study_program
from hushcount.study.servers.store import Store, batches
from support.studies import DAY0, drain


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "1")


@pytest.fixture
def locked(folder):
    return lock.current(api.load_study(folder / "study.toml"))


def test_the_study_file_and_its_lock_keep_their_digests_and_epsilon(locked):
    assert locked.id.startswith("0fdfd639af5b7984e46d5b4a7ce56840")
    assert locked.digests["pulse"] == "283d0b3d669ea985"
    assert locked.digests["unwell"] == "84af3b0a5718e4bc"
    assert locked.schedule.most_spent == 29_984_374


def test_a_report_file_is_read_whole(folder):
    results = api.estimate(folder / "study.toml", folder / "reports.parquet")
    assert (sum(estimate.reports for estimate in results.estimates), results.left_out) == (6107, [])
    assert results.by_measure["pulse"][0].mean.value == pytest.approx(68.5, abs=5)


def test_the_store_keeps_its_tokens_locks_and_reports(folder, locked):
    with closing(Store(folder / "study.sqlite")) as store:
        donor, *_ = store.invited("41f196213ec5bd824b1bff8066b3917d78fd6b45005cb561")
        assert store.remember(Lock.model_validate(locked.model_dump() | {"days": 63}))[0].digests == locked.digests
    (frame,) = batches(folder / "study.sqlite")
    assert frame.rows() == [(donor, "pulse", "283d0b3d669ea985", 0, "north", b"\x40\x00")]


def test_the_donors_record_keeps_its_mirror_outbox_and_results(folder, locked):
    with donor_folder.opened(folder) as donor:
        assert donor.mirror == Budget(5_984_374, DAY0 + 7)
        assert [entry.state for entry in donor.outbox()] == ["filed"] * 5
        assert donor.outcomes("activity")[-1].value == 7
        assert donor.lock(donor.settings.agreed).id == locked.id
        assert donor.settings.wearer.fixed == {"watch": "x"}


def test_a_devices_record_keeps_its_budget_week_and_the_bytes_of_its_reports(folder, locked):
    """Different bytes for a report that may have been sent would be a second look at the same answer."""
    board = boards.board("lpc11u24")
    with Emulator(build_image(study_program(locked, None, board), board, folder), folder / "lpc11u24.memory") as chip:
        donor = Donor(chip.link, locked)
        assert donor.resume().budget == Budget(5_984_374, DAY0 + 13)
        assert donor.outcome("activity").value == 7
        assert [(report.measure, report.period, report.payload.hex()) for report in drain(donor, DAY0 + 14)] == [
            ("activity", 0, "2a03"),
            ("sleep", 0, "51110a10420000"),
            ("watch", 0, "f36ebbd7bd56f7cedf91b7fe68dfbf980f"),
            ("unwell", 0, "0200"),
            ("activity", 1, "5102"),
            ("pulse", 1, "3400"),
            ("sleep", 1, "00123b55108200"),
            ("watch", 1, "9465a6b6d1edf614977df872fa56bdad0f"),
            ("resting", 1, "0200"),
            ("unwell", 1, "0100"),
        ]
