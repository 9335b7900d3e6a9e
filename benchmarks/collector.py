"""Load on the collector, beside the same server with an empty handler. It needs wrk, and stays on loopback."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

import psutil
from fastapi import Response
from figures import machine, write_figures

from hushcount.core import wire
from hushcount.study import locking as lock
from hushcount.study.schema import load_study
from hushcount.study.servers.app import make_app
from hushcount.study.servers.server import run
from hushcount.study.servers.store import Store, batches

DONORS, ROUNDS, SECONDS, CONNECTIONS = 1_200_000, 5, 3, 64
STUDY = """format = 1
name = "load"
start = 2027-03-01
days = 28
epsilon_total = 2
[measure.pulse]
kind = "distribution"
column = "heart_rate"
every_days = 28
epsilon = 2
"""
# Each request takes the next token of the file. Lines are all one length, so a round can start anywhere.
SCRIPT = """
function init(args) tokens = io.open(args[1]); tokens:seek("set", args[2] * (#tokens:read() + 1)); body = args[3] end
function request() return wrk.format("POST", nil, {Authorization = "Bearer " .. tokens:read()}, body) end
"""


def be_the_server(path: Path) -> None:
    study = load_study(path)
    app = make_app(lock.current(study), study.models, Store(study.store))

    @app.post("/empty")
    async def empty() -> Response:
        return Response()

    app.router.routes.insert(0, app.router.routes.pop())  # so that finding it costs nothing
    run(app, "127.0.0.1", 0)


def load(url: str, folder: Path, first_donor: int, body: str) -> tuple[int, float]:
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "-s", str(folder / "load.lua")]
    said = subprocess.check_output(["wrk", *options, url, "--", folder / "tokens", str(first_donor), body], text=True)
    assert "Non-2xx" not in said, said
    return int(re.search(r"(\d+) requests in", said)[1]), float(re.search(r"Requests/sec:\s+([\d.]+)", said)[1])


def main() -> None:
    if not shutil.which("wrk"):
        sys.exit("wrk was not found; install it: sudo apt-get install wrk")
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as scratch:  # /tmp may be in memory
        folder = Path(scratch)
        (folder / "study.toml").write_text(STUDY)
        (folder / "load.lua").write_text(SCRIPT)
        study = load_study(folder / "study.toml")
        report = {"measure": "pulse", "digest": lock.current(study).digests["pulse"], "period": 0, "report": "5000"}
        body = json.dumps({"format": 1, "study": "load", "reports": [report]})
        with closing(Store(study.store)) as store, (folder / "tokens").open("w") as file:
            file.writelines(f"{token}\n" for lot in store.invite(DONORS) for token in lot)

        rows, acknowledged = [], 0
        with subprocess.Popen([sys.executable, __file__, study.path], stderr=subprocess.PIPE, text=True) as server:
            try:
                url = server.stderr.readline().split()[-1]
                for turn in range(ROUNDS):
                    _, empty = load(url + "/empty", folder, 0, body)
                    count, storing = load(url + wire.REPORTS_PATH, folder, turn * DONORS // ROUNDS, body)
                    acknowledged += count
                    rows.append((empty, storing, acknowledged, psutil.Process(server.pid).memory_info().rss / 1e6))
            finally:
                server.kill()
        assert sum(map(len, batches(study.store))) >= acknowledged

    empty, storing, _, megabytes = zip(*rows, strict=True)
    write_figures(
        "collector",
        f"""# Load on the collector

Measured on {machine()}, with wrk on the same computer: {CONNECTIONS} connections over loopback, in rounds of
{SECONDS} s. {DONORS:,} synthetic donors are enrolled, and each request brings one report from another of them. It is
acknowledged only after SQLite has synced it to the disk.

In the median round it stores **{median(storing):,.0f}** a second, where an empty handler answers {median(empty):,.0f}.
Its memory goes from {megabytes[0]:.0f} to {megabytes[-1]:.0f} MB over {acknowledged:,} reports. It was then killed, and
every acknowledged report was in the store. A disk that syncs more slowly needs more connections for the same rate.
""",
    )


if __name__ == "__main__":
    be_the_server(Path(sys.argv[1])) if sys.argv[1:] else main()
