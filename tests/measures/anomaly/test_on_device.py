"""An anomaly measure in a study: the lock, the device and the chips."""

import json
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from hushcount import boards
from hushcount.base import csource, resources
from hushcount.base.errors import HushcountError
from hushcount.core.device import MISSING, Donor
from hushcount.core.kinds.anomaly import Detector, detector_table, state_words
from hushcount.core.lock import parse_lock
from hushcount.core.statement import statement
from hushcount.device.codegen.program import Room
from hushcount.device.image import build_image
from hushcount.study.anomaly import host
from hushcount.study.firmware import study_program
from hushcount.study.locking import draft
from hushcount.study.schema import load_study
from hushcount.study.screening.finding import find_anomalies
from hushcount.study.synthetic import as_table, synthetic_curves, synthetic_values
from support import emulated, workloads
from support.studies import DAY0, PULSE, START, booted, drain, enrol, feed, make_lock, write_study

MEASURE = '[measure.day]\nkind = "anomaly"\nreference = "../reference.parquet"\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    synthetic_curves(300)[0].write_parquet(folder / "reference.parquet")
    return folder


@pytest.fixture(scope="module")
def private(folder):
    return make_lock(folder / "private", MEASURE + "epsilon = 20\nevery_days = 2\n", days=8, total=80)


@pytest.fixture(scope="module")
def indexed(folder):
    return make_lock(folder / "indexed", MEASURE + "release_index = true\n" + PULSE)


def live(donor, day, values):
    feed(donor, DAY0 + day, *([15 * at, *(None if np.isnan(v) else v for v in row)] for at, row in enumerate(values)))
    donor.advance(DAY0 + day + 1)
    return donor.outcome("day")


def test_a_period_is_flagged_if_any_scored_day_was_unusual(private):
    normal, fever = synthetic_values(["normal", "level"], seed=1)
    days = [normal, normal, fever, normal, normal[:10], normal[:10], normal, normal[:10]]
    with booted(private) as donor:
        enrol(donor)
        outcomes = [live(donor, day, values) for day, values in enumerate(days)]
        answers = [report.payload[0] for report in drain(donor, DAY0 + 8)]
    assert [outcome.alert for outcome in outcomes] == [False, False, True] + [False] * 5
    assert [outcome.reason for outcome in outcomes] == [0, 0, 0, 0, 1, 1, 0, 1]
    assert answers == [0, 1, 2, 0]  # 2 is "no data"; at this ε the noise is negligible
    assert all(outcome.shown == b"" for outcome in outcomes)


def test_without_the_key_there_is_no_index_anywhere(private):
    assert private.indexes == {}
    assert "index" not in private.to_json() + " ".join(statement(private))
    assert "hc_anomaly_index.c" not in study_program(private, None, boards.board("lpc11u24")).files


def test_with_the_key_the_statement_says_what_is_given_away(folder, indexed):
    alone = make_lock(folder / "alone", MEASURE + "release_index = true\n")
    for lock in alone, indexed:
        assert lock.indexes["day"].every_days == 7
        assert lock.sends_anything
        assert lock.calendar.end("day", 1) == DAY0 + 14
        text = " ".join(statement(lock))
        assert "no privacy guarantee" in text
        for promise in ("None of these depends", "only to you", "No report leaves", "Your readings, your key"):
            assert promise not in text


@pytest.mark.parametrize("name", boards.NAMES)
def test_a_board_scores_and_hashes_as_the_command_does(indexed, name, tmp_path):
    values = synthetic_values(["normal", "amplitude", "shift"], seed=2)
    values[1, 20:45] = values[2, ::3, 1] = np.nan
    values[0, 5, 0] = 0  # an implausible heart rate
    expected = find_anomalies(as_table(values, date=START), lock=indexed)
    board = boards.board(name)
    image = build_image(study_program(indexed, None, board), board, tmp_path)
    emulator = emulated.booted(image)
    donor = Donor(emulator.link, indexed)
    enrol(donor)
    outcomes = [live(donor, day, each) for day, each in enumerate(values)]
    assert [outcome.value / 1000 for outcome in outcomes] == expected.table["score"].to_list()
    assert [outcome.alert for outcome in outcomes] == [False, True, True]
    assert [outcome.shown for outcome in outcomes] == list(map(bytes, expected.indexes))
    assert live(donor, 3, values[0, :5]).shown == bytes(32)
    assert emulator.link.stack_mark() <= image.stack_bytes
    assert image.flash_bytes <= sum(Room.of(indexed, board, None).taken.values())


@pytest.mark.parametrize("counts", [False, True])
def test_a_day_is_within_its_limits_on_the_m0(tmp_path, counts):
    board = boards.board("lpc11u24")
    lock = workloads.locked(tmp_path, counts=counts)
    assert len(lock.measures["day"].detector.centres) == 4
    flash, ram, cycles, _ = workloads.cost_of_a_day(lock, board)
    assert flash <= 2500
    assert ram <= 512
    assert cycles <= 70_000
    assert workloads.cost_of_a_day(workloads.locked(tmp_path, "release_index = true", counts), board)[0] <= flash + 1000


