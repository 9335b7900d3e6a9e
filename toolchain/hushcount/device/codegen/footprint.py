"""What a vendored folder takes once it is linked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from hushcount.boards import Chip
from hushcount.compiler.cost import builds
from hushcount.cortex.stack import deepest_call
from hushcount.device.codegen.program import Program
from hushcount.device.codegen.vendored import sources_of

_CALLS = ("open", "enrol", "advance", "add_readings", "save", "next_report", "acknowledge", "leave", "mirror")


@dataclass(frozen=True)
class Footprint:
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
