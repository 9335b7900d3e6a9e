"""Joins Renode to the process that started it, through inherited descriptors. For Renode's IronPython 2.

Renode's own terminals pace the line byte by byte, and its socket servers listen on every interface. This passes whole
bursts, opens no port, and ends Renode when the other process goes away.
"""

# ruff: noqa: F821 (Renode supplies `monitor` and `emulationManager`, and iap.py `rom`.)

import threading

from Antmicro.Renode.Logging import Logger
from Antmicro.Renode.UserInterface import CommandInteractionEater
from Microsoft.Win32.SafeHandles import SafeFileHandle
from System import Array, Byte, Environment, IntPtr
from System.Collections.Generic import List
from System.IO import FileAccess, FileStream, IOException, StreamReader
from System.Text import Encoding
from System.Threading import AutoResetEvent

FRAME_END, WFI = 0xC0, 0xBF30
NAP_MILLISECONDS = 50

work_arrived = AutoResetEvent(False)


def stream(descriptor, access):
    return FileStream(SafeFileHandle(IntPtr(descriptor), False), access, 1)


def feed_uart(uart, line):
    burst = Array.CreateInstance(Byte, 4096)
    write = uart.WriteChar
    try:
        while True:
            for byte in burst[: line.Read(burst, 0, len(burst))]:
                write(byte)
            work_arrived.Set()
    except IOException:
        pass


def forward_frames(uart, line):
    pending = List[Byte]()

    def on_byte(byte):
        pending.Add(byte)
        if byte == FRAME_END and pending.Count > 1:
            rom.sync()
            line.Write(pending.ToArray(), 0, pending.Count)
            pending.Clear()

    uart.CharReceived += on_byte


def nap_while_asleep(machine):
    """Let virtual time run as fast as it can, but hold it while the core sleeps, until bytes or a command arrive."""
    cpu = machine["sysbus.cpu"]
    executed = [None]

    def after_quantum():
        stalled = cpu.ExecutedInstructions == executed[0]
        if stalled and machine.SystemBus.ReadWord(max(0, int(cpu.PC.RawValue) - 2)) == WFI:
            work_arrived.WaitOne(NAP_MILLISECONDS)
        executed[0] = cpu.ExecutedInstructions

    clock = emulationManager.CurrentEmulation.MasterTimeSource
    clock.AdvanceImmediately = True
    clock.SinksReportedHook += after_quantum


def obey(commands, answers):
    """Each line is a monitor command. Each answer is a line too: + or -, and the output."""
    try:
        for command in iter(lambda: commands.ReadLine(), None):
            work_arrived.Set()
            output = CommandInteractionEater()
            try:
                succeeded = monitor.Parse(command, output) and not output.HasError
                text = output.GetContents() if succeeded else output.GetError()
            except Exception as error:
                succeeded, text = False, str(error)
            answer = Encoding.UTF8.GetBytes(("+" if succeeded else "-") + " ".join(text.split()) + "\n")
            answers.Write(answer, 0, len(answer))
    finally:
        Environment.Exit(0)


def mc_obey(socket):
    """The monitor command `obey DESCRIPTOR`."""
    commands, answers = StreamReader(stream(socket, FileAccess.Read)), stream(socket, FileAccess.Write)
    threading.Thread(target=obey, args=(commands, answers)).start()


def mc_connect_uart(pty):
    """The monitor command `connect_uart DESCRIPTOR`."""
    uart = monitor.Machine["sysbus.uart"]
    nap_while_asleep(monitor.Machine)
    forward_frames(uart, stream(pty, FileAccess.Write))
    threading.Thread(target=feed_uart, args=(uart, stream(pty, FileAccess.Read))).start()


def mc_flush_log():
    Logger.Flush()
