import numpy as np
import polars as pl
import pytest

from hushcount.api import estimate
from hushcount.base.errors import HushcountError
from hushcount.donor import report_file as report_format
from hushcount.donor.report_file import read_reports, write_reports
from hushcount.study.reports import period_end
from support.donating import BLOOM, COUNTS, PULSE, encoded, lock_for, reports_of


@pytest.fixture
def frame():
    return reports_of(lock_for(PULSE), [70] * 50, np.random.default_rng(0))


def test_a_file_gives_back_its_frames_in_batches(tmp_path, frame, monkeypatch):
    monkeypatch.setattr(report_format, "BATCH_ROWS", 32)
    path = tmp_path / "odd [name]*.parquet"
    assert write_reports(iter([frame, frame]), path) == 100
    batches = list(read_reports(path))
    assert [len(batch) for batch in batches] == [32, 32, 32, 4]
    assert pl.concat(batches).equals(pl.concat([frame, frame]))


def test_a_failure_while_writing_keeps_the_old_file(tmp_path, frame):
    def failing():
        yield frame
        raise HushcountError("the cause")

    path = tmp_path / "reports.parquet"
    path.write_text("old")
    with pytest.raises(HushcountError, match="the cause"):
        write_reports(failing(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("measure", [PULSE, COUNTS, BLOOM, COUNTS | {"range": [0, 222]}])
def test_whatever_a_device_sends_is_well_formed(measure):
    lock = lock_for(measure)
    reports = encoded(lock, [-1, 0, 19] * 300, np.random.default_rng(0))
    assert all(period_end(lock, "x", 0, report.tobytes()) for report in reports)


@pytest.mark.parametrize(
    ("measure", "name", "period", "report"),
    [
        (PULSE, "y", 0, bytes(2)),
        (PULSE, "x", 1, bytes(2)),
        (PULSE, "x", -1, bytes(2)),
        (PULSE, "x", 0, bytes(3)),
        (PULSE, "x", 0, b"\xff\x01"),
        (COUNTS, "x", 0, bytes(27) + b"\x20"),  # bit 221 of 0 to 220
        (BLOOM, "x", 0, bytes(5) + b"\x08"),  # cohort 8 of 0 to 7
    ],
)
def test_what_no_device_sends_is_not(measure, name, period, report):
    assert not period_end(lock_for(measure), name, period, report)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda frame, path: path.write_text("person,date\n"), "not a Parquet file of reports"),
        (lambda frame, path: path.touch(), "not a Parquet file of reports"),
        (lambda frame, path: frame.drop("digest").write_parquet(path), "no `digest` column"),
        (lambda frame, path: frame.cast({"donor": pl.Float64}).write_parquet(path), "Float64 in its `donor`"),
        (lambda frame, path: frame.write_parquet(path, metadata={"hushcount.reports": "2"}), "upgrade hushcount"),
        (lambda frame, path: path.mkdir(), "holds no .parquet"),
        (lambda frame, path: None, "there are no reports at"),
    ],
)
def test_a_file_that_is_not_reports_is_refused_with_the_cause(tmp_path, frame, write, message):
    write(frame, tmp_path / "reports.parquet")
    with pytest.raises(HushcountError, match=message):
        estimate(lock_for(PULSE), tmp_path / "reports.parquet")


def test_a_file_that_another_tool_saved_again_is_read_alike(tmp_path, frame):
    frame.cast({"donor": pl.Int64, "period": pl.Int64, "measure": pl.Categorical}).write_parquet(tmp_path / "r.parquet")
    assert pl.concat(read_reports(tmp_path / "r.parquet")).equals(frame)


def test_damaged_bytes_in_a_file_are_refused_or_left_out(tmp_path, frame):
    path, random = tmp_path / "reports.parquet", np.random.default_rng(0)
    write_reports([frame], path)
    sound, refused = path.read_bytes(), 0
    for place in random.integers(len(sound), size=60):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 0xFF]) + sound[place + 1 :])
        try:
            assert estimate(lock_for(PULSE), path).estimates[0].reports <= 50
        except HushcountError:
            refused += 1
    assert refused > 5
