"""The papers' whole path once, in at most 70 printed lines of 100 columns. Its study file is demo.toml."""

import datetime as dt
import shutil
import textwrap
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path
from string import Template
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl

from hushcount import api, boards
from hushcount.base import files, outputs
from hushcount.base.errors import HushcountError
from hushcount.base.notices import held, notice, progress
from hushcount.base.printing import print_table
from hushcount.cli._computer import ComputerWithBoards
from hushcount.core import wire
from hushcount.core.columns import column
from hushcount.core.lock import GRACE_DAYS, SUMMED_DAYS, Lock
from hushcount.core.member import steps
from hushcount.core.member.overview import overview
from hushcount.core.member.record import Settings
from hushcount.core.sealing import Keys, Pool, slot_of
from hushcount.core.statement import epsilon_in_words
from hushcount.device.link import Emulator, bench, renode
from hushcount.donor import hpke, sitting
from hushcount.donor.folder import folder_for
from hushcount.donor.https import HttpsServer
from hushcount.donor.own_files import Reading
from hushcount.study.estimate.ratio import Interval, Z
from hushcount.study.estimate.text import figure_cells, figure_format
from hushcount.study.firmware import can_train, image_for, networks_image, week_input
from hushcount.study.locking import current
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.rank.host import wearers
from hushcount.study.rank.training import Training, percent
from hushcount.study.servers import leader
from hushcount.study.servers.helper import Accepted, token_file
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store
from hushcount.study.simulate import Fleet, from_table
from hushcount.study.synthetic import as_table, synthetic_curves, synthetic_values
from hushcount.study.tables.read import read_table


class Topic(NamedTuple):
    column: str
    noun: str
    unit: str
    question: str
    effect: float  # that is planted


TOPICS = (
    Topic("steps", "steps", "steps a day", "Does coaching raise daily steps?", 1000),
    Topic("sleep_min", "sleep", "minutes a night", "Does coaching lengthen sleep?", 20),
    Topic("weight_kg", "weight", "kg", "Does coaching lower weight?", -1),
)
BOARDS = boards.NAMES[:2]  # the papers' two; a third would add time, and show nothing new
_JOBS = {  # by the start of a kernel's name
    "full network": "Full network",
    "pruned network": "Pruned network",
    "activity: rank": "Rank a week",
    "unwell: ": "Score a day for an alert",
    "change: ": "Encode a report",
}
_MARKER = ".hushcount-demo"
_PEOPLE, _SAMPLES_A_DAY, _MONTH = 2000, 24, 28
_PROGRESS_LINES, _CHART_WIDTH = 3, 36


