"""What fits an LPC11U24, and that the sums made before linking are right."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from hushcount import api, boards
from hushcount.core.device import Donor, TooBig
from hushcount.core.kinds.ranking import rankings as rankings_of
from hushcount.device.codegen.program import Room
from hushcount.device.codegen.rankers import emit
from hushcount.device.image import build_image
from hushcount.device.link import bench
from hushcount.study import locking as lock
from hushcount.study.benchmarks import study_program
from hushcount.study.rows import device_rows
from hushcount.study.synthetic import as_table, synthetic_values
from support import emulated
from support.studies import DAY0, PULSE, START, booted, drain, every_kind, make_lock, write_everything

M0 = boards.board("lpc11u24")


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    study = api.load_study(write_everything(tmp_path_factory.mktemp("everything")))
    return study, api.train(study)


def a_week(donor, locked):
    """Seven days of steps, the last of them with a fever."""
    donor.enrol(bytes(range(32)), None, (0, 0))
    for day in range(7):
        values = synthetic_values(["normal"], seed=day) + np.array([0, 3 * (day == 6), 0, 0])
        table = as_table(values, date=START + dt.timedelta(day)).with_columns(date=pl.col("time").dt.date())
        rows = device_rows(locked, table.with_columns(steps=pl.lit(80.0)))
        donor.advance(DAY0 + day)
        donor.add_readings(np.column_stack([rows.minutes, rows.values]))
    return drain(donor, DAY0 + 7), donor.outcome("activity"), donor.outcome("unwell")


def test_one_image_holds_a_full_network_a_distribution_anomalies_and_the_ledger(everything, tmp_path):
    study, training = everything
    locked = lock.current(study)
    assert training.measures["activity"].findings[0].widths["full"] == [7, 64, 128, 64, 10]
    program = study_program(locked, study.models, M0)
    assert "hc_peers0.c" in program.files
    image = build_image(program, M0, tmp_path)
    emulator = emulated.booted(image)

    reports, rank, anomaly = on_board = a_week(Donor(emulator.link, locked), locked)
    with booted(locked, models=study.models) as donor:
        assert on_board == a_week(donor, locked)
    assert len(reports) == 2
    assert rank.value == 1 + np.searchsorted(locked.measures["activity"].ranking.scenarios[0].cuts, 96 * 80_000)
    assert anomaly.alert

    assert 2000 < bench.measure(image, emulator.link).stack_used_bytes <= image.stack_bytes
    assert image.flash_bytes <= 32 * 1024
    assert image.ram_bytes + image.stack_bytes <= 8 * 1024
    assert emulator.complaints() == []


def test_a_study_that_cannot_fit_is_refused_before_linking_with_what_takes_the_room(everything, monkeypatch):
    study, _ = everything
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TooBig, match=r"budget ledger \d,\d+, .*anomaly code.*compress = true"):
        study_program(lock.current(study), study.models, M0, flash_budget=20_000)


def test_more_state_than_the_eeprom_holds_is_refused(tmp_path):
    every_kind(tmp_path)
    many = "".join(f'[measure.m{n}]\nkind = "anomaly"\nreference = "reference.parquet"\n' for n in range(8))
    with pytest.raises(TooBig, match="EEPROM has room for 976"):
        study_program(make_lock(tmp_path, many), None, M0)


@pytest.mark.parametrize("make", [lambda folder: make_lock(folder, PULSE), every_kind], ids=["least", "every kind"])
def test_the_sum_of_the_parts_is_a_close_upper_bound(tmp_path, make):
    locked = make(tmp_path)
    rankings = rankings_of(locked.measures)
    estimate = sum(Room.of(locked, M0, None).taken.values()) + emit(rankings, tmp_path, M0, None).flash_bytes
    assert 0.88 * estimate < build_image(study_program(locked, None, M0), M0, tmp_path).flash_bytes <= estimate
