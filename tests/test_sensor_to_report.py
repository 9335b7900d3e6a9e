"""The example in examples/active_minutes, against TensorFlow Lite Micro and the runtime on this computer."""

import runpy
from pathlib import Path

import numpy as np
import tflite

from hushcount import api
from hushcount.study import locking as lock
from support.studies import DAY0, booted, drain
from support.tflite_micro_oracle import tflite_micro_outputs

EXAMPLE = Path(__file__).parents[1] / "examples" / "active_minutes"
KEY = bytes(range(32))


def test_windows_become_the_reports_that_the_host_gives(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr("secrets.token_bytes", lambda size: KEY[:size])
    days, reports = runpy.run_path(str(EXAMPLE / "run.py"))["main"](tmp_path)
    printed = capsys.readouterr().out
    assert "a year out is refused" in printed and "ε = 6 spent" in printed

    model, locked = (tmp_path / "motion.tflite").read_bytes(), lock.current(api.load_study(tmp_path / "study.toml"))
    graph = tflite.Model.GetRootAs(model, 0).Subgraphs(0)
    scaling = graph.Tensors(graph.Inputs(0)).Quantization()
    with booted(locked) as donor:
        donor.enrol(KEY, None, (0, 0))
        for number, (windows, counted) in enumerate(days):
            steps = windows.reshape(len(windows), -1) / 1000 / scaling.Scale(0) + scaling.ZeroPoint(0)
            scores = tflite_micro_outputs(model, steps.round().clip(-128, 127).astype(np.int8))
            assert abs(counted - np.sum(scores[:, 1] > scores[:, 0])) <= 1  # The firmware scales in fixed point.
            assert 0.3 < counted / len(windows) < 0.7
            donor.advance(DAY0 + number)
            donor.add_readings([[0, 1000 * counted]])
        expected = [(report.period, report.payload.hex()) for report in drain(donor, DAY0 + 3)]
    assert [(report["period"], report["report"]) for report in reports] == expected
    assert len(expected) == 3
