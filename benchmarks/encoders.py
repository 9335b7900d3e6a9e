"""Cycles for one noisy report on each core."""

import tempfile
from pathlib import Path

from figures import table, write_figures

from hushcount import boards
from hushcount.cortex import Machine
from hushcount.device.image import build_image
from hushcount.study import locking as lock
from hushcount.study.benchmarks import study_program
from hushcount.study.schema import load_study

WIDE = "range = [0, 219]\nepsilon = 3\n"
FORMS = {
    "Square wave": WIDE + 'mechanism = "square_wave"',
    "Generalised randomised response": WIDE + 'mechanism = "grr"',
    "One-time RAPPOR (unary)": WIDE + 'mechanism = "unary"',
    "RAPPOR, permanent and instantaneous response": WIDE + "fixed = true",
    "Subset selection, of 10 values at ε = 1": 'range = [1, 10]\nepsilon = 1\nmechanism = "subset"',
}
HEAD = 'format = 1\nname = "encoders"\nstart = 2027-03-01\ndays = 7\nepsilon_total = 13\n'
MEASURE = '[measure."{}"]\nkind = "counts"\ncolumn = "x"\n{}\n'


def main() -> None:
    rows = [[name] for name in FORMS]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.toml")
        path.write_text(HEAD + "".join(MEASURE.format(*form) for form in FORMS.items()))
        locked = lock.current(load_study(path))
        for board in map(boards.board, boards.NAMES):
            image = build_image(study_program(locked, Path(folder), board), board, Path(folder))
            machine = Machine(image.elf, board)
            for row, kernel in zip(rows, image.kernels, strict=True):
                calls = [machine.call(kernel.symbol, data, kernel.out_size) for data in kernel.inputs]
                ((cycles, with_waits),) = {(call.cycles, call.cycles_with_waits) for call in calls}
                row.append(f"{cycles:,} ({with_waits:,})")
    for row, release in zip(rows, locked.releases.values(), strict=True):
        row.append(str(release.mechanism.report_size))
    write_figures(
        "encoders",
        f"""# Cycles for one noisy report

Unless a row says otherwise, there are 220 values and "no data" at ε = 3. ChaCha20 is included, and storage is left
out. The cycles are modelled at zero flash wait states, and in brackets with the chip's, on the linked image; none was
measured on a board. Each count is the same for all 24 values and keys tried.

{table(["Mechanism", *(boards.board(name).core.title for name in boards.NAMES), "Report bytes"], rows)}
""",
    )


if __name__ == "__main__":
    main()
