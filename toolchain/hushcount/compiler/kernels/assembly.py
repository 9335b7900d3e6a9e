"""Writing a Thumb routine for one shape of layer, with an upper bound for its size."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cache

from hushcount.compiler.stage import Routine

LR = 13  # its place in REGISTERS, which leaves out sp
REGISTERS = [*(f"r{number}" for number in range(LR)), "lr"]
HIGH = REGISTERS[8:]  # Of the M0's arithmetic, only MOV, ADD and CMP can use these.
LANES = REGISTERS[6:]  # where the sparse kernels keep their packed sums
RESCALE_OPERANDS = {"total": 2, "shift": 3, "multiplier": 4}  # of that macro, which leaves its result in `total`
FIFTH_ARGUMENT = "[sp, #FRAME + 36]"  # above what FUNCTION pushes
_LITERAL_REACH = 760
_OPPOSITE = {"ne": "eq", "gt": "le", "ge": "lt"}
# The macros of hc_mlp_thumb.h
_MACRO_BYTES = {
    "FUNCTION": 16, "RETURN": 14, "RESCALE": 46, "WIDE_FOUR": 16, "WIDE_STORE": 64, "STORE_FOUR": 36,
    "STORE_FOUR_AT": 52, "STORE_FOUR_WIDE": 68,
}  # fmt: skip
_SHORT = re.compile(  # Thumb-2 instructions that are sure to take two bytes
    r"(adds|subs|movs|cmp) r[0-7], #(1?\d?\d)|(adds|subs|movs|muls|eors|asrs|uxth|rev16) r[0-7], r[0-7]"
    r"|(mov|add|cmp) \w+, \w+|cbz .*|nop|(ldr|str) r[0-7], \[(sp, #\d{1,3}|r[0-7], #(1[01]|\d)?\d)\]"
    r"|(ldm|stm) r[0-7]!, \{[r0-7, ]+\}"
)
_OPERAND = re.compile(r"<(\w+) (\w+) (\d+)>")
_NAME = re.compile(r"\$\w+|\b[a-z_]+\b")


class Isa(IntEnum):
    M0 = 0
    M3 = 3
    M4 = 4


class Writer:
    """Call it with instructions, separated by semicolons.

    Registers go by the names that `name` gave them, and `$word` is a word of the stack frame. Nothing allocates
    registers: two names with one number are one register, so their uses must not overlap.
    """

    def __init__(self, isa: Isa, kind: str) -> None:
        self.isa, self._kind = isa, kind
        self._lines: list[str] = []
        self._bytes = _MACRO_BYTES["FUNCTION"]
        self._labels: dict[str, int] = {}  # and where each was placed
        self._slots: dict[str, int] = {}
        self._names: dict[str, str] = {}
        self._frame = 0
        self._out_of_line: list[str] = []
        self._literals_from: int | None = None  # where the first that is not yet placed was loaded
        self._moved: dict[str, int] = {}  # by `at`

    def __call__(self, *texts: str) -> None:
        for line in filter(None, map(str.strip, self._resolved(";".join(texts)).split(";"))):
            if line.endswith(":"):
                self._labels[line[:-1]] = self._bytes
                self._lines.append(line)
                continue
            name = line.partition(" ")[0]
            short = name != "bl" if self.isa is Isa.M0 else _SHORT.fullmatch(line)
            self._bytes += _MACRO_BYTES.get(name, 2 if short else 4)
            self._lines.append(f"    {line}")

    def name(self, **numbers: int) -> None:
        """Name registers from here on, as an assembler's `.req` does. Arguments arrive in the first four."""
        self._names |= {name: REGISTERS[number] for name, number in numbers.items()}

    def _resolved(self, text: str) -> str:
        names = self._names
        return _NAME.sub(lambda word: self.slot(word[0][1:]) if "$" in word[0] else names.get(word[0], word[0]), text)

    def slot(self, name: str) -> str:
        """The address of `$name`."""
        if name not in self._slots:
            self._slots[name] = self.reserve(1) - 4
        return f"[sp, #{self._slots[name]}]"

    def reserve(self, words: int) -> int:
        """The offset at which that many more words of the frame end."""
        self._frame += 4 * words
        return self._frame

    def label(self, meaning: str) -> str:
        name = f".L{meaning}{len(self._labels)}_HASH"
        self._labels[name] = -1
        return name

    def here(self, meaning: str) -> str:
        name = self.label(meaning)
        self(f"{name}:")
        return name

    def constant(self, register: str, value: int) -> None:
        """On the M0 the register must be a low one. This may change the flags, as may all below."""
        if self.isa > Isa.M0:
            high = value >> 16 & 0xFFFF
            self(f"movw {register}, #{value & 0xFFFF}", f"movt {register}, #{high}" if high else "")
        elif value < 0:
            self.constant(register, -value)
            self(f"negs {register}, {register}")
        elif value < 256:
            self(f"movs {register}, #{value}")
        elif value % 2 and value & 0xFF:
            self.constant(register, value & ~0xFF)
            self(f"adds {register}, #{value & 0xFF}")
        else:
            zeros = (value & -value).bit_length() - 1
            self.constant(register, value >> zeros)
            self(f"lsls {register}, #{zeros}")

    def literal(self, register: str, value: int) -> None:
        """A constant that the M0 may load from flash. Call `place_literals` every 200 bytes or so."""
        if self.isa > Isa.M0 or 0 <= value < 256:
            self.constant(register, value)
        else:
            self._literals_from = self._literals_from or self._bytes
            self(f"ldr {register}, ={value}")
            self._bytes += 4

    def place_literals(self) -> None:
        """Once they are nearly out of reach."""
        if self._literals_from and self._bytes - self._literals_from > _LITERAL_REACH:
            after, self._literals_from = self.label("after"), None
            self(f"b {after}; .ltorg; {after}:")

    def add(self, register: str, value: int, spare: str = "") -> None:
        """The M0's immediates end at 255, so it adds a large value in pieces, or else builds it in `spare`."""
        name, size = "add" if value > 0 else "sub", abs(value)
        if self.isa > Isa.M0 and size > 255:
            for part in filter(None, (size & 0xFFF, size & 0xFF000, size & 0xFF00000)):
                self(f"{name}{'w' * (part < 4096)} {register}, {register}, #{part}")
        elif size > 510 and spare:
            self.constant(spare, size)
            self(f"{name}s {register}, {spare}")
        else:
            self(*(f"{name}s {register}, #{min(255, size - done)}" for done in range(0, size, 255)))

    def at(self, pointer: str, offset: int, spare: str = "") -> str:
        """A byte's address, or on the M3 a word's. An offset too large to encode moves the pointer, until `advance`."""
        moved = self._moved.get(pointer, 0)
        if not 0 <= offset - moved <= (31 if self.isa is Isa.M0 else 4095):
            self.add(pointer, offset - moved, spare)
            self._moved[pointer] = moved = offset
        return f"[{pointer}, #{offset - moved}]"

    def advance(self, pointer: str, distance: int | None, spare: str = "") -> None:
        """Leave the pointer that far from where it was before any `at`. None abandons it."""
        moved = self._moved.pop(pointer, 0)
        if distance is not None:
            self.add(pointer, distance - moved, spare)

    def with_loads(self, steps: Sequence[str], free: Sequence[str]) -> None:
        """Write Thumb-2 whose operands, such as `<ldrsb inputs 12>`, lie in memory.

        A run of n loads costs n + 1 cycles, so each run fills the free registers with the operands needed next.
        """
        needs = [[match.group() for match in _OPERAND.finditer(step)] for step in steps]
        held: dict[str, str] = {}
        for number, step in enumerate(steps):
            if not held.keys() >= set(needs[number]):
                wanted: dict[str, None] = {}
                for later in range(number, len(steps)):
                    wanted |= dict.fromkeys(needs[later])
                    if len(wanted) >= len(free):
                        break
                soonest = list(wanted)[: len(free)]
                held = {operand: held[operand] for operand in soonest if operand in held}
                vacant = [register for register in free if register not in held.values()]
                for operand, register in zip([each for each in soonest if each not in held], vacant, strict=False):
                    load, pointer, offset = operand[1:-1].split()
                    self(f"{load} {register}, {self.at(pointer, int(offset))}")
                    held[operand] = register
            for operand in needs[number]:
                step = step.replace(operand, held[operand])
            self(step)

    def loop_back(self, condition: str, label: str) -> None:
        """Close a loop. On the M0, one too long for B closes with BL, which overwrites lr."""
        distance = self._bytes - self._labels[label]
        jump = f"{'b' if distance < 2040 else 'bl'} {label}"
        if self.isa > Isa.M0 or distance < 250:
            self(f"b{condition} {label}")
            self.place_out_of_line()
        elif not condition:
            self(jump)
        else:
            after = self.label("after")
            rare, self._out_of_line = self._out_of_line, []
            self(f"b{_OPPOSITE[condition]} {after}", jump, *rare, f"{after}:")

    def out_of_line(self, meaning: str, *texts: str) -> str:
        """The label of rarely run code, which will follow the loop."""
        name = self.label(meaning)
        self._out_of_line += [f"{name}:", *map(self._resolved, texts)]
        return name

    def place_out_of_line(self) -> None:
        if self._out_of_line:
            after = self.label("after")
            rare, self._out_of_line = self._out_of_line, []
            self(f"b {after}", *rare, f"{after}:")

    def rounds(self, count: int, unroll: int, counter: str) -> Iterator[int]:
        """The sizes of a loop's body and of what is left over. The caller writes each, and advances its pointers."""
        whole, rest = divmod(count, unroll)
        if whole > 1:
            self.constant(counter, whole)
            top = self.here("round")
            yield unroll
            self(f"subs {counter}, #1")
            self.loop_back("ne", top)
        for size in filter(None, (unroll * (whole == 1), rest)):
            yield size
            self.place_out_of_line()

    @contextmanager
    def until(self, pointer: str, distance: int, passes: int, spare: str) -> Iterator[None]:
        """A loop that needs no counter: each pass advances the pointer that far, and its end is kept in the frame."""
        if passes == 1:
            yield
            self.place_out_of_line()
            return
        end = self.slot(self.label("end"))
        self.constant(spare, distance * passes)
        self(f"add {spare}, {pointer}; str {spare}, {end}")
        top = self.here("pass")
        yield
        self(f"ldr {spare}, {end}; cmp {pointer}, {spare}")
        self.loop_back("ne", top)

    def finished(self) -> Routine:
        """It is named after its text, so layers of one shape share it, and so do folders."""
        self(".ltorg" * bool(self._literals_from))
        frame = self._frame
        text = "\n".join([f"FUNCTION NAME, {frame}", *self._lines, "END_FUNCTION NAME\n"])
        digest = hashlib.sha256(f"{self.isa}{text}".encode()).hexdigest()[:12]
        name = f"hc_mlp1_{self._kind}_{digest}"
        text = text.replace("NAME", name).replace("HASH", digest).replace("FRAME", str(frame))
        return Routine(name, text, self._bytes)


