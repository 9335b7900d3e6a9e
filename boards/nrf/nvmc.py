"""The nRF52's flash controller, for Renode's IronPython 2. What a chip would punish is logged as an error."""

# ruff: noqa: F821, UP031 (Renode supplies `monitor`, memory.py `memory`, and Python 2 has no f-strings.)

from Antmicro.Renode.Logging import Logger, LogLevel
from System import BitConverter, Func, Int64, UInt32

STORE, PAGE, BLANK = 0xFC000, 4096, 0xFFFFFFFF
READY, CONFIG, ERASEPAGE = 0x400, 0x504, 0x508
WRITING, ERASING = 1, 2
VARIANT, BUILD_AAF0 = 0x104, 0x41414630
PSELRESET, RESET_PIN = (0x200, 0x204), 18


class Nvmc:
    def __init__(self, machine):
        names = ("nvmc", "store", "uicr", "ficr")
        self.registers, self.store, self.uicr, ficr = [machine["sysbus." + name] for name in names]
        ficr.WriteDoubleWord(VARIANT, BUILD_AAF0)
        self.registers.WriteDoubleWord(READY, 1)
        machine.SystemBus.WriteBytes(filled(0xFF, self.store.Size), STORE)
        machine.SystemBus.WriteBytes(filled(0xFF, self.uicr.Size), 0x10001000)
        for copy in PSELRESET:  # As on a DK that has booted before, so that no run starts with a restart.
            self.uicr.WriteDoubleWord(copy, RESET_PIN)
        for peripheral, hook in (self.registers, self.command), (self.store, self.keep), (self.uicr, self.configure):
            machine.SystemBus.SetHookBeforePeripheralWrite[UInt32](peripheral, Func[UInt32, Int64, UInt32](hook))

    def allows(self, condition, rule):
        if not condition:
            Logger.Log(LogLevel.Error, "NVMC refused: %s" % rule)
        return condition

    def command(self, value, offset):
        if offset == ERASEPAGE:
            address = int(value)
            stored = STORE <= address < STORE + self.store.Size and address % PAGE == 0
            enabled = self.registers.ReadDoubleWord(CONFIG) == ERASING
            if self.allows(enabled, "erasing is not enabled") and self.allows(stored, "not a page of the storage"):
                memory.store(address, filled(0xFF, PAGE))
        return value

    def programmed(self, flash, value, offset):
        old = flash.ReadDoubleWord(offset)
        enabled = self.registers.ReadDoubleWord(CONFIG) == WRITING
        if not (self.allows(enabled, "writing is not enabled") and self.allows(offset % 4 == 0, "a misaligned word")):
            return old
        self.allows(old == BLANK, "a word is programmed twice")
        return UInt32(int(old) & int(value))

    def keep(self, value, offset):
        word = self.programmed(self.store, value, offset)
        memory.write_through(STORE + offset, BitConverter.GetBytes.Overloads[UInt32](word))
        return word

    def configure(self, value, offset):
        return self.programmed(self.uicr, value, offset)


nvmc = Nvmc(monitor.Machine)
