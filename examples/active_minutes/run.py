"""From an accelerometer to a private report, on an emulated nRF52840. This script plays the sensor and the phone."""

import argparse
import contextlib
import datetime as dt
import json
import os
import re
import secrets
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import serial
from motion import synthetic_windows, train

HERE = Path(__file__).parent
FIRST_DAY = (dt.date(2027, 3, 1) - dt.date(1970, 1, 1)).days
MINUTES_MOVING = [40, 150, 90]  # on each day; for the rest the sensor sleeps
DAY = 1440
TOOLS = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])}


def run(*command):
    return subprocess.run(list(map(str, command)), env=TOOLS, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(folder):
    """Returns the binary, and the stack that it was given."""
    with contextlib.redirect_stdout(None):  # The converter is talkative.
        (folder / "motion.tflite").write_bytes(train())
    study, core = shutil.copy(HERE / "study.toml", folder), ["--core", "cortex-m4"]
    model = json.loads(run("hushcount", "compile", folder / "motion.tflite", *core, "-o", folder / "model", "--json"))
    runtime = run("hushcount", "build", study, *core, "-o", folder / "study")
    # The model and the runtime never run on top of each other. The README accounts for the 512 bytes.
    stack = max(model["stack_bytes"], int(re.search(r"Stack: at most ([\d,]+)", runtime)[1].replace(",", ""))) + 512
    settings = [f"-DGENERATED={folder}", f"-DSTACK_BYTES={stack}"]
    run("cmake", "-S", HERE, "-B", folder / "cmake", "--toolchain", HERE / "cortex-m4.cmake", *settings)
    run("cmake", "--build", folder / "cmake")
    return folder / "cmake" / "wearable.bin", stack


@contextlib.contextmanager
def switched_on(binary):
    """A board with blank storage. Yields functions that send it a message, and that press its reset button."""
    command = ["hushcount", "emulate", binary, "--board", "nrf52840"]
    with (
        subprocess.Popen(command, env=TOOLS, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as emulator,
        serial.Serial(emulator.stdout.readline().strip(), 115_200, timeout=60) as line,
    ):

        def ask(kind, payload=b""):
            line.write(kind.encode() + payload)
            return json.loads(line.readline())

        def reset():
            print(file=emulator.stdin, flush=True)
            emulator.stdout.readline()

        yield ask, reset


class Phone:
    def __init__(self):
        self.mirror, self.reports = (0, 0), []  # A real phone keeps both in its own storage.

    def enrol(self, ask):
        no_wearer, has_mirror, no_fixed_values = bytes(2), 1, bytes(4 * 32)
        rest = no_fixed_values + bytes(8)  # The key's own phase, and the study's own day 0.
        key = secrets.token_bytes(32)
        ask("E", key + struct.pack("<II2sH", *self.mirror, no_wearer, has_mirror) + rest)

    def set_clock(self, ask, day, confirmed=False):
        return ask("T", struct.pack("<II", day * DAY, confirmed))["status"] == 0

    def collect(self, ask):
        """At midnight, whatever the day was like."""
        while "report" in (answer := ask("R")):
            self.mirror = answer["spent"], answer["settled"]  # before the report goes anywhere
            self.reports.append(answer)
            ask("A", struct.pack("<HH", answer["measure"], answer["period"]))
            print(f"  The study gets {answer['report']} for period {answer['period']}, with digest {answer['digest']}.")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    binary, stack = build(folder.absolute())
    print(f"The firmware takes {binary.stat().st_size:,} bytes of flash. All motion below is synthetic.")
    phone, rng, days = Phone(), np.random.default_rng(1), []

    with switched_on(binary) as (ask, reset):
        phone.enrol(ask)
        phone.set_clock(ask, FIRST_DAY, confirmed=True)
        for number, minutes in enumerate(MINUTES_MOVING):
            windows, active = synthetic_windows(minutes, rng)
            counted = sum(ask("W", window.tobytes())["active"] for window in windows)
            ask("S", struct.pack("<I", DAY - minutes))
            days.append((windows, counted))
            print(f"Day {number + 1}: {active.sum()} active minutes, and the board counts {counted}.")
            used = ask("?")["stack"]
            if number == 1:
                reset()
                believed = phone.set_clock(ask, FIRST_DAY + 365)
                print(f"  After a reset, a date that is a year out is {'believed' if believed else 'refused'}.")
                phone.set_clock(ask, FIRST_DAY + 2)
            phone.collect(ask)
        used = max(used, ask("?")["stack"])
        print(f"The stack reached {used:,} of its {stack:,} bytes.")

    with switched_on(binary) as (ask, _):
        phone.enrol(ask)
        phone.set_clock(ask, FIRST_DAY + len(days), confirmed=True)
        phone.collect(ask)
        print(f"On an erased chip the mirror restores ε = {ask('?')['spent'] / 1e6:g} spent, and no day is sent again.")
    return days, phone.reports


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="for the model, the generated C and the firmware")
    main(parser.parse_args().output)
