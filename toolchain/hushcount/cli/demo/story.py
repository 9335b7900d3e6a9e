"""The whole story once, in at most 70 lines of 100 columns with its progress. The details go to the report."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from hushcount import api
from hushcount.base import files, outputs
from hushcount.cli.demo import findings, report
from hushcount.cli.demo.donors import invent_days, without_privacy
from hushcount.cli.demo.findings import Answer
from hushcount.cli.demo.on_boards import Run, run_boards
from hushcount.cli.demo.rehearsal import rehearse
from hushcount.cli.demo.study import RANK, plausible_days, read_own, set_up, synthetic_table
from hushcount.cli.demo.terminal import WIDTH, heading, held, say, shortened, table
from hushcount.device.link import renode
from hushcount.donor.tables.layout import Layout
from hushcount.study import locking as locks
from hushcount.study.estimate.ratio import Interval
from hushcount.study.servers.background import BackgroundCollector

_MARKER = ".hushcount-demo"
_TESTED_EACH_SCENARIO, _WEEKS_SHOWN, _NOTES_SHOWN = 50, 3, 2
_CHART_WIDTH = 36


def demo(folder: Path, data: Path | None, layout: Layout, donors: int) -> None:
    outputs.check_folder(folder, _MARKER, inputs=[data])
    with held(shows_progress=False) as about_table:
        people = read_own(data, layout) if data else synthetic_table()
        days = plausible_days(people, data)
    about_table = [note.replace(str(data), data.name) for note in dict.fromkeys(about_table) if data]
    renode.command()  # A first run installs it, and says so.
    _claim(folder)

    with BackgroundCollector(folder / "helper", "--name", "the demo", command="helper") as helper:
        setting = set_up(folder, helper.url, people, days, data)
        study, topic = setting.study, setting.topic
        say("hushcount runs a health study on wearables, in which the study never sees a reading.", indent="")
        say(*findings.what_is_real(setting), "No board was used: both are emulated, in Renode.", indent="")
        _show_notes(about_table)

        heading(f"1. Train: how does a week of {topic.noun} rank among peers?")
        with held():
            training = api.train(study)
            lock, weeks = locks.current(study), training.held_out(RANK, _TESTED_EACH_SCENARIO)
        say(*findings.about_training(setting, training.measures[RANK]))

        heading("2. Run on two emulated boards")
        with held():
            runs = run_boards(study, weeks)
        _show_boards(runs, weeks, topic.column)

        heading("3. Report privately: a small trial")
        say(*findings.about_trial(setting, donors))
        with held():
            readings = invent_days(setting, lock, donors)
            wearers = rehearse(study, lock, helper, readings, weeks.select("sex", "age").head(1))
    rows = [[f"The {wearer.board}'s wearer sees", findings.seen_by(wearer)] for wearer in wearers]
    print()
    table([*rows, ["The study's server gets", f"{wearers[0].sent[:16].hex()}… ({len(wearers[0].sent):,} bytes each)"]])
    print()
    say(*findings.about_privacy(lock))

    heading(f"4. Estimate: the coached arm's change less the control arm's, in {topic.unit}")
    results = api.estimate(lock, study.store)
    answer = Answer(results.differences[-1].interval, without_privacy(readings, lock), topic.effect, topic.unit)
    _show_answer(answer)

    page = report.as_html(setting, training, runs, weeks, wearers, results, answer, donors, about_table)
    files.write(folder / "report.html", page)
    print(f"\nThe report is {folder / 'report.html'}")


def _show_notes(notes: Sequence[str]) -> None:
    for note in notes[:_NOTES_SHOWN]:
        print(shortened(note, WIDTH))
    if notes[_NOTES_SHOWN:]:
        print(f"The report has all {len(notes)} notes on your table.")


def _show_boards(runs: Sequence[Run], weeks: pl.DataFrame, column: str) -> None:
    rows = [["Sex, age", f"A held-out week of {column}", "True decile", *(run.image.board.name for run in runs)]]
    for at in range(0, len(weeks), -(-len(weeks) // _WEEKS_SHOWN)):
        week = weeks.row(at, named=True)
        who = " ".join(str(week[key]) for key in ("sex", "age") if week[key] is not None) or "unknown"
        days = " ".join(f"{day:5.{int(column == 'weight_kg')}f}" for day in week["days"])
        rows.append([who, days, str(week["decile"]), *(str(run.deciles[at]) for run in runs)])
    table(rows, right=range(2, len(rows[0])))
    print()
    images, costs = [run.image for run in runs], [findings.costs(run) for run in runs]
    rows = [
        ["", *map(findings.board_title, runs)],
        ["Accuracy, held-out people", *(findings.accuracy_on_board(run, weeks) for run in runs)],
        [
            "Flash, and RAM with stack",
            *(f"{i.flash_bytes:,} and {i.ram_bytes + i.stack_bytes:,} bytes" for i in images),
        ],
        *([job, *("{} cycles, {} ms, {:>4} µJ".format(*each[job]) for each in costs)] for job in costs[0]),
    ]
    table(rows, right=range(1, 1 + len(runs)))
    say("Cycles and latency are modelled, with flash waits. Energy assumes the data sheet's current.")


def _show_answer(answer: Answer) -> None:
    def drawn(interval: Interval) -> str:
        zero, value, low, high = (round(answer.place(x) * (_CHART_WIDTH - 1)) for x in (0, *vars(interval).values()))
        marks = {zero: "│"} | dict.fromkeys(range(low, high), "─") | {low: "├", high: "┤"} | {value: "●"}
        return "".join(marks.get(at, " ") for at in range(_CHART_WIDTH))

    axis = "0".rjust(round(answer.place(0) * (_CHART_WIDTH - 1)) + 1)
    rows = [[label, answer.figure(each.value), answer.range(each), drawn(each)] for label, each in answer.rows.items()]
    table([["", "Effect", "95% interval", axis], *rows], right=(1, 2))
    say(*answer.verdict)


def _claim(folder: Path) -> None:
    """Each run starts with no donors, reports or keys, so the folder must be the demo's own."""
    files.write(folder / _MARKER, "")
    for name in ("donors", "helper", "study.keys"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for earlier in (*folder.glob("study.sqlite*"), *folder.glob("study.lock"), *folder.glob("report.html")):
        earlier.unlink()
