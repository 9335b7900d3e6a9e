"""What the store's files hold, and when."""

import fcntl
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest

from hushcount.base import database, files
from hushcount.study.servers import store
from hushcount.study.servers.store import Row, Store, batches
from support.serving import batch, eventually, post, start


def reports_in_the_file_alone(collector):
    copy = shutil.copy(collector.store, collector.store.with_name("alone.sqlite"))
    return sum(map(len, store.batches(copy)))


def log(collector):
    return collector.store.with_suffix(".sqlite-wal")


def donate(http, collector, donors):
    for token in collector.invite(donors):
        post(http, collector, token, json=batch(collector.lock, range(100))).raise_for_status()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_once_stopped_the_file_alone_has_every_report(tmp_path, http, stop):
    inherited = signal.signal(stop, signal.SIG_DFL)  # A test runner in the background may ignore it.
    try:
        with start(tmp_path) as collector, closing(store.Store(collector.store)):
            donate(http, collector, 3)
            collector.process.send_signal(stop)
            assert (collector.process.communicate(timeout=30)[1], collector.process.returncode) == ("", 0)
            assert (reports_in_the_file_alone(collector), log(collector).stat().st_size) == (300, 0)
    finally:
        signal.signal(stop, inherited)


def test_the_log_is_emptied_when_idle_although_a_reader_is_part_of_the_way(tmp_path, http, monkeypatch):
    monkeypatch.setattr(store, "_READ_ROWS", 150)
    with start(tmp_path) as collector:
        donate(http, collector, 7)
        earlier, reading = collector.reports(), store.batches(collector.store)
        first = next(reading)
        donate(http, collector, 3)
        eventually(lambda: log(collector).stat().st_size == 0)
        assert reports_in_the_file_alone(collector) == 1000
        read = pl.concat([first, *reading])
        assert len(first) == 200
        assert set(read["donor"].value_counts()["count"]) == {100}
        assert set(earlier["donor"]) <= set(read["donor"])


def test_the_log_forgets_a_report_while_others_arrive_and_are_read(tmp_path, http):
    with start(tmp_path) as collector:
        first, *tokens = collector.invite(400)
        done = threading.Event()

        def keep_sending():
            for number in range(200 * len(tokens)):
                post(http, collector, tokens[number // 200], json=batch(collector.lock, [number % 200]))
                if done.is_set():
                    return

        def keep_reading():
            while not done.is_set():
                collector.reports()

        threads = [threading.Thread(target=work) for work in (keep_sending, keep_reading)]
        for thread in threads:
            thread.start()
        try:
            post(http, collector, first, json=batch(collector.lock)).raise_for_status()
            salt = log(collector).read_bytes()[16:24]  # Every frame of this run of the log carries it.
            eventually(lambda: not salt or salt not in log(collector).read_bytes())
            assert all(thread.is_alive() for thread in threads)
        finally:
            done.set()
            for thread in threads:
                thread.join()


def test_a_program_that_keeps_the_log_from_being_emptied_is_reported(tmp_path, http):
    with start(tmp_path) as collector, closing(sqlite3.connect(collector.store)) as other:
        other.execute("BEGIN").execute("SELECT * FROM reports")
        donate(http, collector, 1)
        assert "another program is using it" in collector.process.stderr.readline()
        donate(http, collector, 1)
        other.rollback()
        eventually(lambda: log(collector).stat().st_size == 0)
        assert reports_in_the_file_alone(collector) == 200


def test_writes_pass_the_drives_cache_on_macos(tmp_path, monkeypatch):
    with closing(database.open_database(tmp_path / "a.db", database.Format("a", 1, "CREATE TABLE a (b)"))) as db:
        assert db.execute("PRAGMA fullfsync").fetchone() == (1,)
    commands = []
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    files.write(tmp_path / "file", "text")
    assert commands == [51, 51]  # the file, and its folder


def test_the_stores_batches_may_be_pulled_from_any_thread(tmp_path):
    """As Polars does when it writes an export."""
    with closing(Store(tmp_path / "study.sqlite")) as store:
        store.add([[Row(1, "pulse", 7, "0" * 16, 0, None, b"\0\0")]])
    reading = batches(tmp_path / "study.sqlite")
    assert len(next(reading)) == 1
    with ThreadPoolExecutor(1) as other:
        assert other.submit(list, reading).result() == []
