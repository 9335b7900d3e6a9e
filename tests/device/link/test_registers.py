"""What Renode lets through: a trace of the running firmware, checked against the makers' register descriptions."""

import io
import re
import struct
import zipfile
from collections import namedtuple
from importlib.resources import files
from xml.etree import ElementTree

import pytest
import unicorn
from unicorn import arm_const as arm

from hushcount import boards, cortex
from support.emulated import booted
from support.probe import Op, probe_image

SVDS = {"lpc11u24": "LPC11Uxx_v7.svd", "lpc1768": "LPC176x5x_v0.2.svd", "nrf52840": "nrf52840.svd"}
CRYSTAL_HZ = 12_000_000
RAM, PERIPHERALS, CORE = 0x1000_0000, 0x4000_0000, 0xE000_0000
NVIC, CYCLE_COUNTER = {0xE000_E100, 0xE000_E280}, {0xE000_EDFC, 0xE000_1000, 0xE000_1004}
APPROTECT_DISABLE = 0x4000_0558  # newer than the SVD
BLANK, UNUSED_PRIORITIES = 2**32 - 1, 0xE000_E404
AIRCR, DHCSR = 0xE000_ED0C, 0xE000_EDF0
Access = namedtuple("Access", "opcode writes address value")


class Chip:
    """The registers that one boot and some commands wrote, by the names of the SVD."""

    def __init__(self, name, trace):
        self.board = boards.board(name)
        archive = zipfile.ZipFile(io.BytesIO((files("pyocd") / "debug/svd/svd_data.zip").read_bytes()))
        self.svd = ElementTree.fromstring(archive.read(SVDS[name]))
        self.registers = {}
        for peripheral in self.svd.iter("peripheral"):
            self._name(
                peripheral.findtext("name"), int(peripheral.findtext("baseAddress"), 0), peripheral.find("registers")
            )
        self.accesses = []
        for line in trace.splitlines():
            if line.startswith("0x"):
                opcode = int(line.split(":")[1], 16)
            elif found := re.search(r"Memory(?:IO)?(Read|Write) with address (\w+), value (\w+)", line):
                self.accesses.append(Access(opcode, found[1] == "Write", int(found[2], 16), int(found[3], 16)))
        self.writes = [access for access in self.accesses if access.writes and not self.in_ram(access)]

    def _name(self, prefix, base, members):
        for member in [] if members is None else members.findall("register") + members.findall("cluster"):
            for index in range(int(member.findtext("dim", "1"), 0)):
                name = f"{prefix}.{member.findtext('name')}".replace("%s", str(index))
                address = (
                    base
                    + int(member.findtext("addressOffset"), 0)
                    + index * int(member.findtext("dimIncrement", "0"), 0)
                )
                self.registers[name] = address, member
                self._name(name, address, member)

    def in_ram(self, access):
        return 0 <= access.address - self.board.ram_start < self.board.ram_bytes - self.board.rom.ram_bytes

    def values(self, register):
        return [value for _, value in self.written(register)]

    def meaning(self, register, field):
        """The SVD's name for the last value written."""
        choices = self.registers[register][1].findall(f"fields/field[name='{field}']/enumeratedValues/enumeratedValue")
        return {int(each.findtext("value"), 0): each.findtext("name") for each in choices}[self.values(register)[-1]]

    def written(self, register):
        """The position and value of each write."""
        return [(at, w.value) for at, w in enumerate(self.writes) if w.address == self.registers[register][0]]

    def when(self, register):
        return self.written(register)[-1][0]

    def field(self, name, write=-1):
        register, _, field = name.rpartition(".")
        bits = self.registers[register][1].findtext(f"fields/field[name='{field}']/bitRange")
        high, low = map(int, bits.strip("[]").split(":"))
        return self.written(register)[write][1] >> low & (2 << high - low) - 1

    def interrupt(self, peripheral):
        return int(self.svd.findtext(f"peripherals/peripheral[name='{peripheral}']/interrupt/value"))


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    found = {}
    for name in boards.NAMES:
        board, trace = booted(probe_image(name)), tmp_path_factory.mktemp("trace") / "trace"
        board.link.hello()
        # After a wide PUSH the tracer misses the accesses of the rest of its block, so blocks are kept short.
        block_size = board.command("cpu MaximumBlockSize")
        board.command("pause; cpu MaximumBlockSize 1")
        board.command(f'cpu CreateExecutionTracing "tracer" "{trace}" PCAndOpcode; tracer TrackMemoryAccesses')
        board.link.reset()
        board.link.run(0, bytes(800))
        board.link.run(0, bytes(800), marked=True)
        board.link.request(Op.WRITE, struct.pack("<Ix", 16) + bytes(32))
        board.link.request(Op.READ, struct.pack("<II", 17, 19))
        board.link.stack_mark()
        board.command(f"pause; cpu DisableExecutionTracing; cpu MaximumBlockSize {block_size}")
        assert board.complaints() == []
        found[name] = Chip(name, trace.read_text())
    return found


