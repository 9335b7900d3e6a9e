"""The budget under power cuts and damage, through the C interface that firmware calls."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from hushcount.base import resources
from support.generated import generated
from support.studies import DAY0, make_lock

PERIODS, AFFORDABLE = 6, 4
KEY = list(range(1, 9))


class PowerCut(Exception):
    pass


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    lock = make_lock(tmp_path_factory.mktemp("study"), days=7 * PERIODS, total=2 * AFFORDABLE)
    return generated(lock, None, resources.sources(Path(__file__).parent, "faulty_flash.[ch]"), "faulty_flash.h")


class Wearable:
    def __init__(self, c, block_size=1008, word=16, vault=False):
        """Words of 16 bytes stand for all that divide them."""
        self.c, self.lib = c, c.lib
        self.flash, self.device = c.ffi.new("faulty_flash *"), c.ffi.new("hc_device *")
        self.state = c.ffi.new("hc_this_state *")
        self.lib.faulty_flash_start(self.flash, block_size * word // 16)
        self.flash.word, self.vault, self.sent = word, vault, {}
        self.storage = c.ffi.addressof(self.flash, "storage")
        if word > 16:
            self.storage = c.ffi.new("hc_storage *", self.lib.hc_wide_words(self.storage))

    @property
    def memory(self):
        return self.c.ffi.buffer(self.flash.bytes, 4 * self.flash.storage.block_size)

    def call(self, function, *arguments):
        status = getattr(self.lib, function)(self.device, *arguments)
        if status == self.lib.HC_ERR_STORAGE:
            raise PowerCut
        return status

    def boot(self):
        arguments = self.lib.this_study(), self.c.ffi.addressof(self.state, "common"), self.storage
        if self.vault:
            return self.call("hc_open_with_vault", *arguments, self.c.ffi.addressof(self.flash, "vault"))
        return self.call("hc_open", *arguments)

    def enrol(self, key=KEY, **fields):
        return self.call("hc_enrol", self.c.ffi.new("hc_enrolment *", {"key": key, **fields}))

    def report(self):
        report = self.c.ffi.new("hc_report *")
        status = self.call("hc_next_report", report)
        return status, report.period, bytes(report.bytes[0 : report.size])

    def live(self, pulse):
        """Go through the study from wherever the device stands."""
        if self.boot() != self.lib.HC_OK:
            assert not self.sent, "a power cut must not cost the enrolment"
            assert self.enrol() == self.lib.HC_OK
        values = self.c.ffi.new("int32_t[]", [pulse])
        for day in range(max(DAY0, self.state.common.day), DAY0 + 7 * PERIODS + 1, 7):
            assert self.call("hc_add_readings", self.c.ffi.new("hc_row *", [values, day, 0])) == self.lib.HC_OK
            status, period, payload = self.report()
            if status == self.lib.HC_OK:
                assert self.sent.setdefault(period, payload) == payload, "a period was answered in two ways"
                self.call("hc_acknowledge", 0, period)
            self.call("hc_save")

    def live_until_cut(self, fuse, litter, pulse):
        self.flash.fuse, self.flash.litter = fuse, litter
        with suppress(PowerCut):
            self.live(pulse)
        self.flash.fuse = -1


SETUPS = pytest.mark.parametrize("setup", [{}, {"word": 32}, {"vault": True}], ids=["plain", "wide words", "vault"])


@SETUPS
@pytest.mark.parametrize(("litter", "ecc"), [(0, 0), (1, 0), (0, 1)], ids=["clean", "litter", "unreadable"])
def test_a_power_cut_at_any_byte_of_any_write_neither_refunds_nor_loses_budget(c, litter, ecc, setup):
    """With no mirror, and from the very first enrolment on."""
    uncut = Wearable(c, 512, **setup)
    uncut.live(70_000)
    assert max(uncut.flash.erases) > 1, "the ring should come round"
    for fuse in range(uncut.flash.changed):
        wearable = Wearable(c, 512, **setup)
        wearable.flash.ecc = ecc
        wearable.live_until_cut(fuse, litter * (fuse + 1), pulse=70_000)
        wearable.live(pulse=180_000)  # other readings, so that a period answered afresh would show
        assert len(wearable.sent) == AFFORDABLE
        assert wearable.state.common.budget.spent == AFFORDABLE * 2_000_000
        assert wearable.flash.misuses == 0


@SETUPS
def test_cut_after_cut_ends_in_the_same_spend(c, setup):
    rng = np.random.default_rng(0)
    for _ in range(60 if setup else 300):
        wearable = Wearable(c, **setup)
        for fuse in rng.integers(0, 1500, 12).tolist():
            wearable.live_until_cut(fuse, int(rng.integers(0, 3)), pulse=int(rng.integers(0, 219_000)))
        wearable.live(pulse=0)
        assert len(wearable.sent) == AFFORDABLE
        assert wearable.flash.misuses == 0


def spoiled(memory, newest):
    """Blanking the newest record together with the mark on the one before would restore an earlier image exactly.
    No device can tell that; the mirror does."""
    yield memory[: newest.start] + b"\xff" * len(newest) + memory[newest.stop :]
    for at in range(4 * 1008):
        yield memory[:at] + bytes([memory[at] ^ 1 << at % 8]) + memory[at + 1 :]
    for at in range(0, 4 * 1008, 16):
        for filler in b"\xff" * 16, bytes(16), bytes(256), bytes(1008):
            yield (memory[:at] + filler + memory[at + len(filler) :])[: len(memory)]


def test_damage_anywhere_stops_reporting_or_changes_nothing(c):
    wearable = Wearable(c)
    wearable.live(70_000)
    outcomes, store = set(), wearable.device.store
    newest = store.block * 1008 + store.offset
    for memory in spoiled(bytes(wearable.memory), range(newest, newest + store.size + c.lib.HC_STORE_OVERHEAD)):
        wearable.memory[:] = memory
        status = wearable.boot()
        outcomes.add(status)
        if status == c.lib.HC_OK:
            assert wearable.state.common.budget.spent == AFFORDABLE * 2_000_000
        else:
            assert wearable.report()[0] == status
    assert outcomes == {c.lib.HC_OK, c.lib.HC_ERR_DAMAGED}


@pytest.mark.parametrize(
    ("mirror", "spent"), [({}, 8_000_000), ({"has_mirror": 1, "mirror": [2_000_000, 0]}, 2_000_000)]
)
def test_a_damaged_device_takes_its_spend_from_the_mirror_or_has_none_left(c, mirror, spent):
    wearable = Wearable(c)
    wearable.boot()
    wearable.enrol()
    wearable.flash.bytes[wearable.device.store.block * 1008 + 20] ^= 1
    assert wearable.boot() == c.lib.HC_ERR_DAMAGED
    assert wearable.enrol(**mirror) == c.lib.HC_OK
    assert wearable.state.common.budget.spent == spent


def test_no_damage_after_leaving_refunds_the_budget(c):
    wearable = Wearable(c)
    wearable.live(70_000)
    wearable.call("hc_leave")
    store = wearable.device.store
    newest = store.block * 1008 + store.offset
    left = bytes(wearable.memory)
    # Release 0.1 left only the one record.
    alone = b"\xff" * newest + left[newest : newest + 1008].ljust(len(left) - newest, b"\xff")
    flips = (
        alone[:at] + bytes([alone[at] ^ 1 << bit]) + alone[at + 1 :]
        for at in range(newest, newest + 16)
        for bit in range(8)
    )
    for memory in [*spoiled(left, range(newest, newest + store.size + 32)), *flips]:
        wearable.memory[:] = memory
        wearable.boot()
        assert wearable.enrol() == c.lib.HC_OK
        assert wearable.state.common.budget.spent == AFFORDABLE * 2_000_000


def test_storage_that_cannot_be_read_at_all_is_not_taken_for_blank(c):
    wearable = Wearable(c)
    wearable.flash.fuse = 0
    with pytest.raises(PowerCut):
        wearable.boot()


@SETUPS
@pytest.mark.parametrize("ecc", [0, 1])
def test_leaving_erases_the_key_even_if_the_power_fails_on_the_way(c, ecc, setup):
    key = [0xA1B2C3D4 + word for word in range(8)]
    for fuse in range(0, 5500, 23 if setup else 7):
        wearable = Wearable(c, **setup)
        wearable.flash.ecc = ecc
        wearable.boot()
        wearable.enrol(key)
        wearable.live(70_000)
        assert (key[0].to_bytes(4, "little") in bytes(wearable.memory)) != wearable.vault
        wearable.flash.fuse = fuse * wearable.flash.word // 16
        c.lib.hc_leave(wearable.device)
        wearable.flash.fuse = -1
        wearable.boot()
        assert wearable.call("hc_leave") == c.lib.HC_OK
        assert not any(word.to_bytes(4, "little") in bytes(wearable.memory) for word in key)
        assert not any(wearable.flash.key)
        assert wearable.boot() == c.lib.HC_ERR_NO_KEY
        assert wearable.state.common.budget.spent == AFFORDABLE * 2_000_000


def test_wear_is_spread_over_the_blocks(c):
    wearable = Wearable(c)
    wearable.boot()
    wearable.enrol()
    for day in range(1, 1001):
        wearable.call("hc_advance", day)
        wearable.call("hc_save")
    assert max(wearable.flash.erases) - min(wearable.flash.erases) <= 1
    assert sum(wearable.flash.erases) < 1000 / 2


def queued(c, vault):
    """A device with one report waiting."""
    wearable = Wearable(c, vault=vault)
    wearable.boot()
    wearable.enrol([0xA1B2C3D4 + word for word in range(8)])
    wearable.call("hc_advance", DAY0 + 7 * PERIODS)
    return wearable, wearable.report()


def test_a_key_moves_from_the_record_to_the_vault_and_gives_the_same_report(c):
    wearable, report = queued(c, vault=False)
    wearable.vault = True
    for _ in range(2):
        assert wearable.boot() == c.lib.HC_OK
        assert wearable.report() == report == queued(c, vault=True)[1]
        assert b"\xc3\xb2\xa1" not in bytes(wearable.memory)


@pytest.mark.parametrize("key", [KEY, [0] * 8, None], ids=["another key", "wiped", "no vault"])
def test_a_record_is_never_used_with_another_key_and_keeps_its_spend(c, key):
    wearable, _ = queued(c, vault=True)
    wearable.flash.key, wearable.vault = key or KEY, key is not None
    assert wearable.boot() == wearable.report()[0] == c.lib.HC_ERR_NO_KEY
    assert wearable.enrol() == c.lib.HC_OK
    wearable.call("hc_advance", DAY0 + 7 * PERIODS)
    assert wearable.report()[0] == c.lib.HC_ERR_NOTHING_DUE
    assert wearable.state.common.budget.spent == AFFORDABLE * 2_000_000


@pytest.mark.parametrize(("blocks", "size"), [(0, 1008), (1, 1008), (3, 1008), (4, 1000)])
def test_too_few_blocks_or_ragged_ones_are_refused_and_not_written(c, blocks, size):
    wearable = Wearable(c)
    wearable.storage.block_count, wearable.storage.block_size = blocks, size
    assert wearable.boot() == wearable.enrol() == wearable.call("hc_leave") == c.lib.HC_ERR_ARGUMENT
    assert wearable.flash.changed == 0


def test_devices_that_are_given_one_phase_take_the_same_turns_whatever_their_keys(c):
    def turns_and_name(first_word, phase):
        wearable = Wearable(c)
        wearable.boot()
        wearable.enrol([first_word, *KEY[1:]], phase=phase)
        wearable.enrol(phase=2**30)  # An enrolled device keeps its own.
        wearable.live(70_000)
        return tuple(wearable.sent), wearable.device.phase

    given, own = (zip(*(turns_and_name(word, phase) for word in range(20)), strict=True) for phase in (1, 0))
    assert set(next(given)) == {(0, 2, 3, 5)} and len(set(next(own))) > 1
    assert next(given) == next(own)
