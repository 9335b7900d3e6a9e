import os

import pytest

from hushcount.base.errors import HushcountError
from hushcount.study import locking as lock
from hushcount.study.schema import load_study
from support.studies import PULSE, write_study


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("every_days", "evry_days", "unknown key `measure.pulse.evry_days`; did you mean `every_days`?"),
        ("days = 28", "days = 28\nweather = 1", "unknown key `weather`; remove it"),
        ("[0, 219]", "[219, 0]", "`measure.pulse.range`: the range is reversed; write [0, 219]"),
        ("epsilon = 2", "epsilon = 9", "more than the whole budget of 8; lower its epsilon or raise epsilon_total"),
        ("epsilon = 2", "epsilon = 0", "`measure.pulse.epsilon` is 0"),
        ("epsilon = 2", "epsilon = nan", "`measure.pulse.epsilon` is nan"),
        ("epsilon = 2", "epsilon = true", "`measure.pulse.epsilon` is True"),
        ("epsilon = 2", "epsilon = 2,5", "not valid TOML"),
        ("epsilon = 2", "", "`measure.pulse.epsilon` is missing"),
        ("epsilon_total = 8", "", "add `epsilon_total`"),
        ("format = 1", "format = 2", "upgrade hushcount"),
        ("format = 1", 'format = "1"', "write `format = 1`, with no quotes"),
        ("2027-03-01", '"01/03/2027"', "`start`"),
        ("2027-03-01", "20270301", "a date is written like 2027-03-01"),
        ("every_days = 7", "every_days = 29", "would never be reported"),
        ('"distribution"', '"histogram"', "unknown kind 'histogram'; choose from"),
        ('"heart_rate"\nrange = [0, 219]', '"spo2"', "no built-in range; add `range"),
        ("[0, 219]", "[35.5, 42]", "add `bins`"),
        ('"spring"', '"spring\\u001b[2J"', "printable"),
        ("days = 28", 'days = 28\ngroups = ["North", "north"]', "listed twice"),
        ("days = 28", 'days = 28\ngroups = ["Female", "Male"]', "must not be a sex"),
        ("epsilon = 2", "epsilon = 2\nrappor = {hashes = 2}", "unknown key `measure.pulse.rappor.hashes`"),
        ("epsilon = 2", "epsilon = 2\nrappor = {f = 0.1}", "`measure.pulse`: these RAPPOR parameters cost"),
        ("[0, 219]", '[0, 5000]\nbins = 2000\nmechanism = "unary"', "narrow the range or set `bins`"),
        ("epsilon = 2", "epsilon = 2\nmin_days = 8", "lower `min_days`"),
        ("epsilon = 2", "epsilon = 2\n[column.pulse]\nplausible = [1, 2]", "no measure has the column 'pulse'"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, right, wrong, message):
    path = write_study(tmp_path, PULSE)
    path.write_text(path.read_text().replace(right, wrong, 1))
    with pytest.raises(HushcountError) as refusal:
        lock.current(load_study(path))
    assert message in str(refusal.value)
    assert not path.with_suffix(".lock").exists()


def test_a_file_saved_on_windows_is_the_same_study(tmp_path):
    path = write_study(tmp_path)
    plain = load_study(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_study(path) == plain


def test_case_in_a_choice_and_the_spelling_of_an_accent_change_nothing(tmp_path):
    plain = load_study(write_study(tmp_path, name="café 👩‍⚕️")).model_dump()
    assert load_study(write_study(tmp_path, PULSE.replace("dist", "Dist"), name="cafe\u0301 👩‍⚕️")).model_dump() == plain


def test_a_locale_with_no_epsilon_stops_nothing(tmp_path, hushcount):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "ε" in hushcount("plan", write_study(tmp_path, PULSE), env=ascii_only, encoding="utf-8").stdout
