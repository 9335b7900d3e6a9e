"""The files of deploy/, with only their paths and ports changed: a whole study behind nginx, over HTTPS."""

import configparser
import datetime as dt
import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import polars as pl
import pytest

from support.browsing import apple_export, chromium, on, phone, press
from support.serving import eventually, free_ports, issued
from support.studies import write_study

ROOT = Path(__file__).parents[2]
DEPLOY, COMMAND = ROOT / "deploy", Path(sys.executable).with_name("hushcount")
NGINX = shutil.which("nginx", path=f"{ROOT}/.tools/nginx/usr/sbin:/usr/sbin:{os.environ['PATH']}")
# As Debian's own, which logs unless a site says otherwise.
MAIN = """daemon off; master_process off; pid {0}/nginx.pid; error_log {0}/error.log info; events {{}}
http {{ access_log {0}/access.log; include {0}/*.site; {1} }}"""
WALK = '[helper]\nurl = "{}"\n[measure.walk]\nkind = "counts"\ncolumn = "steps"\nrange = [60, 79]\nepsilon = 100\n'


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, folder, port, **options):
    with (folder / "journal.log").open("a") as log, subprocess.Popen(command, cwd=folder, stderr=log, **options) as run:
        try:
            eventually(lambda: run.poll() is not None or is_listening(port))
            assert run.poll() is None, (folder / "journal.log").read_text()
            yield
        finally:
            run.terminate()


def unit(name, key="ExecStart", port=None):
    parsed = configparser.ConfigParser(interpolation=None)
    parsed.read(DEPLOY / f"hushcount-{name}.service")
    line = parsed["Service"][key].replace("/opt/hushcount/bin/hushcount", str(COMMAND))
    return shlex.split(re.sub(r"875[01]", str(port), line).replace("$$", "$").replace("%%", "%"))


def nginx(folder, sites):
    """`sites` gives each its file, its two ports, and the port behind it."""
    for at, (name, secure, plain, behind) in enumerate(sites):
        text = (DEPLOY / name).read_text().replace("/etc/ssl/hushcount", str(folder))
        text = text.replace("/var/www/hushcount", str(folder / "www")).replace("1:8750", f"1:{behind}")
        text = text.replace("listen 443", f"listen 127.0.0.1:{secure}").replace(
            "listen 80", f"listen 127.0.0.1:{plain}"
        )
        assert text.count("listen ") == text.count("listen 127.0.0.1:")
        (folder / f"{at}.site").write_text(text)
    spool = (f"{each}_temp_path {folder}/{each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(MAIN.format(folder, " ".join(spool)))
    return running([NGINX, "-c", folder / "nginx.conf", "-e", folder / "error.log"], folder, sites[-1][1])


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_two_institutions_run_a_whole_study_behind_nginx_and_log_no_address(tmp_path, hushcount):
    ours, theirs, start = tmp_path / "ours", tmp_path / "theirs", dt.date.today() - dt.timedelta(16)
    authority, (behind, helping, *ports) = issued(tmp_path), free_ports(8)
    collector, helper, page = (f"https://127.0.0.1:{port}" for port in ports[:3])
    names = "nginx-server.conf", "nginx-server.conf", "nginx-page.conf"
    study = write_study(ours / "study", WALK.format(helper), start=start, days=7, total=100, extra=f'page = "{page}/"')
    (tmp_path / "export.xml").write_text(apple_export([65] * 9, start=start))
    theirs.mkdir()
    hushcount("page", "-o", tmp_path / "www")
    hushcount("lock", study)
    trusting = os.environ | {"SSL_CERT_FILE": str(authority)}  # as the machine's own list would
    with (
        nginx(tmp_path, list(zip(names, ports[:3], ports[3:], (behind, helping, None), strict=True))),
        running(unit("helper", port=helping), theirs, helping),
        running(unit("collector", port=behind), ours, behind, env=trusting),
        httpx.Client(verify=ssl.create_default_context(cafile=authority), trust_env=False) as http,
    ):
        hushcount("helper", "helper", "--accept", study.with_suffix(".lock"), "--no-serve", cwd=theirs)
        assert [http.get(f"{url}/health").status_code for url in (collector, helper)] == [200, 200]
        assert http.get(f"http://127.0.0.1:{ports[3]}/health").headers["location"].startswith("https://")
        assert http.get(f"{page}/absent").status_code == 404
        assert http.post(f"{collector}/v1/reports", content=bytes(5 << 20)).status_code == 413
        assert http.get(f"http://127.0.0.1:{ports[0]}/").status_code == 400

        link = hushcount("invite", study, "--donors", 1, "--url", collector).stdout.strip()
        with chromium() as browser, phone(browser, collector, helper, page) as profile:
            (visit := profile.new_page()).goto(link)
            on(visit, "offer", "Northtown trials unit")
            press(visit, "agree")
            visit.set_input_files("#files", tmp_path / "export.xml")
            on(visit, "check")
            press(visit, "send")
            visit.locator('#screen[data-screen="done"]').wait_for(timeout=120_000)
            on(visit, "done", "The study has 1 report from you")

        for key in "ExecStart", "ExecStartPost":
            subprocess.run(unit("backup", key), cwd=ours, check=True)
        token = (theirs / "helper" / "study-token.txt").read_text().strip()
        hushcount("close", study, "--token", token, "--ca-file", authority, "--yes")

    hushcount("archive", study, "-o", tmp_path / "archive")
    sums = pl.read_csv(tmp_path / "archive" / "sums.csv").filter(pl.col("value") != 0)
    assert dict(sums.select("sum", "value").rows()) == {"reports": 1, "counter 0": 1, "counter 1": 1, "counter 7": 1}
    assert len(list(ours.glob("backups/*/study.sqlite"))) == 1
    said = [
        path.read_text() for path in (tmp_path / "access.log", tmp_path / "error.log", *tmp_path.rglob("journal.log"))
    ]
    assert [
        line
        for line in "".join(said).splitlines()
        if "127.0.0.1" in line and "Listening on" not in line and "Answering for" not in line
    ] == []


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for each in DEPLOY.glob("hushcount-*"):
        (tmp_path / each.name).write_text(each.read_text().replace("/opt/hushcount/bin/hushcount", str(COMMAND)))
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "hushcount" in line]) == (0, [])