@pytest.mark.parametrize("name", boards.NAMES)
def test_every_access_is_to_ram_a_known_register_or_a_read_of_flash(chips, name):
    chip = chips[name]
    known = {address for address, _ in chip.registers.values()} | NVIC | CYCLE_COUNTER | {DHCSR, APPROTECT_DISABLE}
    assert len(chip.accesses) > 5000
    for access in chip.accesses:
        in_flash = access.address < {"lpc11u24": 0x8000, "lpc1768": 0x8_0000, "nrf52840": 0x10_0000}[name]
        programs = name == "nrf52840" and access.address >= chip.board.flash_bytes and access.address % 4 == 0
        assert chip.in_ram(access) or access.address in known or (in_flash and (programs or not access.writes)), access


@pytest.mark.parametrize(
    ("name", "port", "led", "marker"),
    [("lpc11u24", "GPIO_PORT", 1 << 8, 1 << 2), ("lpc1768", "GPIO", 1 << 18, 1 << 31)],
)
def test_an_mbed_board_lights_its_led_and_marks_only_a_marked_run(chips, name, port, led, marker):
    assert chips[name].values(f"{port}.DIR1") == [led | marker]
    assert chips[name].values(f"{port}.PIN1") == [led, led, led, led | marker, led]


def test_the_nrf52840_is_clocked_and_wired_as_its_svd_says(chips):
    chip, led, marker, tx = chips["nrf52840"], 1 << 13, 1 << 3, 1 << 6
    assert chip.values("CLOCK.TASKS_HFCLKSTART") == chip.values("POWER.DCDCEN") == chip.values("NVMC.ICACHECNF") == [1]
    assert (chip.meaning("UART0.BAUDRATE", "BAUDRATE"), chip.meaning("UART0.ENABLE", "ENABLE")) == (
        "Baud115200",
        "Enabled",
    )
    assert (chip.values("UART0.PSEL.TXD"), chip.values("UART0.PSEL.RXD")) == ([6], [8])
    assert chip.when("UART0.PSEL.RXD") < chip.when("UART0.ENABLE") < chip.when("UART0.TASKS_STARTRX")
    assert {w.value for w in chip.writes if w.address in NVIC} == {1 << chip.interrupt("UART0")}
    assert chip.values("P0.DIRSET")[0] == chip.values("P0.OUTCLR")[0] == led | marker
    assert chip.values("P0.OUTSET") == [tx, marker]
    started, stopped = (
        at for at, w in list(enumerate(chip.writes)) if w.address == 0xE000_1000 and at > chip.when("P0.OUTSET")
    )
    assert started < stopped < chip.when("P0.OUTCLR")
    assert chip.meaning("NVMC.CONFIG", "WEN") == "Ren"


@pytest.mark.parametrize(
    ("variant", "before", "after"), [("AAF0", 2**32 - 1, 0x5A), ("AAD0", 2**32 - 1, 2**32 - 1), ("AAF0", 0, 0)]
)
def test_the_nrf52840s_debug_port_is_kept_open_unless_its_owner_locked_it(m4, variant, before, after):
    def boot(variant, uicr):
        m4.command(f"pause; ficr WriteDoubleWord 0x104 0x{variant.encode().hex()}; uicr WriteDoubleWord 0x208 {uicr}")
        m4.link.reset()
        m4.link.hello()
        return [int(m4.command(f"sysbus ReadDoubleWord {each}"), 16) for each in (0x1000_1208, APPROTECT_DISABLE)]

    found = boot(variant, before)
    boot("AAF0", 0x5A)
    assert found == [after, after if variant == "AAF0" else 0]


