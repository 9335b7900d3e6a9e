import numpy as np
import pytest

from hushcount.base import resources
from hushcount.study.audit import audit
from hushcount.study.audit.noise import FALSE_ALARM, _misfits, limits
from support.studies import every_kind, make_lock

MEASURES = {
    name: f'[measure.{name}]\nkind = "counts"\ncolumn = "{name}"\nepsilon = 3\n{keys}\n'
    for name, keys in {
        "unary": "range = [0, 219]",
        "grr": 'range = [1, 10]\nmechanism = "grr"',
        "subset": "range = [1, 30]",
        "wave": 'range = [0, 219]\nmechanism = "square_wave"',
        "rappor": 'range = [0, 219]\nmechanism = "rappor"',
        "fixed": "range = [0, 9]\nfixed = true",
        "bloom": "range = [0, 1]\nrappor = {k = 64, cohorts = 2}",
        "strings": "text = true\nrappor = {k = 24, h = 2, cohorts = 4, p = 0.125, q = 0.875}",
    }.items()
}


def broken(lock, **options):
    return {(f.subject, f.promise) for f in audit(lock, None, samples=30_000, seed=0, **options) if not f.holds}


@pytest.mark.parametrize("width", [1, 7, 8, 9, 31, 32, 33, 220])
def test_every_width_passes(tmp_path, width):
    measure = '[measure.{0}]\nkind = "counts"\ncolumn = "x"\nrange = [1, {1}]\nepsilon = 3\nmechanism = "{0}"\n'
    measures = "".join(measure.format(name, width) for name in ("unary", "rappor", "grr", "square_wave"))
    assert broken(make_lock(tmp_path, measures)) == set()


@pytest.mark.parametrize("width", [1, 7, 8, 30])
def test_subsets_of_every_size_pass(tmp_path, width):
    measure = (
        '[measure.at{0}]\nkind = "counts"\ncolumn = "x"\nrange = [1, {1}]\nepsilon = 0.{0}\nmechanism = "subset"\n'
    )
    assert broken(make_lock(tmp_path, "".join(measure.format(tenths, width) for tenths in (1, 9)))) == set()


def test_every_mechanism_passes_with_limits_close_around_the_stated_epsilon(tmp_path):
    findings = audit(make_lock(tmp_path, "".join(MEASURES.values()), total=30), None, samples=100_000, seed=0)
    assert [finding for finding in findings if not finding.holds] == []
    measured = [finding.evidence.split() for finding in findings if finding.promise.startswith("ε is")]
    assert len(measured) == 8
    assert all(2.5 < float(words[1]) < 3 and 2.95 < float(words[3].rstrip(",")) < 3.5 for words in measured)


def test_every_kind_is_estimated_as_what_it_is(tmp_path):
    findings = audit(every_kind(tmp_path), None, samples=30_000, seed=0)
    assert [f.holds for f in findings if f.promise.startswith("readings are estimated")] == [True] * 6


@pytest.mark.parametrize("chance", [0, 0.001, 0.3, 1])
def test_a_count_is_a_misfit_just_when_its_limits_leave_out_the_stated_chance(chance):
    hits = np.arange(401)
    low, high = limits(hits, 400, FALSE_ALARM)
    assert [_misfits(each, 400, chance) for each in hits] == ((low > chance) | (high < chance)).tolist()


RATES = "noise has the chances that the decoder assumes"
FAULTS = {
    "a set bit is never cleared": (
        "hc_encode.c",
        "bits ^= biased(",
        "bits |= biased(",
        ("rappor", "ε is at most 2.985"),
    ),
    "the unary bit is never cleared": ("hc_encode.c", "~kept << 16", "0 * kept", ("unary", "ε is at most 3")),
    "the last bit has no noise": (
        "hc_encode.c",
        "bits | one_hot(bit, first)",
        "(bits & ~one_hot(width - 1, first)) | one_hot(bit, first)",
        ("unary", "ε is at most 3"),
    ),
    "a probability is truncated": (
        "hc_encode.c",
        "(uint32_t)mechanism->flip >>",
        "(mechanism->flip & ~1u) >>",
        ("rappor", RATES),
    ),
    "the window is too likely": (
        "hc_encode.c",
        "below(random[1] >> 1, mechanism->keep)",
        "below(random[1] >> 1, mechanism->keep | 0x07FFFFFF)",
        ("grr", RATES),
    ),
    "a subset always holds the answer": (
        "hc_encode.c",
        "pick(kept, own_bit(",
        "pick(kept | ~kept, own_bit(",
        ("subset", "ε is at most 3"),
    ),
    "a subset's members are neighbours": ("hc_encode.c", "2u << uniform(*random++, last)", "2u", ("subset", RATES)),
    "words of a report share their noise": ("hc_noise.c", "noise->input[12]++;", "", ("unary", RATES)),
    "every period has the same noise": (
        "hc_encode.c",
        "question->digest, period,",
        "question->digest, 0 * period,",
        ("wave", "each period has fresh noise"),
    ),
    "a memoised value is drawn again": (
        "hc_encode.c",
        "mechanism->memoised ? 0 : question->period",
        "question->period",
        ("fixed", "the permanent response never changes"),
    ),
    "the same noise after a reset": (
        "hc_device.c",
        "question->period = queued->period;",
        "question->period = device->changed;",  # a counter that lives only in RAM
        ("device", "a reset never brings old noise back"),
    ),
    "one measure is paid before the others": (
        "hc_device.c",
        "if (boundary < earliest) {",
        "if (earliest > device->state->day && boundary < earliest) {",
        ("device", "gaps in the readings change no report's period"),
    ),
    "the top of the range is taken for another level": (
        "hc_summary.c",
        "(scale->steps - (scale->rounding == HC_ROUND_DOWN))",
        "15",
        ("bloom", "readings are estimated as what they are"),
    ),
    "a day counts twice": (
        "hc_column.c",
        "return (int32_t)(least + average(day));",
        "return (int32_t)(least + average(day)) * 2;",
        ("wave", "readings are estimated as what they are"),
    ),
    "leaving refunds the budget": (
        "hc_device.c",
        "offsetof(hc_state, day)",
        "offsetof(hc_state, name)",
        ("device", "no donor spends over ε = 24"),
    ),
}


@pytest.mark.parametrize(("file", "sound", "faulty", "promise"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(tmp_path, monkeypatch, file, sound, faulty, promise):
    monkeypatch.setattr("hushcount.base.building.FLAGS", ["-std=c99", "-O1"])  # quicker to build
    lock = make_lock(tmp_path, MEASURES.get(promise[0], MEASURES["grr"] + MEASURES["wave"]), total=24)
    source = resources.sources(resources.RUNTIME, file)[file]
    assert source.count(sound) == 1
    assert promise in broken(lock, sources={file: source.replace(sound, faulty)})
