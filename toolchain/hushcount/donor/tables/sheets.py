"""A workbook's sheets as text, read by a process of their own that has only so much memory.

The library lays a sheet out up to its farthest cell, and copies a shared string for each use. Each format has its own
ways to make that gigabytes, and a failed allocation ends the process.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

    Sheets = dict[str, pl.DataFrame | None]


def load_sheets(data: bytes, only: str | None, memory: int) -> Sheets | str:
    """Each sheet's cells, or None for all but the `only` one; or else what is wrong. May raise MemoryError."""
    done = subprocess.run(
        [sys.executable, "-P", __file__],
        input=pickle.dumps((data, only, memory)),
        capture_output=True,
        env=os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"},
    )
    if done.returncode < 0 or b"MemoryError" in done.stderr or b"memory allocation of" in done.stderr:
        raise MemoryError
    if done.returncode:
        return done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    sheets: Sheets | str = pickle.loads(done.stdout)
    return sheets


def _allow_only(memory: int) -> None:
    """So many bytes more than this process has now."""
    if sys.platform == "win32":
        _join_limited_job(memory)
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    usage = Path("/proc/self/statm")
    memory += int(usage.read_text().split()[5]) * resource.getpagesize() if usage.exists() else 0
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or memory < soft:
        with suppress(ValueError):  # macOS counts every reserved address, and so refuses any useful limit.
            resource.setrlimit(resource.RLIMIT_DATA, (memory, hard))


def _join_limited_job(memory: int) -> None:
    """Each structure is taken as an array of 64-bit words."""
    from ctypes import byref, c_uint64, c_void_p, sizeof, windll  # type: ignore[attr-defined]

    system, this_process = windll.kernel32, c_void_p(-1)
    counters, limits = (c_uint64 * 9)(), (c_uint64 * 18)()
    system.K32GetProcessMemoryInfo(this_process, byref(counters), sizeof(counters))
    limits[2] = 0x100  # LimitFlags = JOB_OBJECT_LIMIT_PROCESS_MEMORY
    limits[14] = memory + counters[7]  # ProcessMemoryLimit, from PagefileUsage
    job = c_void_p(system.CreateJobObjectW(None, None))
    system.SetInformationJobObject(job, 9, byref(limits), sizeof(limits))  # JobObjectExtendedLimitInformation
    system.AssignProcessToJobObject(job, this_process)


def _load(data: bytes, only: str | None, memory: int) -> Sheets | str:
    import fastexcel
    import polars  # noqa: F401 (loaded before the limit, which is for the cells)

    _allow_only(memory)
    try:
        book = fastexcel.read_excel(data)
        return {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            if only in (None, name)
            else None
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        return str(error).splitlines()[0]


if __name__ == "__main__":
    pickle.dump(_load(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