@cache
def staging() -> Routine:
    """Thumb-2 that copies words, so that a table which is read again and again need not wait for flash."""
    a, held = Writer(Isa.M3, "stage"), register_list(REGISTERS[3:11])
    a.name(source=0, copy=1, left=2, word=3)
    few, done = a.label("few"), a.label("done")
    a(f"subs left, #8; blt {few}")
    eight = a.here("eight")
    a(f"ldm source!, {held}; stm copy!, {held}; subs left, #8; bge {eight}; {few}:; adds left, #8; beq {done}")
    one = a.here("one")
    a(f"ldr word, [source], #4; str word, [copy], #4; subs left, #1; bne {one}; {done}:; RETURN FRAME")
    return a.finished()


def staged_table(table: str, words: int, scratch: str) -> tuple[list[str], list[str], str]:
    """C that declares `staging`, C that calls it, and the pointer to the copy."""
    function, copy = staging().name, f"(uint32_t *){scratch}"
    prototype = f"void {function}(const uint32_t *table, uint32_t *copy, uint32_t words);\n"
    return [prototype], [f"{function}({table}, {copy}, {words});"], copy


def register_list(registers: Sequence[str]) -> str:
    return f"{{{', '.join(registers)}}}"


def in_blocks(count: int, size: int) -> list[tuple[int, int]]:
    """The size and number of the whole blocks in `count`, and then of the part that is left."""
    return [block for block in [(size, count // size), (count % size, 1)] if all(block)]


def four_weights(word: int, weights: str, value: str, narrow: bool, first: bool) -> str:
    """Thumb-2 that adds a word of weights to its lanes, or begins them."""
    sums = LANES[2 * word : 2 * word + 2] if narrow else LANES[3 * word : 3 * word + 3]
    lines = []
    for total, prepare in zip(sums, ["", f"rev16 {weights}, {weights}", f"lsr {weights}, #16"], strict=False):
        lines += [prepare, f"mul {total}, {weights}, {value}" if first else f"mla {total}, {weights}, {value}, {total}"]
    return ";".join(lines)