def test_features_are_block_means_and_roughness(private):
    detector = private.measures["day"].detector
    readings = (synthetic_values(["normal"], seed=3) * 1000).round().astype(np.int32)
    readings[0, 14:28, 2] = MISSING
    found = host.features(detector, readings).reshape(4, 8)
    for sensor, own, row in zip(detector.sensors, readings[0].T, found, strict=True):
        levels = np.where(own == MISSING, np.nan, (own.astype(int) - sensor.origin) >> sensor.shift)
        means = [levels[np.arange(96) * 7 // 96 == block].mean() for block in range(7)]
        assert row[:7].tolist() == np.nan_to_num(np.floor(means) + 1).tolist()
        changes = np.nan_to_num(np.abs(np.diff(levels)), nan=sensor.roughness)
        assert row[7] / 256 == pytest.approx(np.log2(changes.mean() + 3 / 8 * sensor.roughness), abs=0.1)


@pytest.mark.parametrize(
    "change",
    [
        {"samples": 97},
        {"blocks": 16},
        {"sensors": []},
        {"gains": [2**15] * 32},
        {"middles": [0] * 31},
        {"directions": [[23] * 32]},
        {"centres": []},
        {"centres": [[128] * 32]},
        {"handicaps": [0] * 9},
        {"threshold": "0}; evil()"},
        {"index": {"seed": 1, "gain": 1, "threshold": 1}},
    ],
)
def test_a_lock_with_an_unsound_detector_is_refused(private, change):
    content = json.loads(private.to_json())
    content["measures"]["day"]["detector"] |= change
    with pytest.raises(HushcountError, match="not a sound lock"):
        parse_lock(json.dumps(content).encode(), "it")


_EXTREME_DAYS = """
int main(void)
{
    static const uint8_t columns[32];
    const hc_measure measure = {.settings = &worst, .columns = columns, .shown_size = 32};
    for (uint16_t day = 1; day < 5; day++) {
        static struct { hc_progress progress; uint32_t words[WORDS]; } state;
        for (uint16_t minute = 0; minute < 1440; minute++) {
            int32_t value = day == 1 || (day == 2 && minute % 2) ? INT32_MAX : -INT32_MAX;
            if (day == 3 && minute > 9) value = HC_MISSING;
            hc_anomaly_add_row(&measure, &state.progress, &(hc_row){&value, day, minute});
        }
        hc_index_end_day(&measure, &state.progress, day, (hc_wearer){0, 0});
        if (state.progress.outcome.reason) return 1;
    }
}
"""


@pytest.mark.parametrize(("sensors", "shift"), [(1, 0), (32, 32)])
def test_the_most_extreme_detector_cannot_overflow_the_c(tmp_path, sensors, shift):
    sensor = {"least": 1 - 2**31, "most": 2**31 - 1, "origin": 1 - 2**31, "shift": shift, "reach": 255}
    sensor |= {"roughness": 32767, "changes": 1440}
    fields = Detector.blank(sensors, indexed=True).model_dump() | {
        "blocks": 64 // sensors - 1,
        "sensors": [sensor] * sensors,
        "middles": [0 if shift else 65535] * 64,
        "gains": [32767] * 64,
        "directions": [[16, -16] * 32, [127] + [0] * 63] * 8,
        "centres": [[-127 if shift else 127] * 64],
        "handicaps": [2**26],
        "gap": 65535,
        "gain": 65535,
        "index": {"seed": 2**32 - 1, "gain": 2**14, "threshold": 0},
    }
    detector = Detector(**fields)
    with pytest.raises(ValidationError):
        Detector(**fields | {"handicaps": [2**26 + 1]})
    head = f'#include "hc_anomaly_index.h"\n#define WORDS {state_words(detector)}\n'
    (tmp_path / "main.c").write_text(head + csource.definition(detector_table(detector, "worst")) + _EXTREME_DAYS)
    units = [*resources.RUNTIME.rglob("hc_anomaly*.c"), resources.RUNTIME / "core" / "hc_column.c"]
    flags = [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover",
        *(f"-I{part}" for part in resources.RUNTIME.iterdir()),
    ]
    subprocess.run(["cc", *flags, "main.c", *units], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


def test_a_reference_of_few_people_is_not_published(tmp_path):
    synthetic_curves(29)[0].write_parquet(tmp_path / "reference.parquet")
    with pytest.raises(HushcountError, match="at least 30"):
        make_lock(tmp_path / "study", MEASURE)


def test_hours_that_one_person_covers_are_not_published(tmp_path):
    values = synthetic_values(["normal"] * 40)
    values[1:, :14] = np.nan
    as_table(values).write_parquet(tmp_path / "reference.parquet")
    detector = make_lock(tmp_path / "study", MEASURE).measures["day"].detector
    assert (detector.first_minute, detector.samples) == (180, 84)  # from the hour in which the others begin


def test_a_study_can_be_planned_before_it_has_a_reference(tmp_path):
    lock = draft(load_study(write_study(tmp_path / "study", MEASURE + "epsilon = 2\nrelease_index = true")))
    assert "no privacy guarantee" in " ".join(statement(lock))


def test_reading_a_lock_loads_no_tables(folder, private):
    script = "import sys; from hushcount.core.lock import parse_lock; parse_lock(sys.stdin.buffer.read(), ''); "
    script += "assert not {'polars', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], input=private.to_json().encode(), check=True)
