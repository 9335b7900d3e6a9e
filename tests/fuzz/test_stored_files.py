"""Spoiled locks and reports are refused with a message, or work; they never crash."""

import json
import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from hushcount import boards
from hushcount.api import estimate
from hushcount.base.errors import HushcountError
from hushcount.core.statement import statement
from hushcount.device.codegen.program import study_sources
from hushcount.study.estimate.estimates import as_json
from hushcount.study.schema import load_study
from hushcount.study.simulate import simulate
from support.hosted import two_servers, with_networks
from support.spoiling import spoiled
from support.studies import PULSE, every_kind, make_lock


def test_a_lock_with_any_field_changed_is_refused_or_builds(tmp_path):
    accepted = 0
    for lock in spoiled(every_kind(tmp_path), 6):
        with suppress(HushcountError):
            assert lock.schedule.most_spent <= lock.epsilon_total_millionths
            assert statement(lock)
            assert study_sources(lock, tmp_path, boards.board("lpc1768"))
            accepted += 1
    assert accepted > 20


def test_no_lock_that_is_accepted_leads_the_library_to_undefined_behaviour(tmp_path):
    local = every_kind(tmp_path)
    locks = with_networks(local, tmp_path), *spoiled(local, 3), *spoiled(two_servers(tmp_path / "two"), 6)
    for number, lock in enumerate(locks):
        (tmp_path / f"{number:04}.json").write_text(lock.to_json())
    sanitizer = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    environment = os.environ | {
        "CC": "gcc -fsanitize=address,undefined -fno-sanitize-recover",
        "LD_PRELOAD": sanitizer,
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",  # so that each table has guards around it
    }
    command = [sys.executable, "-m", "support.spoiling", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]
    assert int(done.stdout) > 50


def test_a_report_file_with_changed_bytes_is_refused_or_gives_finite_figures(tmp_path):
    lock, path, rng = make_lock(tmp_path, PULSE, days=7), tmp_path / "reports.parquet", random.Random(0)
    simulate(load_study(tmp_path / "study.toml"), None, path, donors=300, seed=0)
    sound, refused = path.read_bytes(), 0
    for _ in range(60):
        changed = bytearray(sound)
        changed[rng.randrange(len(sound))] ^= 1 << rng.randrange(8)
        path.write_bytes(changed if rng.random() < 0.9 else changed[: rng.randrange(len(sound))])
        try:
            json.dumps(as_json(estimate(lock, path)), allow_nan=False, default=str)
        except HushcountError:
            refused += 1
    assert 0 < refused < 60