def demo(folder: Path, data: Path | None, layout: api.Layout, donors: int) -> None:
    renode.require_support()
    outputs.check_folder(folder, _MARKER, inputs=[data])
    with held() as remarks:
        table = read_own(data, layout) if data else _synthetic_cohort()
        topic, days = plausible_days(table)
    renode.command()  # A first run installs it, and says so.
    _clear(folder)
    caveats = ["Every person and reading here is synthetic.", "No board was used: both are emulated, in Renode."]
    if data:
        caveats[:1] = [
            f"Your table has {len(days):,} days of {topic.noun} from {days['person'].n_unique():,} people.",
            "The trial is invented: its donors borrow those days, and its arms and its effect are made up.",
        ]
    print("hushcount runs a health study on wearables, in which the study never sees a reading.", *caveats, sep="\n")

    with BackgroundCollector(folder / "helper", "--name", "the demo", command="helper") as helper:
        print(f"\n1. Train: how does a week of {topic.noun} rank among peers?", flush=True)
        with held(_PROGRESS_LINES):
            study, training, refusal = train(folder, helper.url, table, topic)
            lock, weeks = current(study), training.held_out("activity", 50)
        _show_training(training, is_own=bool(data), refused=bool(refusal))

        print("\n2. Run on two emulated boards", flush=True)
        with held(_PROGRESS_LINES), progress("Building and running", 6) as advance, ThreadPoolExecutor() as pool:
            runs = list(pool.map(lambda name: _run_board(name, study, weeks, advance), BOARDS))
        print_table(["", *BOARDS], [[label, *(run[label] for run in runs)] for label in runs[0]])
        _say("Cycles and latency are modelled, with flash waits. Energy assumes the data sheet's current.")

        print("\n3. Report privately: a small trial")
        _say(
            f"{topic.question} Of {donors:,} donors, half are coached in the second of two months.",
            "Two wear the emulated boards, one with a synthetic fever. The rest run the same C in simulation.",
        )
        readings = invent_days(topic, days, lock, donors)
        with held(_PROGRESS_LINES):
            worn = _rehearse(study, lock, helper, readings, weeks.select("sex", "age").head(1))
    _say(
        *(f"The {board}'s wearer sees: {seen}" for board, (seen, _) in zip(BOARDS, worn, strict=True)),
        f"The study's server gets: {worn[0][1][:16].hex()}… ({len(worn[0][1]):,} bytes each)",
        "Each donor sends one report, of their own change, split between two servers (here, both local).",
        "Unless they collude, neither can read it. Each adds noise to each arm's totals.",
        f"What the totals give away about a donor is limited: the privacy loss ε is {study.epsilon_total:g} in all.",
        epsilon_in_words(lock.epsilon_total_millionths),
    )

    print(f"\n4. Estimate: the coached arm's change less the control arm's, in {topic.unit}")
    results = api.estimate(lock, study.store)
    _show_answer(results.differences[-1].interval, without_privacy(readings, topic), topic)
    planted = f"This is a demo, with an effect of {topic.effect:+,g} {topic.unit} planted in invented donors."
    remarks = list(dict.fromkeys(remarks + refusal)) if data else []
    results.notes[:0] = [planted, *caveats, "Both servers ran on one computer, so here they protect nobody.", *remarks]
    files.write(folder / "report.html", api.html_report(results))
    print(f"\nThe report is {folder / 'report.html'}" + ", with notes on your table" * bool(remarks))


def _say(*sentences: str) -> None:
    for sentence in sentences:
        print(textwrap.fill(sentence, 100, initial_indent="   ", subsequent_indent="   "), flush=True)