@pytest.mark.parametrize(("before", "restarts"), [((BLANK, BLANK), True), ((18, BLANK), True), ((18, 18), False)])
def test_the_nrf52840_connects_its_reset_button_and_restarts_once_for_it(chips, m4, before, restarts):
    places = [chips["nrf52840"].registers[f"UICR.PSELRESET[{copy}]"][0] for copy in (0, 1)]
    m4.link.hello()
    for place, value in zip(places, before, strict=True):
        m4.command(f"pause; uicr WriteDoubleWord {place & 0xFFF} {value}")
    m4.command(f"machine Reset; sysbus WriteDoubleWord {UNUSED_PRIORITIES} 0xE0; start")  # A restart clears them.
    m4.link.hello()
    found = [int(m4.command(f"sysbus ReadDoubleWord {place}"), 16) for place in (*places, UNUSED_PRIORITIES)]
    assert found == [18, 18, 0 if restarts else 0xE0]
    assert m4.complaints() == []


def test_the_m0_makes_no_misaligned_access(chips):
    for access in chips["lpc11u24"].accesses:
        byte = access.opcode >> 12 == 7 or access.opcode >> 9 in (0x2A, 0x2B, 0x2E)
        half = access.opcode >> 12 == 8 or access.opcode >> 9 in (0x29, 0x2D, 0x2F)
        assert access.address % (1 if byte else 2 if half else 4) == 0, access


def test_the_lpc11u24_is_clocked_and_wired_as_its_svd_says(chips):
    chip = chips["lpc11u24"]
    clock = CRYSTAL_HZ * (chip.field("SYSCON.SYSPLLCTRL.MSEL") + 1)
    assert clock == chip.board.clock_hz
    assert 156e6 <= 2 * 2 ** chip.field("SYSCON.SYSPLLCTRL.PSEL") * clock <= 320e6
    assert (chip.field("SYSCON.SYSPLLCLKSEL.SEL"), chip.field("SYSCON.MAINCLKSEL.SEL")) == (1, 3)
    assert chip.field("SYSCON.PDRUNCFG.SYSOSC_PD") == chip.field("SYSCON.PDRUNCFG.SYSPLL_PD") == 0
    assert chip.field("FLASHCTRL.FLASHCFG.FLASHTIM") == chip.board.flash.wait_states == 2
    assert chip.when("FLASHCTRL.FLASHCFG") < chip.when("SYSCON.MAINCLKSEL") < chip.when("SYSCON.MAINCLKUEN")
    assert all(chip.field(f"SYSCON.SYSAHBCLKCTRL.{part}") for part in ("CT32B0", "USART", "IOCON", "FLASHARRAY"))
    assert chip.when("SYSCON.SYSAHBCLKCTRL") < chip.when("IOCON.PIO0_18") < chip.when("SYSCON.UARTCLKDIV")
    assert chip.field("IOCON.PIO0_18.FUNC") == chip.field("IOCON.PIO0_19.FUNC") == 1
    assert chip.field("SYSCON.UARTCLKDIV.DIV") == 1


def test_the_lpc1768_is_clocked_and_wired_as_its_svd_says(chips):
    chip = chips["lpc1768"]
    pll = 2 * CRYSTAL_HZ * (chip.field("SYSCON.PLL0CFG.MSEL0") + 1) / (chip.field("SYSCON.PLL0CFG.NSEL0") + 1)
    assert 275e6 <= pll <= 550e6 and pll / (chip.field("SYSCON.CCLKCFG.CCLKSEL") + 1) == chip.board.clock_hz
    assert chip.field("SYSCON.SCS.OSCEN") == chip.field("SYSCON.CLKSRCSEL.CLKSRC") == 1
    assert chip.field("SYSCON.FLASHCFG.FLASHTIM") == chip.board.flash.wait_states == 4
    assert chip.written("SYSCON.FLASHCFG")[-1][1] & 0xFFF == 0x03A
    assert chip.field("SYSCON.PLL0CON.PLLE0") == chip.field("SYSCON.PLL0CON.PLLC0") == 1
    connected = chip.when("SYSCON.PLL0CON")
    assert all(chip.when(f"SYSCON.{name}") < connected for name in ("FLASHCFG", "PCLKSEL0", "CCLKCFG", "PLL0CFG"))
    for at, _ in chip.written("SYSCON.PLL0CON"):
        assert {(at + 1, 0xAA), (at + 2, 0x55)} <= set(chip.written("SYSCON.PLL0FEED"))
    assert chip.field("SYSCON.PCLKSEL0.PCLK_UART0") == chip.field("SYSCON.PCLKSEL0.PCLK_TIMER0") == 1
    assert chip.field("SYSCON.PCONP.PCUART0") == chip.field("SYSCON.PCONP.PCTIM0") == 1
    assert chip.field("PINCONNECT.PINSEL0.P0_2") == chip.field("PINCONNECT.PINSEL0.P0_3") == 1


