import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference models, which is not part of the repository."""
    folder = os.environ.get("HUSHCOUNT_SHARED")
    if not folder:
        pytest.skip("HUSHCOUNT_SHARED is not set, so real data and reference models are missing")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def hushcount():
    """Run the installed command. With `refused=True` it must fail without a traceback."""

    def run(*arguments, refused=False, **options):
        command = [Path(sys.executable).with_name("hushcount"), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode != 0) == refused, result.stdout + result.stderr
        return result

    return run