def _clear(folder: Path) -> None:
    """Each run starts with no donors, reports or keys, so the folder must be the demo's own."""
    files.write(folder / _MARKER, "")
    for name in ("donors", "helper", "study.keys"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for earlier in (*folder.glob("study.sqlite*"), *folder.glob("study.lock"), *folder.glob("report.html")):
        earlier.unlink()


def _synthetic_cohort() -> pl.DataFrame:
    return api.synthetic_cohort(_PEOPLE, 14, seed=1)  # With 0, one network needs a second try, which takes seconds.


def read_own(data: Path, layout: api.Layout) -> pl.DataFrame:
    columns = [topic.column for topic in TOPICS]
    try:
        table = read_table(data, [], layout, optional=["sex", "age", *columns])
    except HushcountError as error:
        table = read_table(data, [], layout, optional=columns)  # Any other fault is raised again here.
        notice(f"Sex and age are not used: {error}")
    if not any(table[name].count() for name in columns if name in table.columns):
        raise HushcountError(f"{data} has no {', '.join(columns)}; name one with --column steps=HEADING")
    return table


def plausible_days(table: pl.DataFrame) -> tuple[Topic, pl.DataFrame]:
    """The first topic with at least half as many days as any other, and its days' `value`, sorted by `person`."""
    found = {}
    for topic in (topic for topic in TOPICS if topic.column in table.columns):
        rules, value = column(topic.column), pl.col(topic.column)
        days = table.group_by("person", "date").agg(value=value.sum() if rules.combine == "sum" else value.mean())
        found[topic] = days.filter(pl.col("value").is_between(*rules.plausible or ())).sort("person", "date")
    if not (most := max(map(len, found.values()))):
        raise HushcountError("the table has no plausible day of steps, minutes of sleep or kilograms; check the units")
    return next((topic, days) for topic, days in found.items() if 2 * len(days) >= most)


def train(folder: Path, helper: str, table: pl.DataFrame, topic: Topic) -> tuple[api.Study, Training, list[str]]:
    """By sex and age, or else pooled, or else on synthetic people. In that case it also returns why."""

    def on(cohort: pl.DataFrame, pooled: str) -> tuple[api.Study, Training]:
        cohort.write_parquet(folder / "cohort.parquet")
        keys = {"helper": helper, "column": topic.column, "pooled": pooled, "method": method}
        files.write(folder / "study.toml", Template(Path(__file__).with_name("demo.toml").read_text()).substitute(keys))
        return (study := api.load_study(folder / "study.toml")), api.train(study)

    method = "network" if can_train() else "cuts"
    synthetic_curves(_PEOPLE, samples=_SAMPLES_A_DAY)[0].write_parquet(folder / "reference.parquet")
    for pooled in ("false", "true"):
        try:
            return *on(table, pooled), []
        except HushcountError as error:
            refusal = f"Your table could not train the ranks: {error}"
    return *on(_synthetic_cohort(), "false"), [refusal]


def _show_training(training: Training, is_own: bool, refused: bool) -> None:
    trained = training.measures["activity"]
    who = "people in your table who have a whole week" if is_own and not refused else "synthetic people"
    method = "TensorFlow (the `train` extra) is not installed, so plain cut points stand in for networks."
    if widths := trained.findings[0].widths:
        which = "One network" if len(trained.findings) == 1 else f"{len(trained.findings)} networks, by sex and age"
        full, pruned = ("→".join(map(str, widths[each])) for each in ("full", "pruned"))
        method = f"{which}: {full}, pruned to {pruned} and compiled to int8 C."
    scores = [(found.unseen(trained.ships).accuracy, found.held_out_people) for found in trained.findings]
    right = sum(accuracy * people for accuracy, people in scores) / sum(people for _, people in scores)
    _say(
        "Your table could not train them. " * refused
        + f"The ranks come from {sum(found.people for found in trained.findings):,} {who}.",
        method,
        f"For people held out of training, {percent(right)} of weeks are put in the right decile, or tenth.",
    )


@held()
def _run_board(name: str, study: api.Study, weeks: pl.DataFrame, advance: Callable[[int], None]) -> dict[str, str]:
    """Time every kernel, and rank held-out people's weeks over the serial line. Returns figures by label."""
    board = boards.board(name)
    networks, image = networks_image(study.path, board), image_for(study.path, board)
    advance(1)
    with Emulator(networks or image) as emulator:
        kernels = list(bench.measure(networks, emulator.link).kernels) if networks else []
        advance(1)
        if networks:
            emulator.load(image)
        kernels += bench.measure(image, emulator.link).kernels
        rank = [kernel.name for kernel in image.kernels].index("activity: rank")
        inputs = zip(wearers(weeks).tolist(), weeks["days"], strict=True)
        deciles = [emulator.link.run(rank, week_input(sex, age, to_milli(days)))[0][0] for (sex, age), days in inputs]
    advance(1)
    right = int((pl.Series(deciles) == weeks["decile"]).sum())
    figures = {
        "Core": f"{board.core.title}, {board.clock_hz / 1e6:g} MHz",
        "Held-out weeks right": f"{percent(right / len(weeks))}, {right} of {len(weeks)}",
        "Flash; RAM with stack": f"{image.flash_bytes:,}; {image.ram_bytes + image.stack_bytes:,} bytes",
    }
    for each in kernels:
        job = next(job for start, job in _JOBS.items() if each.name.startswith(start))
        cycles, latency, energy = each.cycles_mean.high, each.latency_mean_ms.high, each.energy_mean_uj.high
        figures[job] = f"{cycles:,.0f} cycles, {latency:.3f} ms, {energy:.1f} µJ"
    return figures


def invent_days(topic: Topic, days: pl.DataFrame, lock: Lock, donors: int, seed: int | None = None) -> pl.DataFrame:
    """Each donor's days are drawn at random from one person's. Every second donor is coached.

    Each run has new donors, since one fixed sample could be unlucky in every run on someone's table.
    """
    random, rules = np.random.default_rng(seed), column(topic.column)
    assert lock.start and rules.change and rules.plausible
    _, firsts, counts = np.unique(days["person"].rle_id().to_numpy(), return_index=True, return_counts=True)
    people = random.integers(len(firsts), size=(donors, 1))
    values = days["value"].to_numpy()[firsts[people] + random.integers(counts[people], size=(donors, 2 * _MONTH))] * 1.0
    # People change from month to month whatever their arm, which a draw from the same days would not show.
    later, room = values[:, _MONTH:] + random.normal(0, rules.change[1], (donors, 1)), abs(topic.effect)
    values[:, _MONTH:] = later.clip(rules.plausible[0] + room, rules.plausible[1] - room)  # The effect then fits whole.
    values[1::2, _MONTH:] += topic.effect
    donor, day = np.indices(values.shape).reshape(2, -1)
    keys = {"person": donor, "date": np.datetime64(lock.start) + day, "group": pl.Series(lock.groups).gather(donor % 2)}
    return pl.DataFrame(keys | {topic.column: values.ravel().round(1)})


def without_privacy(readings: pl.DataFrame, topic: Topic) -> Interval:
    """The coached arm's mean change less the control arm's."""
    changes = np.diff(readings[topic.column].to_numpy().reshape(-1, 2, _MONTH).mean(axis=2))
    control, coached = changes[::2], changes[1::2]
    effect, margin = coached.mean() - control.mean(), Z * sum(a.var(ddof=1) / len(a) for a in (control, coached)) ** 0.5
    return Interval(effect, effect - margin, effect + margin)


def _rehearse(
    study: api.Study, lock: Lock, helper: BackgroundCollector, days: pl.DataFrame, peer: pl.DataFrame
) -> list[tuple[str, bytes]]:
    """The first donors of `days` wear the boards, with the sex and age of `peer`. Afterwards the store has the sums."""
    assert lock.end
    arms, worn = days.unique("person", maintain_order=True)["group"], len(BOARDS)
    with closing(Store(study.store)) as store:
        invited = {arm: list(chain(*store.invite(count, arm))) for arm, count in arms.value_counts().rows()}
    tokens = [invited[arm].pop() for arm in arms]
    Accepted(helper.study).add(lock)

    def wearer(donor: int) -> tuple[str, bytes]:
        signs = synthetic_values(["level" if donor else "normal"], samples=_SAMPLES_A_DAY, seed=1)  # a fever, or none
        last_day = as_table(signs, date=days["date"][-1]).select("time", *lock.measures["unwell"].columns)
        own = days.filter(person=donor).select(days.columns[-1], time=pl.col("date").cast(pl.Datetime("us")))
        readings = pl.concat([own, last_day], how="diagonal").with_columns(person=pl.lit("me")).join(peer, how="cross")
        return wear(study, lock, Settings(source=collector.url, token=tokens[donor], board=BOARDS[donor]), readings)

    with BackgroundCollector(study.path) as collector, ThreadPoolExecutor() as pool:
        on_boards = pool.map(wearer, range(worn))
        keys = Keys(*(bytes.fromhex(HttpsServer(each.url).key().key) for each in (collector, helper)))
        with progress("Reporting", len(tokens)) as advance:
            reports = _sealed(study, lock, days.filter(pl.col("person") >= worn), tokens[worn:], keys)
            post_as_donors(collector.url, lock, reports, tokens[worn:], advance)
            seen_and_sent = list(on_boards)
    token, today = token_file(Keyring(helper.study)).read_text("ascii").strip(), lock.end + dt.timedelta(SUMMED_DAYS)
    with closing(Store(study.store)) as store:
        for closed in leader.close_pools(store, HttpsServer(helper.url, rehearsed=today), token):
            if closed.trouble:
                raise HushcountError(f"the {closed.pool.group} arm's reports were not summed: {closed.trouble}")
    return seen_and_sent


@held()
def wear(study: api.Study, lock: Lock, settings: Settings, readings: pl.DataFrame) -> tuple[str, bytes]:
    """One donor takes part with an emulated board. Returns what they see on their last day, and their report."""
    assert lock.start and lock.end
    home, end = study.folder / "donors" / settings.board, lock.end + dt.timedelta(GRACE_DAYS)
    # This saves the donor's side from building the same image again. It checks the copy against its own sources.
    images = folder_for(home, settings, lock.name) / "images"
    shutil.copytree(study.images, images, ignore=shutil.ignore_patterns("networks"))
    readings.write_csv(table := home / "readings.csv")
    folder = sitting.join(ComputerWithBoards(home, lock.start), settings, agrees=lambda _: True)
    with ComputerWithBoards(home, end).open(folder) as computer:
        sitting.sync(computer, [table], Reading())
        steps.send(computer, at_once=True)
        (entry,), days = computer.record.outbox(), overview(computer.record).days
    last = max(day.date for day in days)
    return "; ".join(day.text for day in days if day.date == last), bytes.fromhex(entry.report.report)


def _sealed(study: api.Study, lock: Lock, days: pl.DataFrame, tokens: Sequence[str], keys: Keys) -> pl.DataFrame:
    """What the donors' computers would send, in the order of `days`."""
    padded = days.with_columns(pl.col("person").cast(pl.String).str.zfill(9))  # so that names sort as the numbers do
    people, order = from_table(lock, padded, api.Layout(), np.random.default_rng()), np.arange(len(tokens))
    reports = pl.concat(Fleet(lock, study.models).run(people.take(order), order.astype(np.uint64), None))
    period = reports["period"][0]
    pools = {group: Pool.of(lock, "change", period, group) for group in lock.groups}
    measured = zip(reports["group"], map(list, reports["report"]), strict=True)
    slots = (slot_of(token, lock, "change", period) for token in tokens)
    sealed = [
        pools[group].seal(numbers, slot, keys, hpke.encrypt)
        for (group, numbers), slot in zip(measured, slots, strict=True)
    ]
    return reports.with_columns(report=pl.Series(sealed))


def post_as_donors(
    url: str, lock: Lock, reports: pl.DataFrame, tokens: Sequence[str], advance: Callable[[int], None] = lambda _: None
) -> None:
    """Send each donor's reports under a token of their own."""
    rows = reports.with_columns(pl.col("report").bin.encode("hex"))
    donors = rows.group_by("donor", maintain_order=True).agg(reports=pl.struct(pl.exclude("donor")))["reports"]
    with httpx.Client(base_url=url, headers={wire.TODAY_HEADER: str(lock.end)}, trust_env=False, timeout=60) as client:
        for own, token in zip(donors.to_list(), tokens, strict=True):
            batch = {"format": 1, "study": lock.name, "reports": own}
            client.post(wire.REPORTS_PATH, json=batch, headers={"authorization": f"Bearer {token}"}).raise_for_status()
            advance(1)


def _show_answer(private: Interval | None, plain: Interval, topic: Topic) -> None:
    shown = ({"From the private reports": private} if private else {}) | {"With no privacy at all": plain}
    ends = [0, topic.effect, *(end for each in shown.values() for end in (each.low, each.high))]

    def drawn(*points: float) -> str:
        """A value, and any interval, on an axis that has them all and zero."""
        zero, value, *span = map(round, np.interp([0, *points], [min(ends), max(ends)], [0, _CHART_WIDTH - 1]))
        bar = dict.fromkeys(range(*span), "─") | dict(zip(span, "├┤", strict=True)) if span else {}
        return "".join(({zero: "│"} | bar | {value: "●"}).get(at, " ") for at in range(_CHART_WIDTH))

    rows = [[label, *figure_cells(each, False, True), drawn(*vars(each).values())] for label, each in shown.items()]
    rows.append(["The truth, as planted", f"{topic.effect:+,g}", "", drawn(topic.effect)])
    print_table(["", "Effect", "95% interval", drawn(0).replace("●", "0")], rows)
    _say(*verdict(private, topic))


def verdict(private: Interval | None, topic: Topic) -> list[str]:
    if private is None:
        return ["With so few donors the noise drowns the answer; try more with --donors."]
    form = figure_format(private, percent=False)
    found = f"{private.value:+{form}} {topic.unit}, give or take {private.margin:{form}}"
    finding = f"The study finds that coaching made a difference of {found}."
    if private.low <= 0 <= private.high:
        finding = "The study cannot tell coaching from chance, as its interval includes 0. It needs more donors."
    holds = "holds the truth, as 19" if private.low <= topic.effect <= private.high else "misses the truth, as 1"
    return [finding, f"Its interval {holds} in 20 such intervals will."]