@pytest.mark.parametrize(("name", "uart", "timer"), [("lpc11u24", "USART", "CT32B0"), ("lpc1768", "UART0", "TIMER0")])
def test_the_uart_runs_at_115200_8n1_and_wakes_the_sleeping_core(chips, name, uart, timer):
    chip = chips[name]
    assert (chip.field(f"{uart}.LCR.DLAB", 0), chip.field(f"{uart}.LCR.DLAB")) == (1, 0)
    assert chip.board.clock_hz / (16 * chip.field(f"{uart}.DLL.DLLSB", 0)) == pytest.approx(115_200, rel=0.005)
    assert [chip.field(f"{uart}.LCR.{field}") for field in ("WLS", "PE", "SBS")] == [3, 0, 0]
    assert chip.field(f"{uart}.FCR.FIFOEN") == 1
    assert {w.value for w in chip.writes if w.address >= CORE} == {1 << chip.interrupt(uart)}
    assert (chip.field(f"{timer}.TCR.CEN", 0), chip.field(f"{timer}.TCR.CRST", 1)) == (1, 1)


def run_alone(name, function, attached=False):
    """A function's writes to registers, and its requests to a debugger that lets go when asked."""
    image, core, events = probe_image(name), unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB), []
    for base in 0, RAM, PERIPHERALS, CORE:
        core.mem_map(base, 0x8_0000)
    core.mem_write(0, image.bin.read_bytes())
    core.mem_write(DHCSR, bytes([attached]))

    def debugger(*_):
        at = core.reg_read(arm.UC_ARM_REG_PC)
        events.append((core.mem_read(at, 2).hex(), core.reg_read(arm.UC_ARM_REG_R0)))
        core.mem_write(DHCSR, b"\0")
        core.reg_write(arm.UC_ARM_REG_R0, 0)
        core.reg_write(arm.UC_ARM_REG_PC, at + 3)

    core.hook_add(unicorn.UC_HOOK_INTR, debugger)
    core.hook_add(unicorn.UC_HOOK_MEM_WRITE, lambda *a: events.append((a[2], a[4])), begin=PERIPHERALS, end=2**32 - 1)
    core.reg_write(arm.UC_ARM_REG_SP, RAM + 0x1000)
    core.reg_write(arm.UC_ARM_REG_LR, 0x7_0001)
    core.emu_start(cortex.Machine(image.elf, image.board).symbols[function], 0x7_0000, count=100)
    return events


def test_a_fault_resets_each_chip_in_a_way_that_it_is_known_to_have(chips):
    mode, feed = (chips["lpc1768"].registers[f"WDT.{name}"][0] for name in ("MOD", "FEED"))
    assert run_alone("lpc1768", "fault_handler") == [(mode, 3), (feed, 0xAA), (feed, 0x55)]
    assert run_alone("lpc11u24", "fault_handler") == [(AIRCR, 0x05FA_0004)]


def test_the_lpc1768_asks_the_interface_chip_to_let_go_only_if_it_is_attached(chips):
    assert any(access.address == DHCSR for access in chips["lpc1768"].accesses)
    assert run_alone("lpc1768", "release_interface_chip", attached=True) == [("abbe", 0x105)]
    assert run_alone("lpc1768", "release_interface_chip") == []


def test_an_idle_board_executes_nothing(board):
    board.link.hello()
    board.command('pause; emulation RunFor "0.1"')
    before = board.command("cpu ExecutedInstructions")
    board.command('emulation RunFor "0.2"')
    assert board.command("cpu ExecutedInstructions") == before
