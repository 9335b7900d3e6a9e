"""PlatformIO's own commands, in a copy of the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hushcount.device.link.flash import intel_hex
from support.studies import write_study

ROOT = Path(__file__).parents[3]


@pytest.fixture
def pio(tmp_path):
    for folder in "boards", "firmware":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "platformio.ini", tmp_path)
    offline = {"PLATFORMIO_SETTING_ENABLE_TELEMETRY": "false", "PLATFORMIO_DISABLE_UPGRADE_CHECK": "true"}

    def run(*arguments, **settings):
        command = [sys.executable, "-m", "platformio", *arguments, "-e", "nrf52840"]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | offline | settings, capture_output=True, text=True
        )

    return run


def test_upload_loads_what_was_built(pio, tmp_path):
    (tmp_path / "Segger.html").touch()
    with os.fdopen((ends := os.openpty())[0], "rb"), os.fdopen(ends[1], "rb"):
        flags = f"--port={os.ttyname(ends[1])}"
        result = pio("run", "-t", "upload", "--upload-port", str(tmp_path), PLATFORMIO_UPLOAD_FLAGS=flags)
    assert result.returncode == 0, result.stdout + result.stderr
    built = (tmp_path / ".pio/build/nrf52840/firmware.bin").read_bytes()
    assert (tmp_path / "hushcount.hex").read_text() == intel_hex(built)


def test_test_checks_the_kernels_in_renode_and_can_fail(pio, tmp_path):
    write_study(tmp_path)
    result = pio("test", "-a", "study.toml")
    assert result.returncode == 0 and "1 succeeded" in result.stdout, result.stdout + result.stderr
    assert pio("test", "-a", "missing.toml").returncode
