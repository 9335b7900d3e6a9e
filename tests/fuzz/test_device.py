"""The runtime under AddressSanitizer and UBSan. HUSHCOUNT_FUZZ_STEPS makes the run longer."""

import os
import subprocess
from pathlib import Path

from hushcount.base import resources
from hushcount.device.codegen.program import study_sources
from support.studies import every_kind


def test_no_command_or_stored_record_leads_to_undefined_behaviour(tmp_path):
    sources = study_sources(every_kind(tmp_path), tmp_path / "build" / "models", None)
    sources |= resources.sources(resources.APP, "donor.[ch]", "protocol.h")
    sources |= resources.sources(resources.HOST, "ram_storage.[ch]")
    for name, text in (sources | resources.sources(Path(__file__).parent, "device.c")).items():
        (tmp_path / name).write_text(text)
    flags = ["-std=c99", "-O1", "-g", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
    flags += ["-fsanitize=address,undefined", "-fno-sanitize-recover"]
    subprocess.run(["cc", *flags, *tmp_path.glob("*.c"), "-o", tmp_path / "fuzz"], check=True)
    steps = os.environ.get("HUSHCOUNT_FUZZ_STEPS", "100000")
    result = subprocess.run([tmp_path / "fuzz", "1", steps], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 1000, "the run must get as far as reports"
