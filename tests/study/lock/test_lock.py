import json

import pytest

from hushcount.base.errors import HushcountError
from hushcount.core.lock import parse_lock
from hushcount.core.statement import statement
from hushcount.study.locking import current
from hushcount.study.schema import load_study
from support.studies import PULSE, make_lock, write_study


def test_a_changed_study_never_replaces_its_lock_silently(tmp_path, hushcount):
    path = write_study(tmp_path)
    first = current(load_study(path))
    path.write_text("# only a comment\n" + path.read_text())
    assert current(load_study(path)) == first

    path.write_text(path.read_text().replace("epsilon = 2", "epsilon = 1"))
    assert "hushcount lock" in hushcount("build", path, refused=True).stderr
    assert "Replaced" in hushcount("lock", path).stderr
    (kept,) = (tmp_path / "build" / "locks").iterdir()
    assert parse_lock(kept.read_bytes(), kept) == first
    assert current(load_study(path)).digests != first.digests


def test_a_longer_study_keeps_its_digests(tmp_path):
    short, long = make_lock(tmp_path / "a"), make_lock(tmp_path / "b", days=84, total=20)
    assert short.digests == long.digests
    assert short.id != long.id


def tampered(lock, **mechanism):
    content = json.loads(lock.to_json())
    content["measures"]["pulse"]["release"]["mechanism"] |= mechanism
    return parse_lock(json.dumps(content).encode(), "the lock")


def test_the_statement_follows_the_integers_and_not_the_studys_word(tmp_path):
    lock = make_lock(tmp_path, PULSE)
    assert "costs ε = 2." in " ".join(statement(lock))
    # Of 333 outputs, the 57 of the true window share the extra chance: ln(1 + 13.56 × 333 / 57) = 4.3847.
    assert "costs ε = 4.385." in " ".join(statement(tampered(lock, keep=2_000_000_000)))


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        ({"keep": 2**31}, "keep"),
        ({"keep": 2**31 - 1}, "the budget cannot pay"),
        ({"levels": 10}, "different numbers of levels"),
        ({"epsilon": 0.1}, "unknown key"),
        ({"name": "plain"}, "unknown kind"),
    ],
)
def test_a_lock_that_would_void_the_promise_is_refused(tmp_path, mechanism, message):
    with pytest.raises(HushcountError, match=message):
        tampered(make_lock(tmp_path), **mechanism)


@pytest.mark.parametrize("content", [b"", b"[]", b"{", b'{"format": 1}', b"\xff"])
def test_a_damaged_lock_is_refused(content):
    with pytest.raises(HushcountError, match="not a sound lock"):
        parse_lock(content, "study.lock")


def test_a_locked_mechanism_outlasts_a_slightly_better_default(tmp_path):
    def counts(bins, keys=""):
        return f'[measure.x]\nkind = "counts"\ncolumn = "x"\nrange = [1, {bins}]\nepsilon = 1\n{keys}\n'

    assert make_lock(tmp_path / "new", counts(8)).releases["x"].mechanism.name == "subset"
    first = make_lock(tmp_path, counts(8, 'mechanism = "grr"'))  # which release 0.1 chose by default
    for measures in counts(8), counts(8) + PULSE:
        assert make_lock(tmp_path, measures).digests["x"] == first.digests["x"]
    assert make_lock(tmp_path, counts(8, 'mechanism = "unary"')).releases["x"].mechanism.name == "unary"
    assert make_lock(tmp_path, counts(8)).releases["x"].mechanism.name == "unary"
    make_lock(tmp_path, counts(50, 'mechanism = "grr"'))
    assert make_lock(tmp_path, counts(50)).releases["x"].mechanism.name == "unary"
