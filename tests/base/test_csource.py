import numpy as np
import pytest

from hushcount.base.csource import constant, initialiser
from support import ffi

HEADER = """#include <stdint.h>
typedef struct { int32_t low, pair[2]; uint32_t seed; const int32_t *table, *absent; uint8_t flag; } row;
const row *rows_of_test(void);
"""


def test_short_values_stay_on_one_line():
    assert initialiser({"low": -1, "on": True, "rule": "HC_SUM", "pair": (1, 2)}) == (
        "{.low = -1, .on = 1, .rule = HC_SUM, .pair = {1, 2}}"
    )
    assert constant("int8_t", "none", []) == "static const int8_t none[] = {0};\n"


def test_a_c_compiler_reads_back_the_same_values():
    table = [-(2**31), 2**31 - 1, *range(-500, 500)]
    rows = [
        {"low": -n, "pair": [n, n + 1], "seed": 2**32 - 1 - n, "table": "table", "absent": None, "flag": n > 3}
        for n in range(9)
    ]
    text = constant("int32_t", "table", table, align=64) + constant("row", "rows", rows, comment="Nine.")
    source = f'#include "rows.h"\n{text}const row *rows_of_test(void) {{ return rows; }}\n'
    c = ffi.load({"rows.h": HEADER, "rows.c": source}, "rows.h")

    assert max(map(len, text.splitlines())) <= 120
    for n in range(9):
        row = c.lib.rows_of_test()[n]
        assert (row.low, list(row.pair), row.seed, row.flag) == (-n, [n, n + 1], 2**32 - 1 - n, n > 3)
        assert list(row.table[0 : len(table)]) == table
        assert row.absent == c.ffi.NULL and int(c.ffi.cast("uintptr_t", row.table)) % 64 == 0


@pytest.mark.parametrize("value", [1.5, np.int64(1), {"a": [object()]}])
def test_other_types_are_refused(value):
    with pytest.raises(TypeError):
        initialiser(value)
