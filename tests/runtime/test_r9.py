"""No instruction of the runtime, libgcc's included, may name r9 where the platform reserves it."""

import itertools
import re
import struct

import pytest

from hushcount import boards, cortex
from hushcount.base import resources
from hushcount.cortex.elf import Elf

M0 = boards.bare("cortex-m0")


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_the_whole_runtime_leaves_r9_alone(core):
    chip = boards.bare(core)
    sources = resources.sources(resources.RUNTIME, "hc_*.c")
    flags = ["-Os", "-ffixed-r9", "-DHC_MLP_PORTABLE", "-Wl,--no-gc-sections"]
    functions = Elf(cortex.link(sources, chip, ["hc_open"], flags)).functions
    assert {"hc_noise_take", "hc_prio3_shard"} < {each.name for each in functions}
    operands = {each.name: " ".join(one.op_str for one in each.instructions.values()) for each in functions}
    assert [name for name, text in operands.items() if re.search(r"\b(r9|sb)\b", text)] == []


def test_the_m0s_own_long_multiply_is_exact():
    source = """#include "hc_divide.h"
        void product(const void *in, uint64_t *out, uint32_t a, uint32_t b) { *out = hc_multiply(a, b); }"""
    machine = cortex.Machine(cortex.link({"f.c": source}, M0, ["product"]), M0)
    for a, b in itertools.product([0, 1, 0xFFFF, 0x1_0000, 0x8000_0000, 0x9E37_79B9, 0xFFFF_FFFF], repeat=2):
        assert machine.call("product", b"", 8, extra_args=[a, b]).output == struct.pack("<Q", a * b)


def test_the_m0_sums_a_day_whose_readings_may_be_negative():
    sources = resources.sources(resources.RUNTIME, "hc_column.c")
    sources["f.c"] = """#include "hc_column.h"
        int32_t total(const int32_t *readings) {
            const hc_column column = {.low = -2000000000, .high = 2000000000, .combine = HC_COMBINE_SUM};
            hc_mean day = {0};
            for (int i = 0; i < 3; i++) hc_day_add(&column, &day, readings[i]);
            return hc_day_value(&column, &day);
        }"""
    machine = cortex.Machine(cortex.link(sources, M0, ["total"]), M0)
    assert machine.call("total", struct.pack("<3i", -1_500_000_000, 1_900_000_000, -7)).r0 == 399_999_993
