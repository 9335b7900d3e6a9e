from types import SimpleNamespace

import pytest

from hushcount.base import notices


@pytest.fixture
def work(monkeypatch):
    """A step of so many seconds, by a clock that only it moves."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(notices, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def run(seconds):
        with notices.progress("Working", seconds) as advance:
            for _ in range(seconds):
                clock.now += 1
                advance(1)

    return run


def test_a_log_hears_of_a_long_step_now_and_then(work, capsys):
    work(1)
    assert capsys.readouterr() == ("", "")
    work(4)
    assert capsys.readouterr() == ("", "Working ...\n")
    work(100)
    assert capsys.readouterr().err.split()[3::2] == ["5%", "15%", "35%", "75%"]
    work(3600)
    assert len(capsys.readouterr().err.splitlines()) == 10
