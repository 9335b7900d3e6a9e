"""The C against the draft's own vectors, with both sizes of limb, and on emulated cores."""

import hashlib
import json
import os
import subprocess
from functools import cache

import pytest

from hushcount import boards
from hushcount.core.privacy.prio3 import PRIME, Prio3, elements
from support import ffi
from support.shares import SOURCES, sharding_machine

VECTORS = ["0", "1", "2", "bad_helper_jr_blind", "bad_leader_jr_blind", "bad_public_share", "bad_verifier_message"]


@cache
def compiled(narrow):
    sources = dict(SOURCES)
    sources["hc_field128.h"] = "#define HC_NARROW_LIMBS\n" * narrow + sources["hc_field128.h"]
    return ffi.load(sources, "hc_prio3.h", "hc_turboshake.h")


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("name", VECTORS)
def test_the_drafts_vectors(shared, name, narrow):
    vector = json.loads((shared / "reference" / "vdaf" / f"Prio3Histogram_{name}.json").read_text())
    servers = vector["shares"]
    c, hexed = compiled(narrow), bytes.fromhex
    context, key = c.pointer("uint8_t", hexed(vector["ctx"])), hexed(vector["verify_key"])
    vdaf = c.ffi.new("hc_prio3 *", [context, len(context), vector["length"], vector["chunk_length"], servers])
    sizes = c.lib.hc_prio3_leader_size(vdaf), c.lib.hc_prio3_verifier_size(vdaf)
    sums, seeds = [c.ffi.new("uint8_t[]", 16 * vector["length"]) for _ in range(servers)], {}

    def call(function, arguments, *out_sizes):
        outs = [c.ffi.new("uint8_t[]", size) for size in out_sizes]
        return getattr(c.lib, f"hc_prio3_{function}")(vdaf, *arguments, *outs), [bytes(out).hex() for out in outs]

    def share(report, server):
        given = hexed(report["input_shares"][server])
        return hexed(call("expand", [server, given], sizes[0])[1][0]) if server else given

    for step in vector["operations"]:
        at, server, succeeded = step.get("report_index", 0), step.get("aggregator_id"), True
        report = vector["reports"][at]
        nonce, verifiers = hexed(report["nonce"]), report["verifier_shares"][0]
        if step["operation"] == "shard":
            _, made = call(
                "shard",
                [report["measurement"], nonce, hexed(report["rand"])],
                32 * servers,
                sizes[0],
                64 * (servers - 1),
            )
            assert "".join(made) == "".join([report["public_share"], *report["input_shares"]])
        elif step["operation"] == "verify_init":
            given = [key, server, nonce, hexed(report["public_share"]), share(report, server)]
            succeeded, (verifier, seeds[at, server]) = call("verify_init", given, sizes[1], 32)
            assert verifier == verifiers[server]
        elif step["operation"] == "verifier_shares_to_message":
            succeeded, made = call("decide", [[c.pointer("uint8_t", hexed(each)) for each in verifiers]], 32)
            assert not succeeded or made == report["verifier_messages"]
        elif step["operation"] == "verify_next":
            succeeded = c.lib.hc_prio3_verify_next(hexed(seeds[at, server]), hexed(report["verifier_messages"][0]))
            c.lib.hc_prio3_aggregate(vdaf, share(report, server), sums[server])
        elif step["operation"] == "aggregate":
            assert bytes(sums[server]).hex() == vector["agg_shares"][server]
        else:
            totals = zip(*(elements(bytes(each)) for each in sums), strict=True)
            assert [sum(pair) % PRIME for pair in totals] == vector["agg_result"]
        assert succeeded == step["success"]
    assert all(step["success"] for step in vector["operations"]) != name.startswith("bad")


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize(
    ("numbers", "most", "chunk", "servers", "digest"),
    [
        (range(10), 255, 9, 2, "32a3570ea6d8c8d76f4181853b3b0bb8fe6592df611d061ba000c5a2503387dd"),
        ([10000, 32000, 9], 32000, 7, 3, "f262d8c960157396c1dd933199fd319f5b6c03711a59d58434a50667dd598612"),
    ],
)
def test_the_first_report_of_each_of_the_drafts_sum_vectors(numbers, most, chunk, servers, digest, narrow):
    """The digest is of the shares, verifier shares, message and output shares in Prio3SumVec_0.json and _1.json."""
    c, key, nonce = compiled(narrow), bytes(range(32)), bytes(range(16))
    context = c.pointer("uint8_t", b"some application")
    vdaf = c.ffi.new("hc_prio3 *", [context, len(context), len(numbers), chunk, servers, most])
    size, verifier_size = c.lib.hc_prio3_leader_size(vdaf), c.lib.hc_prio3_verifier_size(vdaf)

    def new(*sizes):
        return [c.ffi.new("uint8_t[]", each) for each in sizes]

    public, helpers, message, seed = new(32 * servers, 64 * (servers - 1), 32, 32)
    shares, verifiers, outputs = (new(*[each] * servers) for each in (size, verifier_size, 16 * len(numbers)))
    c.lib.hc_prio3_shard_vector(vdaf, list(numbers), nonce, bytes(range(64 * servers)), public, shares[0], helpers)
    for server, (share, verifier, output) in enumerate(zip(shares, verifiers, outputs, strict=True)):
        if server:
            c.lib.hc_prio3_expand(vdaf, server, helpers + 64 * (server - 1), share)
        assert c.lib.hc_prio3_verify_init(vdaf, key, server, nonce, public, share, verifier, seed)
        c.lib.hc_prio3_aggregate(vdaf, share, output)
    assert c.lib.hc_prio3_decide(vdaf, verifiers, message)
    parts = public, shares[0], helpers, *verifiers, message, *outputs
    assert hashlib.sha256(b"".join(map(bytes, parts))).hexdigest() == digest


