"""What the benchmarks share: measuring a process, and writing a page under docs/figures."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hushcount.base import files

PAGES = Path(__file__).parents[1] / "docs" / "figures"
# Real data and reference models are not part of the repository.
SHARED = Path(os.environ["HUSHCOUNT_SHARED"]).resolve() if os.environ.get("HUSHCOUNT_SHARED") else None
HUSHCOUNT = Path(sys.executable).with_name("hushcount")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed copy has its bytecode, so a timed one must too.
# On Linux a child starts with its parent's peak memory, so commands are run from a small process.
_METER = """import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
sys.exit(status)"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of its largest process


def run_hushcount(*arguments: object, cwd: Path | None = None) -> Usage:
    command = [sys.executable, "-S", "-c", _METER, HUSHCOUNT, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, f"{arguments}: {done.stderr}"
    return Usage(*map(float, done.stdout.split()))


def peak_megabytes(pid: int | str = "self") -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def machine() -> str:
    """The computer on which host times were measured. Its widest vectors change some of them several times over."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    processor = (model[1] if model else platform.machine()) + vectors
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}"


def write_figures(topic: str, markdown: str) -> None:
    page = f"{markdown.strip()}\n\nWritten by `python benchmarks/{topic}.py`, which `make bench` runs.\n"
    files.write(PAGES / f"{topic}.md", page)
    print(page)
