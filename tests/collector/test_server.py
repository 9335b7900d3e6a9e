import datetime as dt
import io
import resource
import sqlite3
import threading
from contextlib import closing, suppress

import httpx
import polars as pl
import pytest
from fastapi import FastAPI

from hushcount.base.errors import HushcountError
from hushcount.donor.https import HttpsServer
from hushcount.study.servers.server import check_exposure, new_app
from support.serving import batch, post, start


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    with start(tmp_path_factory.mktemp("study")) as running:
        yield running


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def test_a_donor_gets_one_report_for_each_measure_and_period(http, collector):
    (token,), before = collector.invite(1), len(collector.reports())
    assert post(http, collector, token, json=batch(collector.lock, [0, 1, 1])).json() == {"stored": 2, "repeated": 1}
    again = batch(collector.lock, [1, 2], report="0900")
    assert post(http, collector, token, json=again).json() == {"stored": 1, "repeated": 1}
    assert len(collector.reports()) == before + 3


@pytest.mark.parametrize(
    ("spoil", "status", "message"),
    [
        (lambda lock: {"content": b"{"}, 422, "malformed"),
        (lambda lock: {"content": b"[" * 100_000}, 422, "malformed"),
        (lambda lock: {"content": b""}, 422, "malformed"),
        (lambda lock: {"content": b" " * 300_000}, 413, "at most"),
        (lambda lock: {"content": iter([b" " * 100_000] * 3)}, 413, "at most"),
        (lambda lock: {"json": batch(lock) | {"study": "autumn"}}, 409, "serves the study 'spring'"),
        (lambda lock: {"json": batch(lock) | {"format": 2}}, 422, "format"),
        (lambda lock: {"json": batch(lock, digest="0" * 16)}, 409, "digest"),
        (lambda lock: {"json": batch(lock, [0, 200])}, 422, "report 1"),
        (lambda lock: {"json": batch(lock, report="ffff")}, 422, "no device sends"),
        (lambda lock: {"json": batch(lock, report="07")}, 422, "no device sends"),
        (lambda lock: {"json": batch(lock, group="west")}, 422, "groups"),
        (lambda lock: {"json": batch(lock, age=40)}, 422, "reports.0.age"),
    ],
)
def test_a_bad_batch_is_refused_whole_with_its_cause(http, collector, spoil, status, message):
    (token,), before = collector.invite(1), len(collector.reports())
    response = post(http, collector, token, **spoil(collector.lock))
    assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text
    assert len(collector.reports()) == before


def test_each_token_opens_only_its_own_door(http, collector, hushcount):
    donor = hushcount("invite", collector.study).stdout.strip()
    study = hushcount("invite", collector.study, "--study-token").stdout.strip()
    statuses = [post(http, collector, token, json=batch(collector.lock)).status_code for token in (donor, study, "x")]
    assert statuses == [200, 401, 401]
    for path in "/v1/estimates", "/v1/reports.parquet":
        answers = [http.get(collector.url + path, headers={"authorization": f"Bearer {t}"}) for t in (donor, study)]
        assert [answer.status_code for answer in answers] == [401, 200]
    assert pl.read_parquet(io.BytesIO(answers[1].content)).equals(collector.reports())
    stored = b"".join(path.read_bytes() for path in collector.store.parent.glob("study.sqlite*"))
    assert donor.encode() not in stored
    assert study.encode() not in stored


def test_a_token_is_checked_without_a_trace(tmp_path):
    with start(tmp_path) as collector:
        (token,), donor = collector.invite(1), HttpsServer(collector.url)
        before = dump(collector.store)
        donor.check_token(token)
        for mistyped in token[:-1], token.upper(), token + "é", token + "\nx: y", "":
            with pytest.raises(HushcountError, match="token is not one of the study's") as refusal:
                donor.check_token(mistyped)
            assert token[:-1] not in str(refusal.value)
        assert dump(collector.store) == before
        assert collector.kill() == ""


def test_a_period_that_is_not_over_by_the_studys_clock_is_refused(http, collector):
    (token,), before = collector.invite(1), len(collector.reports())
    refused = post(http, collector, token, "2027-03-03", json=batch(collector.lock, [1, 2]))
    assert (refused.status_code, "is not over" in refused.text) == (422, True)
    assert post(http, collector, token, "2027-03-03", json=batch(collector.lock, [1])).is_success
    assert len(collector.reports()) == before + 1


