"""The manual's commands, run as they are written."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.serving import free_ports
from support.studies import write_study

ROOT = Path(__file__).parents[1]
# A reader waits until a server that was started in the background says that it listens.
AWAIT = "until (: < /dev/tcp/127.0.0.1/{}) 2> /dev/null; do kill -0 $!; sleep 0.1; done"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def follow(page, folder, changes=None):
    """Returns what was printed, on one line."""
    script = "".join(blocks(page, "sh"))
    for old, new in (changes or {}).items():
        script = script.replace(old, new)
    ports = set(re.findall(r"--port (\d+) &", script))
    for port, free in zip(ports, map(str, free_ports(len(ports))), strict=True):
        script = re.sub(
            r"^hushcount init .*", rf"\g<0>\nsed -i s/{port}/{free}/ study.toml", script.replace(port, free), flags=re.M
        )
    script = re.sub(r"--port (\d+) &", lambda line: f"{line[0]}\n{AWAIT.format(line[1])}", script)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (folder / "printed.txt").open("w") as printed:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=folder, env=environment, stdout=printed, stderr=printed, start_new_session=True
        )
        try:
            status = shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    said = (folder / "printed.txt").read_text()
    assert status == 0, said
    return " ".join(said.split())


def test_the_study_leads_tutorial(tmp_path):
    said = follow("tutorial-study.md", tmp_path, {"-n 600": "-n 10"})
    assert "Wrote 1,200 reports of 600 synthetic" in said
    assert re.search(r"all\W+10\W+10\W+0\W+10\W+8\W+0\W+0", said) and "overdue: 2." in said
    assert re.search(r"primary\W+2027-12-04\W+coach\W+[2-5]\W+0", said)
    assert "too few" in said
    assert (tmp_path / "cards.html").read_text().count("<img") == 10
    assert all((tmp_path / f"{page}.html").stat().st_size for page in ("ethics", "rehearsal", "results"))


def test_the_firmware_engineers_tutorial(tmp_path):
    said = follow("tutorial-firmware.md", tmp_path)
    assert "void steps_infer(" in (tmp_path / "steps" / "steps.h").read_text()
    assert (tmp_path / "vendor" / "hushcount" / "hc_this_study.h").exists()
    assert "activity: rank" in said
    assert "modelled" in said


def test_the_planning_page(tmp_path):
    assert "synthetic" in follow("planning.md", tmp_path)
    assert (tmp_path / "spring" / "report.html").exists()


def test_the_python_page(tmp_path):
    pulse = '[measure.pulse]\nkind = "mean"\ncolumn = "heart_rate"\nepsilon = 2\n'
    write_study(
        tmp_path, pulse + '[measure.r]\nkind = "rank"\ncolumn = "steps"\ncohort = "cohort.parquet"\nmethod = "cuts"'
    )
    printed = subprocess.check_output([sys.executable, "-c", *blocks("python.md", "python")], cwd=tmp_path, text=True)
    assert printed.count("pulse 2027-03-") == 4


def test_every_option_that_the_manual_names_exists():
    import typer

    from hushcount.cli.app import app

    def options(command):
        own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        return own.union(*map(options, getattr(command, "commands", {}).values()))

    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md") if page.parent.name != "figures")
    of_other_programs = {"--gc-sections", "--count", "--test-port", "--system", "--now"}
    assert (
        set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", manual)) - options(typer.main.get_command(app)) == of_other_programs
    )
