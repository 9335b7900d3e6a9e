"""What an installed hushcount must do on any system, with no compiler. It needs only the standard library.

    python journey.py INPUTS ANSWERS.json [EXPECTED.json]

It runs the commands in a copy of the folder from `journey_inputs.py`, and compares their answers with another system's.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import urllib.request
from contextlib import contextmanager
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

HUSHCOUNT = [sys.executable, "-m", "hushcount"]


class Shell:
    def __init__(self, folder, **environment):
        self.folder = folder
        self._options = {"cwd": folder, "env": os.environ | environment, "encoding": "utf-8"}

    def run(self, line):
        done = subprocess.run([*HUSHCOUNT, *line.split()], capture_output=True, **self._options)
        assert done.returncode == 0, f"{line}: {done.stderr}"
        return done.stdout

    def json(self, line):
        return json.loads(self.run(f"{line} --json"))

    def digest(self, pattern):
        paths = sorted(self.folder.glob(pattern), key=lambda path: path.name)
        assert paths, pattern
        return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()

    @contextmanager
    def server(self, line, announced_on):
        """Yields its address, on loopback."""
        command = [*HUSHCOUNT, *line.split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **self._options) as server:
            try:
                said = getattr(server, announced_on).readline()
                assert "http://127.0.0.1:" in said, said + server.stderr.read()
                yield said.split()[-1]
            finally:
                server.kill()


def analysis(shell):
    shell.run("init new --start 2040-01-02")
    shell.run("lock cuts.toml")
    shell.run("simulate networks.toml data/days.csv --seed 1 -o reports.parquet")
    shell.run("estimate networks.toml reports.parquet --html report.html")
    shell.run("compile model.tflite --core cortex-m3 -o model")
    shell.run("import export.zip --time-zone Europe/Berlin -o imported.csv")
    for study in "cuts", "networks":
        shell.run(f"rank {study}.toml data/days.csv -o {study}.csv")
    shell.run("anomalies curves.parquet -o curves.csv")
    shell.run("anomalies data/days.csv --own -o own.csv")
    written = ["new/study.toml", "cuts.lock", "model/*.[chS]", "imported.csv", "cuts.csv", "networks.csv"]
    return {pattern: shell.digest(pattern) for pattern in [*written, "curves.csv", "own.csv"]} | {
        "plan": shell.run("plan cuts.toml"),
        "estimates": shell.json("estimate networks.toml reports.parquet")["estimates"],
    }


def donation(donor, study):
    """One donor uses the commands, and one the page. Keys are random, so reports are only counted."""
    start = tomllib.loads((study.folder / "networks.toml").read_text("utf-8"))["start"]
    today = start + timedelta(21)
    with study.server("serve networks.toml --port 0", "stderr") as url:
        first, second = study.run(f"invite networks.toml -n 2 --url {url}").split()
        donor.run(f"collect join {first} --board host --sex F --age 35 --yes --today {start} --home me")
        donor.run(f"collect sync mine.xlsx --today {today} --home me")
        with donor.server(f"donate {second} --no-browser --today {start} --home you", "stdout") as page:
            _request(page, "join?sex=F&age=15", b"")
        with donor.server(f"donate --no-browser --study {url} --today {today} --home you", "stdout") as page:
            _drop_and_finish(page, donor.folder / "export.zip")
    answers, sent = {}, []
    for home in "me", "you":
        answers[home] = donor.json(f"collect status --home {home}")["days"]
        sent += donor.json(f"collect sent --home {home}")["reports"]
        donor.run(f"collect leave --home {home}")
    study.run("export networks.toml -o received.parquet")
    received = study.json("estimate networks.toml received.parquet")["estimates"]
    # Two measures for three weeks each, but `collect` gives the last week a few more days for a later export.
    assert [report["state"] for report in sent] == ["sent"] * 10, sent
    assert sum(each["reports"] for each in received if each["start"]) == 10, received
    return answers


def _request(page, route, body=None):
    request = urllib.request.Request(page + route, body, {"Origin": page.rsplit("/", 2)[0]})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.read().decode()


def _drop_and_finish(page, export):
    content = export.read_bytes()
    listed = json.dumps([{"path": export.name, "size": len(content), "modified": 0}])
    _request(page, "add", f"{listed}\n".encode() + content)
    time.sleep(json.loads(_request(page, "send", b""))["wait"])
    _request(page, "post", b"")
    _request(page, "finish", b"")


def differences(ours, theirs, place=""):
    """Floats may differ in their last digits, as each system has its own mathematics library."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        return [each for key in ours for each in differences(ours[key], theirs[key], f"{place}/{key}")]
    if isinstance(ours, list) and isinstance(theirs, list):
        return differences(dict(enumerate(ours)), dict(enumerate(theirs)), place)
    close = (
        isinstance(ours, float) and isinstance(theirs, float) and math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=1e-9)
    )
    return [] if close or ours == theirs else [f"{place}: {ours!a}, not {theirs!a}"]


def main(inputs, output, expected=None):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        shell = Shell(shutil.copytree(inputs, Path(scratch, "Zoë's study")))
        answers = analysis(shell) | donation(shell, shell)
    output.write_text(json.dumps(answers, indent=1), "ascii")
    if expected and (found := differences(answers, json.loads(expected.read_bytes()))):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
