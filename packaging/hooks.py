"""Hatch's hooks for every distribution: compile the C that runs on a computer, and pick a smaller one's parts.

The full distribution ships everything. A smaller one, in a folder here, names in its pyproject.toml:

    libraries   what it needs, in the releases that the full one allows
    rooms       the entries of toolchain/hushcount that it ships
    commands    the modules of cli/, each of which brings the others there that it imports
    bundled     patterns for what it takes from firmware/ and boards/

A file is the same in every distribution that has it, so installing one over another breaks neither.
HUSHCOUNT_TARGET, one of `TARGETS`, makes a wheel for that system with Zig. Otherwise it is for this computer.
"""

import os
import re
import runpy
import sys
import tempfile
import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "toolchain" / "hushcount"
sys.path.insert(0, str(PACKAGE.parent))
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


class Contents(BuildHookInterface):
    def dependencies(self):
        return ["cffi>=1.17", *(["ziglang>=0.14"] if TARGET or not building.own_compiler() else [])]

    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":  # A checkout compiles it on first use, and again after each change.
            return
        if TARGET and TARGET not in TARGETS:
            raise ValueError(f"HUSHCOUNT_TARGET is {TARGET}; give one of {', '.join(TARGETS)}")
        tag = TARGET or next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))
        folder, rooms = Path(self._folder.name), self.config.get("rooms")
        command, sources = building.compiler(TARGETS.get(TARGET), tag), building.library_sources(ROOT / "firmware")
        (folder / "headers.json").write_text(building.describe(sources))
        if not rooms or "core" in rooms:
            for level, tuning in enumerate(building.LEVELS if tag.endswith(("x86_64", "amd64")) else [[]]):
                building.build(command, sources, folder / building.file_name(level, tag), tuning)
        if not rooms or "cortex" in rooms:
            hook = {path.name: path.read_text("utf-8") for path in ROOT.glob("firmware/host/block_tally.*")}
            building.build(command, hook, folder / building.file_name("tally", tag))
        build_data["force_include"][str(folder)] = "hushcount/bundled/libraries"
        if rooms:
            build_data["force_include"] |= _parts(rooms, self.config["commands"], self.config["bundled"])
        build_data |= {"pure_python": False, "tag": f"py3-none-{tag}"}

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()


def _parts(rooms, commands, bundled):
    """Each file or folder of the checkout, and its place in the wheel."""
    modules = ["__init__", "app", *commands]
    for module in modules:
        imported = re.findall(r"hushcount\.cli(?:\.| import )(\w+)", (PACKAGE / f"cli/{module}.py").read_text("utf-8"))
        modules += sorted(set(imported) - set(modules))
    own = ["__init__.py", "__main__.py", *rooms, *(f"cli/{module}.py" for module in modules)]
    data = [path.relative_to(ROOT).as_posix() for pattern in bundled for path in ROOT.glob(pattern)]
    places = {str(PACKAGE / name): f"hushcount/{name}" for name in own}
    return places | {str(ROOT / name): f"hushcount/bundled/{name}" for name in data}


class SharedMetadata(MetadataHookInterface):
    def update(self, metadata):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        metadata |= {key: project[key] for key in ("license", "requires-python", "scripts")}
        metadata["version"] = runpy.run_path(str(PACKAGE / "base/release.py"))["VERSION"]
        allowed = {}
        for requirement in project["dependencies"]:
            allowed.setdefault(re.match(r"[\w-]+", requirement)[0], []).append(requirement)
        metadata["dependencies"] = [each for name in self.config["libraries"] for each in allowed[name]]