def test_a_public_collector_believes_no_rehearsed_date(tmp_path, http):
    with start(tmp_path, "--behind-proxy", first_day=dt.date.today() - dt.timedelta(10)) as collector:
        (token,) = collector.invite(1)
        assert [post(http, collector, token, json=batch(collector.lock, [day])).status_code for day in (8, 12)] == [
            200,
            422,
        ]


def test_neither_server_is_traced_even_if_the_host_traces_everything(monkeypatch):
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", object)
    assert FastAPI()._native_telemetry.enabled()
    assert not new_app("either", None, bool, None)._native_telemetry.enabled()


def test_the_store_has_no_place_for_an_address_a_time_or_an_order(collector):
    with closing(sqlite3.connect(collector.store)) as db:
        columns = [row[1] for row in db.execute("PRAGMA table_info(reports)")]
        assert columns == ["donor", "measure", "ends", "digest", "period", "group", "report"]
        with pytest.raises(sqlite3.OperationalError):
            db.execute("SELECT rowid FROM reports")


def test_the_api_is_described(http, collector):
    description = http.get(collector.url + "/openapi.json").json()
    body = description["paths"]["/v1/reports"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert set(body["properties"]["reports"]["items"]["required"]) == {"measure", "digest", "period", "report"}
    assert http.get(collector.url + "/v1/lock").content == collector.study.with_suffix(".lock").read_bytes()


def test_export_works_while_the_server_runs(http, collector, hushcount, tmp_path):
    post(http, collector, *collector.invite(1), json=batch(collector.lock))
    hushcount("export", collector.study, "-o", tmp_path / "reports.parquet")
    assert pl.read_parquet(tmp_path / "reports.parquet").equals(collector.reports())


def test_beyond_loopback_needs_tls():
    with pytest.raises(HushcountError, match="only over HTTPS"):
        check_exposure("collector.invalid", encrypted=False)


def test_killing_the_server_in_mid_batch_loses_nothing_acknowledged_and_doubles_nothing(tmp_path, http):
    with start(tmp_path) as collector:
        tokens, acknowledged, enough = collector.invite(120), [], threading.Event()
        whole = batch(collector.lock, range(200))

        def donate(share):
            with suppress(httpx.TransportError):
                for token in share:
                    post(http, collector, token, json=whole).raise_for_status()
                    acknowledged.append(token)
                    if len(acknowledged) >= 20:
                        enough.set()

        donors = [threading.Thread(target=donate, args=(tokens[first::4],)) for first in range(4)]
        for donor in donors:
            donor.start()
        assert enough.wait(60)
        assert collector.kill() == "", "it must log no request"
        for donor in donors:
            donor.join()

        collector.start()
        stored = {token: post(http, collector, token, json=whole).json()["stored"] for token in tokens}
        assert {stored[token] for token in acknowledged} == {0}
        assert set(stored.values()) <= {0, 200}
        assert len(collector.reports()) == 120 * 200


def test_a_full_disk_acknowledges_nothing_that_it_did_not_store(tmp_path, http):
    with start(tmp_path) as collector:
        tokens, whole = collector.invite(40), batch(collector.lock, range(200))
        resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
        statuses = [post(http, collector, token, json=whole).status_code for token in tokens]
        assert set(statuses) == {200, 503}
        assert len(collector.reports()) == statuses.count(200) * 200

        resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert {post(http, collector, token, json=whole).status_code for token in tokens} == {200}
        assert len(collector.reports()) == 40 * 200
        assert collector.kill().count("reports are being refused") == 1 < statuses.count(503)


def test_reading_the_estimates_leaves_the_server_its_lock_on_the_store(tmp_path, http, hushcount):
    """Without the lock, the next command to close the store would remove the log that the server still writes to."""
    with start(tmp_path) as collector:
        study = hushcount("invite", collector.study, "--study-token").stdout.strip()
        assert http.get(collector.url + "/v1/estimates", headers={"authorization": f"Bearer {study}"}).is_success
        donor = hushcount("invite", collector.study).stdout.strip()
        assert collector.store.with_name("study.sqlite-wal").exists()
        assert post(http, collector, donor, json=batch(collector.lock)).is_success
        collector.kill()
        assert len(collector.reports()) == 1
