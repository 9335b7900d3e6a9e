import random
import struct
import subprocess
from pathlib import Path

from hushcount.base import resources
from hushcount.device.link import opcode
from hushcount.device.link.session import ReplyDecoder, encode_request


def test_damaged_frames_are_never_executed_and_never_overrun_a_buffer(tmp_path):
    sources = [resources.APP / "frame.c", resources.APP / "serve.c", resources.RUNTIME / "core" / "hc_crc.c"]
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover", f"-I{resources.APP}"]
    command = ["cc", *flags, f"-I{resources.RUNTIME}/core", *sources, Path(__file__).with_name("piped_board.c")]
    subprocess.run([*command, "-o", tmp_path / "board"], check=True)

    rng = random.Random(0)
    line, expected = [encode_request(opcode("OP_HELLO"), 1, b"")], []
    for sequence in range(2, 2000):
        data = bytes(rng.choices(b"\xc0\xdb\xdc\xdd\x00\x41", k=800))
        sound = encode_request(opcode("OP_RUN"), sequence, struct.pack("<II", 0, 1) + data)
        # A damaged copy goes first. If it were executed, its reply would be the one that is kept.
        other = encode_request(opcode("OP_RUN"), sequence, struct.pack("<II", 0, 1) + data[::-1])
        start = rng.randrange(1, len(other) - 8)
        line += [other[:start] + rng.randbytes(rng.choice([0, 1, 2, 5, 900])) + other[start + 7 :], sound]
        expected.append((0, sequence, bytes(4) + data[::-1][:252]))

    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    result = subprocess.run([tmp_path / "board"], input=b"".join(line), capture_output=True, env=environment)
    assert result.returncode == 0, result.stderr.decode()
    assert ReplyDecoder().feed(result.stdout)[2:] == expected