def test_the_xofs_vector(shared):
    vector = json.loads((shared / "reference" / "vdaf" / "XofTurboShake128.json").read_text())
    c, (tag, seed, binder) = compiled(False), (bytes.fromhex(vector[key]) for key in ("dst", "seed", "binder"))
    message = bytes([len(tag), 0, *tag, len(seed), *seed, *binder])
    sponge, out = c.ffi.new("hc_turboshake *"), c.ffi.new("uint8_t[]", 16 * vector["length"])
    c.lib.hc_turboshake_absorb(sponge, message, len(message))
    c.lib.hc_turboshake_squeeze(sponge, out, len(out))
    assert bytes(out).hex() == vector["expanded_vec_field128"]


def verified(vdaf, shards):
    key, sums = os.urandom(32), [vdaf.new_sums(), vdaf.new_sums()]
    leaders, helpers = ([head + shares[server] for head, *shares in shards] for server in (0, 1))
    openings = [opening or bytes(vdaf.opening_bytes) for opening in vdaf.open(key, leaders)]
    accepted = vdaf.verify(key, helpers, openings, sums[1])
    vdaf.add(leaders, accepted, sums[0])
    return accepted, [sum(pair) % PRIME for pair in zip(*map(elements, sums), strict=True)]


@pytest.mark.parametrize("length", [2, 3, 8, 18, 61, 103, 221, 256])
def test_every_bucket_adds_up_and_no_bucket_is_refused(length):
    vdaf = Prio3(length, b"test")
    assert verified(vdaf, [vdaf.shard(bucket) for bucket in range(length + 1)]) == (
        b"\1" * length + b"\0",
        [1] * length,
    )


@pytest.mark.parametrize("length", [3, 12, 128])
def test_every_number_adds_up_and_a_larger_one_is_refused(length):
    vdaf, sent = (
        Prio3(length, b"test", 254),
        [[(first + at) % 255 for at in range(length)] for first in range(0, 255, 3)],
    )
    accepted, sums = verified(vdaf, [vdaf.shard(each) for each in (*sent, [256] * length)])
    assert (accepted, sums) == (b"\1" * len(sent) + b"\0", list(map(sum, zip(*sent, strict=True))))


def test_a_change_to_any_byte_is_refused():
    vdaf = Prio3(8, b"test")
    shards = vdaf.shard(3)
    damaged = [
        [part[:at] + bytes([part[at] ^ 1]) + part[at + 1 :] if part is chosen else part for part in shards]
        for chosen in shards
        for at in range(len(chosen))
    ]
    assert not any(verified(vdaf, damaged)[0])


@pytest.mark.parametrize("board", ["lpc11u24", "lpc1768"])
def test_a_core_gives_the_same_shares_in_the_same_time(board):
    vdaf, machine, cycles = Prio3(18, bytes(32)), sharding_machine(boards.board(board)), set()
    for bucket in 0, 9, 17:
        nonce, random = os.urandom(16), os.urandom(128)
        result = machine.call("shard", bytes([bucket]) + nonce + random, 128 + vdaf.leader_share_bytes)
        head, leaders, helpers = vdaf.shard(bucket, nonce, random)
        assert result.output == head[16:] + helpers + leaders
        cycles.add(result.cycles)
    assert len(cycles) == 1
    assert not [name for name in result.by_function if "mul" in name and name.startswith("__")]
    assert result.stack_bytes < 2500


def test_it_compiles_strictly(tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-fsyntax-only"]
    for limbs in [], ["-DHC_NARROW_LIMBS"]:
        assert subprocess.run(["cc", *flags, *limbs, *tmp_path.glob("*.c")]).returncode == 0
