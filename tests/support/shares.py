"""Studies with a helper."""

import numpy as np

from hushcount import cortex
from hushcount.base import resources
from hushcount.core.privacy import prio3
from hushcount.core.privacy.shared import NORM, Sums
from hushcount.study.privacy import laplace
from hushcount.study.privacy.encoding import blocks
from support.donating import lock_for

HELPER = {"url": "https://helper.example"}
SOURCES = resources.sources(resources.RUNTIME / "shares", "*.[ch]")
_SHARD = """
#include "hc_prio3.h"
void shard(const uint8_t *in, uint8_t *out)
{
    static const uint8_t context[32];
    static const hc_prio3 vdaf = {context, 32, 18, %d, 2, 0};
    hc_prio3_shard(&vdaf, in[0], in + 1, in + 17, out, out + 128, out + 64);
}
"""


def sharding_machine(board):
    """`shard` splits one of a mean's 18 symbols."""
    sources = SOURCES | {"shard.c": _SHARD % prio3.chunk_length(18)}
    flags = ["-Os", "-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
    return cortex.Machine(cortex.link(sources, board, ["shard"], flags), board, waits=False)


def shared_lock(measure, periods=1, local=None, **keys):
    return lock_for(measure, periods, helper=HELPER | {"local_epsilon": local}, **keys)


def counters(mechanism, levels, noise, random):
    """Of a pool whose donors are at these levels, which are rounded at random, or at -1 for no data."""
    if isinstance(mechanism, Sums):
        sums = (
            blocks(mechanism, np.where(levels < 0, np.nan, levels / NORM - 1)[:, None], 0, random).sum(axis=0).tolist()
        )
    else:
        symbols = np.where(levels < 0, mechanism.symbols - 1, levels + random.random(len(levels))).astype(int)
        kept = random.random(len(levels)) < mechanism.keep / 2**31
        symbols = np.where(kept, symbols, random.integers(mechanism.symbols, size=len(levels)))
        sums = mechanism.sums_of(np.bincount(symbols, minlength=mechanism.symbols).tolist())
    return np.array(
        [len(levels), 1, *laplace.with_noise(mechanism, laplace.with_noise(mechanism, sums, noise), noise)], float
    )
