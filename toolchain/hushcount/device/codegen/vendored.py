"""The folder that other firmware takes in: one or more studies, the runtime, and files for build systems."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hushcount.base import licence, outputs, resources
from hushcount.base.release import VERSION
from hushcount.boards import Chip
from hushcount.compiler.cost import builds
from hushcount.core.tables import identifiers
from hushcount.cortex.stack import deepest_call
from hushcount.device.codegen.program import Program, render

_SELF_TEST_SAMPLES = 3
_MANIFEST, _ZEPHYR_MODULE = "library.json", "zephyr/module.yml"
_OUR_NAMES = re.compile(r"\b(?:hc|HC|study)_\w+")
_CALLS = ("open", "enrol", "advance", "add_readings", "save", "next_report", "acknowledge", "leave", "mirror")


def prefixes(names: list[str]) -> dict[str, str]:
    """What goes before the C names of each study in a folder. One alone needs nothing."""
    if len(names) == 1:
        return {names[0]: ""}
    return {name: f"{'s' * word[0].isdigit()}{word}_" for name, word in identifiers(names).items()}


def sources_of(programs: Mapping[str, Program]) -> dict[str, str]:
    """The C of studies by their prefixes, with one copy of the runtime."""
    runtime = {path.name for path in resources.RUNTIME.rglob("*")}
    sources: dict[str, str] = {}
    for prefix, program in programs.items():
        files = dict(program.files) | render("hc_self_test.c", kernels=program.kernels, samples=_SELF_TEST_SAMPLES)
        shared = {name: files.pop(name) for name in runtime & files.keys()}
        sources |= shared | _prefixed(files, prefix, shared)
    return dict(sorted(sources.items()))


def _prefixed(generated: dict[str, str], prefix: str, shared: dict[str, str]) -> dict[str, str]:
    """Rename the files, and every name in them that the runtime does not know."""
    code = re.sub(r"/\*.*?\*/", "", "\n".join([*shared, *shared.values()]), flags=re.S)
    known = set(_OUR_NAMES.findall(code))

    def rename(name: re.Match[str]) -> str:
        return name[0] if name[0] in known else (prefix.upper() if name[0].startswith("HC") else prefix) + name[0]

    return {_OUR_NAMES.sub(rename, name): _OUR_NAMES.sub(rename, text) for name, text in generated.items()}


def write_folder(programs: Program | Mapping[str, Program], folder: Path) -> None:
    """Several go by their prefixes. Files of an earlier build that this one lacks are removed, and no others."""
    programs = {"": programs} if isinstance(programs, Program) else programs
    contents = licence.added_to(sources_of(programs), folder)
    contents |= render("CMakeLists.txt", units=[name for name in contents if name.endswith((".c", ".S"))])
    contents[_ZEPHYR_MODULE] = render("module.yml")["module.yml"]
    manifest = {
        "name": "hushcount_study",
        "version": VERSION,
        "description": "The hushcount runtime with a study's tables and models",
        "license": "Apache-2.0",
        "headers": [f"{prefix}hc_this_study.h" for prefix in programs],
        "export": {"include": sorted([*contents, _MANIFEST])},
    }
    earlier = _earlier_files(folder)

    def kind(name: str) -> outputs.OutputKind:
        return outputs.OutputKind("a file of an earlier build", lambda _: name in earlier)

    # The manifest goes first, so that the next build knows these files even if this one is cut short.
    contents = {_MANIFEST: json.dumps(manifest, indent=2) + "\n"} | contents
    outputs.write_folder(folder, contents, lambda name: licence.KIND if name.startswith(licence.FILE) else kind(name))
    for name in earlier - contents.keys():
        (folder / name).unlink(missing_ok=True)


def _earlier_files(folder: Path) -> set[str]:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        listed = manifest["export"]["include"] if manifest["name"] == "hushcount_study" else []
        # The licence is never stale, and the user may since have put their own in its place.
        return {name if name == _ZEPHYR_MODULE else Path(name).name for name in listed} - {licence.FILE}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


@dataclass(frozen=True)
class Footprint:
    """What a folder takes once it is linked."""

    flash_bytes: int  # without the self-test
    ram_bytes: int  # each study's hc_device and state
    stack_bytes: int  # the deepest call in any build, without the caller's storage functions


def footprint(programs: Mapping[str, Program], chip: Chip) -> Footprint:
    """Of the studies by their prefixes, at -Os with unused sections dropped."""
    sources = {name: text for name, text in sources_of(programs).items() if not name.endswith("hc_self_test.c")}
    sources["caller.c"] = "".join(
        f'#include "{each}hc_this_study.h"\nhc_device {each}device;\n{each}hc_this_state {each}state;\n'
        for each in programs
    )
    calls = [f"hc_{call}" for call in _CALLS]
    variables = [each + name for each in programs for name in ("hc_this_study", "device", "state")]
    linked = builds(sources, chip, calls + variables)
    sections = linked[0].sections.values()
    return Footprint(
        flash_bytes=sum(len(section.content) for section in sections),
        ram_bytes=sum(section.size for section in sections if section.writable),
        stack_bytes=max(deepest_call(elf, calls) for elf in linked),
    )
