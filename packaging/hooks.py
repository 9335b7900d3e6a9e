"""Hatch's hooks for both distributions: compile the host library into a wheel, and list what a donor needs.

HUSHCOUNT_TARGET, one of `TARGETS`, makes a wheel for that system with Zig. Otherwise it is for this computer.
"""

import os
import re
import sys
import tempfile
import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "toolchain"))
from hushcount.base import building  # noqa: E402

# A wheel's platform tag, and Zig's name for it.
TARGETS = {
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "macosx_11_0_x86_64": "x86_64-macos.11.0",
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
}
TARGET = os.environ.get("HUSHCOUNT_TARGET")


class HostLibrary(BuildHookInterface):
    def dependencies(self):
        return ["cffi>=1.17", *(["ziglang>=0.14"] if TARGET or not building.own_compiler() else [])]

    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":  # A checkout compiles it on first use, and again after each change.
            return
        if TARGET and TARGET not in TARGETS:
            raise ValueError(f"HUSHCOUNT_TARGET is {TARGET}; give one of {', '.join(TARGETS)}")
        tag = TARGET or next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))
        command, sources = building.compiler(TARGETS.get(TARGET), tag), building.library_sources(ROOT / "firmware")
        levels = building.LEVELS if tag.endswith(("x86_64", "amd64")) else building.LEVELS[:1]
        for level, tuning in enumerate(levels):
            path = Path(self._folder.name, building.file_name(level, tag))
            building.build(command, sources, path, tuning)
            build_data["force_include"][str(path)] = f"hushcount/bundled/libraries/{path.name}"
        (path := Path(self._folder.name, "headers.json")).write_text(building.describe(sources))
        build_data["force_include"][str(path)] = f"hushcount/bundled/libraries/{path.name}"
        build_data |= {"pure_python": False, "tag": f"py3-none-{tag}"}

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()


class DonorMetadata(MetadataHookInterface):
    def update(self, metadata):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        metadata |= {key: project[key] for key in ("version", "license", "requires-python", "scripts")}
        metadata["dependencies"] = [
            each for each in project["dependencies"] if re.match(r"[\w-]+", each)[0] not in self.config["leave-out"]
        ]
