"""Made-up traces in the meters' layouts, with energies worked out by hand."""

import json
import tracemalloc

import numpy as np
import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.device.energy import measure_trace, trace

# 10 kHz. Idle is 0.5 mA; 20 ms at 3.5 mA and 5 ms at 6.5 mA. At 3 V: 210 and 97.5 µJ, of which 180 and 90 above idle.
MILLIAMPS = np.repeat([0.5, 3.5, 0.5, 6.5, 0.5], [300, 200, 400, 50, 100])
ROWS = [(12.5 + n / 10_000, each / 1000, int(each > 1)) for n, each in enumerate(MILLIAMPS.tolist())]
EXPECTED = [(0.02, 210, 180), (0.005, 97.5, 90)]


def ppk(row=lambda t, i, m: f"{t * 1e3:.2f},{i * 1e6:.3f},{m}1000000", heading="Timestamp(ms),Current(uA),D0-D7"):
    return "\n".join([heading, *(row(*each) for each in ROWS)]) + "\n"


def measured(tmp_path, text, volts=3.0):
    (tmp_path / "trace.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    windows = measure_trace(tmp_path / "trace.csv", volts)
    return np.array([(w.seconds, w.microjoules, w.above_idle_microjoules) for w in windows])


JOULESCOPE = ppk(
    lambda t, i, m: f"{t:.6f},{i:g},3.0,{m:.1f},1",
    "# timestamp,JS220-01.current,JS220-01.voltage,JS220-01.gpi[0],JS220-01.gpi[1]",
)
LAYOUTS = {
    "ppk2": ppk(),
    "separate channels": ppk(lambda t, i, m: f"{t * 1e3},{i * 1e6},{m},{1 - m}", "Timestamp(ms),Current(uA),D0,D1"),
    "pyjls": JOULESCOPE,
    "other units": ppk(lambda t, i, m: f"{m},{i * 1e3},{t * 1e6}", "D0,Current [mA],Time (µs)"),
    "windows": "\ufeffMy run\r\n\r\n" + ppk().replace("\n", "\r\n") + ",,\r\n",
    "old mac": ppk().replace("\n", "\r"),
    "zeros dropped": ppk().replace(",01000000", ",1000000"),
    "decimal comma": ppk().replace(",", ";").replace(".", ","),
    "thousands": ppk(lambda t, i, m: f'"{t * 1e3:,.2f}", "{i * 1e6:,.3f}", {m}0000000'),
    "unknown state": ppk().replace("12540.00,3500.000,1", "12540.00,3500.000,-"),
    "dropped samples": ppk().replace("12540.00,3500.000,11000000\n", "").replace("12541.00,3500.000", "12541.00,NaN"),
}


@pytest.mark.parametrize("block", [trace.BLOCK_BYTES, 997])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_windows_however_it_is_cut(tmp_path, monkeypatch, layout, block):
    monkeypatch.setattr(trace, "BLOCK_BYTES", block)
    assert measured(tmp_path, LAYOUTS[layout]) == pytest.approx(np.array(EXPECTED))


def test_a_traces_own_voltage_is_used_unless_one_is_given(tmp_path):
    assert measured(tmp_path, JOULESCOPE, None) == pytest.approx(np.array(EXPECTED))
    assert measured(tmp_path, JOULESCOPE, 1.5)[0, 1] == pytest.approx(105)


def test_averaging_rows_as_pyjls_does_changes_nothing(tmp_path):
    means = np.array(ROWS).reshape(-1, 7, 3).mean(axis=1)
    text = "# time,a.current,a.gpi[0]\n" + "".join(f"{t},{i},{m}\n" for t, i, m in means)
    assert measured(tmp_path, text) == pytest.approx(np.array(EXPECTED))


def test_idle_is_taken_beside_each_window_and_counts_its_pulses(tmp_path, monkeypatch):
    """A boot at 9 mA, then an idle that is 1 mA on average, and later one of 2 mA."""
    monkeypatch.setattr(trace, "BLOCK_BYTES", 997)
    parts = [([9] * 500, 0), ([0, 0, 0, 0, 5] * 100, 0), ([4] * 100, 1), ([1] * 500, 0), ([2] * 500, 0), ([4] * 100, 1)]
    rows = [(each, marker) for currents, marker in parts for each in currents]
    text = "Time(ms),Current(mA),D0\n" + "".join(f"{n},{each},{marker}\n" for n, (each, marker) in enumerate(rows))
    assert measured(tmp_path, text, 1) == pytest.approx(np.array([(0.1, 400, 300), (0.1, 400, 200)]), rel=0.005)
    assert [window.whole for window in measure_trace(tmp_path / "trace.csv", 1)] == [True, False]


@pytest.mark.parametrize(
    ("text", "volts", "problem"),
    [
        (ppk(), None, "no voltage"),
        (ppk(), float("nan"), "--volts is nan"),
        (JOULESCOPE.replace(",3.0,", ",0.001,"), None, "no supply voltage"),
        ("", 3, "no headings"),
        (b"PK\3\4\0\0\xff", 3, "export the recording as CSV"),
        (ppk().partition("\n")[0], 3, "no samples"),
        (ppk().replace("(uA)", ""), 3, "unit of 'Current'"),
        (ppk().replace("D0-D7", "Logic"), 3, "no column for the marker"),
        (ppk().replace("Timestamp(ms)", "n"), 3, "no column of times"),
        (ppk().replace(",11", ",01"), 3, "never high"),
        (ppk().replace(",01", ",11"), 3, "never low"),
        (ppk().replace("12540.00,3500.000", "12540.00,lots"), 3, "line 402: 'lots'"),
        (ppk().replace("12540.00,3500.000,1", "12540.00,3500.000,7"), 3, "line 402: '71000000'"),
        (ppk().replace("12540.00,3500.000", "12540.00,3500,000"), 3, "line 402: 4 cells"),
        (ppk().replace("12540.00", "12.00"), 3, "line 402: the time goes back"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_trace_that_cannot_be_trusted_is_refused_with_the_cause(tmp_path, text, volts, problem):
    with pytest.raises(HushcountError, match=problem):
        measured(tmp_path, text, volts)


def test_memory_does_not_grow_with_the_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "BLOCK_BYTES", 1 << 16)
    peaks = []
    for rows in 40_000, 400_000:
        n = np.arange(rows)
        table = pl.DataFrame({"Timestamp(ms)": 10 * n, "Current(uA)": 1.5, "D0": (n // 10 == 7).astype(int)})
        table.write_csv(tmp_path / "long.csv")
        tracemalloc.start()
        assert len(measure_trace(tmp_path / "long.csv", 3)) == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_the_command_prints_json_and_replaces_only_its_own_plot(tmp_path, hushcount):
    (tmp_path / "t.csv").write_text(ppk())
    result = hushcount("energy", "t.csv", "--volts", 3, "--json", "--plot", "t.png", cwd=tmp_path)
    keys = ("seconds", "microjoules", "above_idle_microjoules")
    found = [[window[key] for key in keys] for window in json.loads(result.stdout)["windows"]]
    assert np.array(found) == pytest.approx(np.array(EXPECTED))
    assert "180.000" in hushcount("energy", "t.csv", "--volts", 3, "--plot", "t.png", cwd=tmp_path).stdout
    (tmp_path / "t.png").write_bytes(b"a photograph")
    hushcount("energy", "t.csv", "--volts", 3, "--plot", "t.png", cwd=tmp_path, refused=True)


def pyjls_csv(samples, count, hertz=1e6):
    """As `pyjls csv` 0.17 writes a recording whose second quarter is marked, at 5 mA against 1 mA."""
    marked, count = (np.arange(samples) * 4 // samples == 1).astype(float), min(count, samples - 1)
    high = marked[: (samples - 1) // count * count].reshape(count, -1).mean(axis=1)
    rows = zip(np.linspace(0, (samples - 1) / hertz, count), high, strict=True)
    return "# timestamp,a.current,a.gpi[0]\n" + "".join(f"{t:.6f},{(1 + 4 * m) / 1e3:e},{m:.3f}\n" for t, m in rows)


@pytest.mark.parametrize("count", [300, 1000, 1501, 2000, 3000, 3900])
def test_a_count_that_stretches_time_is_refused(tmp_path, count):
    with pytest.raises(HushcountError, match="--count 1000000000000"):
        measured(tmp_path, pyjls_csv(4000, count))


@pytest.mark.parametrize(("count", "hertz"), [(10**12, 2e6), (10**12, 1e6), (10**12, 100_003), (444, 1e6), (333, 1e6)])
def test_a_count_that_keeps_time_gives_the_energy(tmp_path, count, hertz):
    seconds = 1000 / hertz
    expected = [(seconds, seconds * 15_000, seconds * 12_000)]
    assert measured(tmp_path, pyjls_csv(4000, count, hertz)) == pytest.approx(np.array(expected), rel=0.01)
