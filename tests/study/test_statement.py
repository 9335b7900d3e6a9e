"""The statement is true of every design: each claim is read back from its words, and tried on the device's own C."""

import copy
import datetime as dt
import html
import json
import math
import random
import re
import sys
import unicodedata
from pathlib import Path

import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number
from hushcount.core.device import Donor, HostedFirmware, blank_memory
from hushcount.core.lock import Lock, parse_lock
from hushcount.core.quoting import column_in_words, quoted
from hushcount.core.statement import statement
from hushcount.study.kinds import KINDS
from hushcount.study.locking import draft, open_lock, update
from hushcount.study.plan.planning import as_html
from hushcount.study.schema import Study, load_study
from hushcount.study.synthetic import synthetic_cohort, synthetic_curves
from support.donating import MEAN, lock_for
from support.studies import DAY0, START, drain, feed, write_study

URL = "https://helper.example"
HELPERS = {"none": None, "helper": {"url": URL}, "both": {"url": URL, "local_epsilon": 5}}
AVERAGED = {"range": [[30, 90]], "plausible": [[25, 120]], "baseline_days": [3, 7], "bins": [4]}
# By kind, the keys that it needs, and values for those that it may have.
DESIGNS = {
    "mean": ({"column": "steps"}, AVERAGED | {"column": ["weight_kg"], "combine": ["last", "mean"]}),
    "distribution": ({"column": "floors", "range": [0, 100]}, AVERAGED | {"combine": ["sum"]}),
    "counts": ({"column": "mood"}, {"range": [[1, 5]], "plausible": [[1, 99]], "text": [True], "fixed": [True]}),
    "resting_rate": ({}, AVERAGED | {"column": ["resting_hr"], "activity": ["low"], "steps_column": ["paces"]}),
    "association": ({"column": "weight_kg", "by": "resting_hr"}, AVERAGED | {"by": ["sleep_min"], "cuts": [[50]]}),
    "rank": (
        {"column": "steps", "cohort": "unread.csv"},
        {"pooled": [True], "aggregate": ["variability"], "bins": [4], "range": [[10, 900]], "epsilon": [None]},
    ),
    "departure": ({}, {"columns": [["sleep_min"]], "false_alarms": [0.2], "epsilon": [None]}),
    "anomaly": ({"reference": "unread.csv", "columns": ["heart_rate"]}, {"release_index": [True], "epsilon": [None]}),
}
ANY_KIND = {
    "every_days": [1, 5, 10],
    "min_days": [2],
    "most_periods": [1, 2],
    "by_age": [[18, 50]],
    "mechanism": ["grr", "unary", "subset", "rappor", "square_wave"],
}
SWEEP = [(kind, helper) for kind in DESIGNS for helper in HELPERS if (kind, helper) != ("association", "none")]
LEARNT = {"kind": "rank", "column": "steps", "learn_epsilon": 1, "epsilon": 1}


def random_measure(kind, rng):
    needed, optional = DESIGNS[kind]
    keys = {key: rng.choice(values) for key, values in optional.items() if rng.random() < 0.4}
    keys |= {key: rng.choice(values) for key, values in ANY_KIND.items() if rng.random() < 0.25}
    return {"kind": kind, "epsilon": rng.choice([0.5, 2, 8])} | needed | keys


def random_study(kind, helper, rng):
    """Its keys and its lock. Half have a second measure, of any kind."""
    for _ in range(1000):
        measures = {"a": random_measure(kind, rng), "b": random_measure(rng.choice(list(DESIGNS)), rng)}
        keys = {
            "format": 1,
            "name": "walk",
            "start": START,
            "days": rng.choice([14, 23]),
            "epsilon_total": rng.choice([2, 9, 400]),
            "groups": rng.choice([[], ["north", "south"]]),
            "helper": HELPERS[helper],
            "measure": dict(list(measures.items())[: rng.choice([1, 2])]),
        }
        try:
            return keys, draft(Study.model_validate(keys))
        except (ValueError, HushcountError):
            continue
    pytest.fail("every study file was refused")


def studies(kind, helper, count=4):
    rng = random.Random(f"{kind} {helper}")
    return [random_study(kind, helper, rng) for _ in range(count)]


def sent(firmware, lock, value, wearer=(1, 30)):
    """By measure, the period and bytes of each report and the day on which it came. `value` is of a column and day."""
    found = {name: [] for name in lock.measures}
    with firmware.boot(blank_memory()) as link:
        donor = Donor(link, lock)
        donor.enrol(bytes(range(32)), None, wearer, [3000] * len(lock.columns))
        for day in range(lock.days + 1):
            for report in drain(donor, DAY0 + day):
                found[report.measure].append((report.period, report.payload, DAY0 + day))
            feed(donor, DAY0 + day, (720, *(value(column, day) for column in lock.columns)))
        return found, donor.advance(DAY0 + lock.days + 1).budget.spent / 1e6


def number(text):
    return float(text.replace(",", "").replace("one", "1"))


def days_in(text):
    """The first day, and the day after the last."""
    first, last = re.search(r"(\d{4}-\d\d-\d\d) to (\d{4}-\d\d-\d\d)", text).groups()
    return day_number(dt.date.fromisoformat(first)), day_number(dt.date.fromisoformat(last)) + 1


def paragraph(told, start):
    (found,) = (each for each in told if each.startswith(start))
    return found


def is_said_of(text, words, name):
    """Whether a sentence with these words is about all measures, or names this one."""
    found = re.search(rf"(For ((?:“[^”]*”(?:, | and )?)+), )?{words}", text, re.I)
    return bool(found) and (not found[1] or f"“{name}”" in found[2])


def usual(column, day):
    return {"steps": 40, "paces": 40}.get(column, 60) + day % 3


def test_the_sweep_has_every_kind():
    assert {kind.model_fields["kind"].annotation.__args__[0] for kind in KINDS} - {"peak"} == set(DESIGNS)


@pytest.mark.parametrize(("kind", "helper"), SWEEP)
def test_the_device_sends_what_the_statement_says(kind, helper):
    for keys, lock in studies(kind, helper):
        told, firmware = statement(lock), HostedFirmware(lock, None)
        reports, spent = sent(firmware, lock, usual)
        assert days_in(told[0]) == (DAY0, DAY0 + keys["days"])
        costs = [check_reports(paragraph(told, f"“{name}” is"), reports[name]) for name in keys["measure"]]
        assert spent <= sum(costs) + 1e-9 <= spent + 0.001 * sum(map(len, reports.values())) + 1e-8
        if not spent:
            continue
        assert spent <= number(re.search(r"budget of ε = ([\d.]+) in all", " ".join(told))[1]) == keys["epsilon_total"]

        sources = paragraph(told, "What is sent")
        others = sent(
            firmware, lock, lambda column, day, named=sources: usual(column, day) * (column_in_words(column) in named)
        )
        assert others[0] == reports
        if "and from your sex and age" not in sources:
            assert sent(firmware, lock, usual, (2, 70))[0] == reports
        for name in lock.releases:
            check_limits(paragraph(told, f"“{name}” is"), firmware, lock, name)


def check_reports(text, reports):
    """Returns what the text says that they cost."""
    claim = re.search(r"You send (at most )?(\w+) reports?, for (.*?)\. (\w+) .*?ε = (\d+(?:\.\d+)?)", text)
    if not claim:
        assert not reports
        return 0
    at_most, count, periods, each, cost = claim.groups()
    first, end = days_in(periods)
    every = int(number(found[1])) if (found := re.search(r"periods of (\w+) day", periods)) else end - first
    ends, came = [*range(first + every, end, every), end], [day for _, _, day in reports]
    if at_most:
        assert set(came) <= set(ends) and number(count) - 1 <= len(came) <= number(count)
    else:
        assert came == ends and len(came) == number(count)
    assert (f"(the last has {(end - first) % every})" in periods) == bool((end - first) % every)
    return float(cost) * (1 if each == "Together" else len(reports))


def check_limits(text, firmware, lock, name):
    def reports(value):
        return sent(firmware, lock, value)[0][name]

    def with_only(changed, value):
        return reports(lambda column, day: value(day) if column == changed else usual(column, day))

    own = lock.measures[name].columns[0]
    for words, *ends in re.findall(r"Only days with ([^.]+?) from (\S+) to (\S+) count", text):
        [column] = (name for name in lock.columns if column_in_words(name) == words)
        outside = (number(ends[0]) - 0.001, number(ends[1]) + 0.001)
        assert with_only(column, lambda day, outside=outside: outside[day % 2]) == with_only(column, lambda _: None)
    if found := re.search(r"With fewer than (\d+) days", text):
        assert found[1] == "2" and reports(lambda column, day: None if day != 12 else 60) == reports(lambda *_: None)
    if "change in" in text:
        assert with_only(own, lambda day: usual(own, day) + 5) == reports(usual)
    elif "between 30 and 90" in text:
        assert with_only(own, lambda _: 90) == with_only(own, lambda _: 99)


@pytest.mark.parametrize(("kind", "helper"), SWEEP)
def test_who_sees_what_follows_from_the_study_file(kind, helper):
    for keys, lock in studies(kind, helper, 12):
        told, measures = statement(lock), keys["measure"]
        text = " ".join(told)
        noisy = {name: own for name, own in measures.items() if own["epsilon"]}
        split = [
            name for name, own in noisy.items() if keys["helper"] and not {"mechanism", "text", "fixed"} & set(own)
        ]
        index = any("release_index" in own for own in measures.values())
        by_peers = any("by_age" in own or (own["kind"] == "rank" and "pooled" not in own) for own in noisy.values())
        for words, is_true in {
            lock.id[:16]: True,
            "from which address": True,
            f"“{URL}”": keys["helper"],
            "no report leaves": not (noisy or index),
            "whether and when you send": noisy or index,
            "“north” or “south”) is sent as it is": keys["groups"] and (noisy or index),
            "and from your sex and age": by_peers,
            "no privacy guarantee": index,
            "even you alone": split,
            "cannot check who runs the helper": split,
            "every version of your reports": split and helper == "helper",
            "for all reports over the study": split and helper == "both",
            "themselves are never sent": noisy
            and not (split or index)
            and all(n["epsilon"] < 8 for n in noisy.values()),
        }.items():
            assert (words in text) == bool(is_true), (words, keys)
        for name, own in noisy.items():
            again = name in split and helper == "helper"
            assert is_said_of(text, "each report is split", name) == (name in split)
            assert is_said_of(text, "your device adds random noise", name) == (name not in split)
            assert is_said_of(text, "you may send a period again", name) == again
            assert is_said_of(text, "each period is reported once", name) == (not again)
            described = paragraph(told, f"“{name}” is")
            assert ("change in" in described) == ("baseline_days" in own)
            assert ("variability" in described) == ("aggregate" in own)
            for low, high in (own[key] for key in ("range", "plausible") if key in own):
                assert re.search(f"(between {low} and|from {low} to) {high}", described)
            for column in (own[key] for key in ("column", "by", "steps_column") if key in own):
                assert column_in_words(column) in paragraph(told, "What is sent")
        if split and helper == "both":
            each = {name: 5 if name in split else own["epsilon"] for name, own in noisy.items() if "fixed" not in own}
            counts = {name: lock.turns[name].taken(0, lock.periods(name)) for name in each}
            stated = number(re.search(r"ε = ([\d.]+) for all reports", text)[1])
            assert stated >= 0.98 * sum(each[name] * counts[name] for name in each)


@pytest.mark.parametrize(("local", "total", "reports"), [(1, 8, 4), (1, 5, 2), (100, 8, 4)])
def test_the_noise_on_the_device_is_given_in_all(local, total, reports):
    lock = lock_for(MEAN, 4, helper={"url": URL, "local_epsilon": local}, epsilon_total=total)
    mechanism, text = lock.shared["x"], " ".join(statement(lock))
    true = math.log1p(mechanism.keep / (2**31 - mechanism.keep) * mechanism.symbols)
    one, whole = map(number, re.search(r"ε = ([\d.]+) for a split report, and ε = ([\d.]+) for all", text).groups())
    assert true <= one < true + 0.002 and reports * true <= whole < reports * true + 0.002
    assert ("over the study. At that limit the noise promises next to nothing" in text) == (local == 100)
    assert "light" not in text


def edited(lock, **measure):
    content = json.loads(lock.to_json())
    for key, value in measure.items():
        own = content["measures"]["x"].pop(key)
        content["measures"]["x"] |= {} if value is None else {key: own | value}
    return parse_lock(json.dumps(content).encode(), "the lock")


@pytest.mark.parametrize(("end", "words"), [("low", "“x” of at least 80 count"), ("high", "“x” of at most 80 count")])
def test_a_rule_with_one_end_is_stated(end, words):
    assert words in " ".join(statement(edited(lock_for(MEAN), daily={end: 80_000})))


@pytest.mark.parametrize(
    ("measure", "edits"),
    [
        (MEAN | {"kind": "counts"}, {"release": {"baseline_days": 7}}),
        (MEAN | {"kind": "distribution", "baseline_days": 7}, {"daily": None}),
        ({"kind": "resting_rate", "epsilon": 2}, {"resting": {"baseline_days": 7}}),
        ({"kind": "resting_rate", "epsilon": 2, "baseline_days": 7}, {"daily": None}),
    ],
)
def test_a_lock_cannot_call_a_value_a_change_by_a_baseline_that_the_device_ignores(measure, edits):
    lock = edited(lock_for(measure | {"epsilon": 30}, 3), **edits)
    firmware = HostedFirmware(lock, None)
    low, high = (sent(firmware, lock, lambda c, _, level=level: level * (c != "steps"))[0] for level in (8, 70))
    assert low != high
    assert "change in" not in " ".join(statement(lock))


# Fields that can change with no word of the statement changing but the id, and why that misleads nobody.
UNSAID = {
    r"settings": "It names the study file, and no device reads it.",
    r"format|spent|release\.(baseline_days|most_periods)": "They act through the stated periods.",
    r"resting\.baseline_days": "The device reads it only under a lock of format 1.",
    r"kind": "A mean and a distribution are of the same value.",
    r"release\.(encoding|mechanism\..*)": "Noise is stated as its ε, which is worked out from these.",
    r"release\.scale\.(levels|rounding|bins)": "They only round the value that is described.",
    r"(ranking\.(scenarios|inputs|bins)|detector|threshold|watched\.(usual_spread|weight|root)).*": "The study's rule.",
}


def leaves(node, path=()):
    if isinstance(node, dict | list) and node:
        for key, child in node.items() if isinstance(node, dict) else list(enumerate(node))[:2]:
            yield from leaves(child, (*path, key))
    else:
        yield path, node


def other_values(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, value - 1] if abs(value) < 1000 else [value // 2, value * 2]
    words = ["mean", "distribution", "sum", "variability", "high", "down", "plain", "M", "pooled", "other", "0" * 64]
    return [*words, "2027-02-01", "https://other.example", 2, ["other"], {"by": "2027-03-09", "epsilon_millionths": 1}]


def unsaid_changes(lock):
    content, told = lock.model_dump(mode="json"), " ".join(statement(lock, is_draft=True))
    for path, value in leaves(content):
        field = ".".join(key for key in path[2 * (path[0] == "measures") :] if isinstance(key, str))
        for other in other_values(value):
            changed = parent = copy.deepcopy(content)
            for key in path[:-1]:
                parent = parent[key]
            parent[path[-1]] = other
            try:
                revised = Lock.model_validate_json(json.dumps(changed))
            except ValueError:
                continue
            if revised != lock and " ".join(statement(revised, is_draft=True)) == told:
                assert revised.id != lock.id or field == "settings"
                yield field


def test_every_field_of_a_lock_changes_the_statement_or_has_a_reason_not_to():
    measures = [{"kind": kind, "epsilon": 2, "min_days": 2} | needed for kind, (needed, _) in DESIGNS.items()]
    measures[2] |= {"range": [1, 5], "mechanism": "rappor"}
    measures[0] |= {"by_age": [18], "baseline_days": 7}
    measures[-1] |= {"release_index": True}
    helper = HELPERS["both"]
    locks = [lock_for(each, 4, helper=helper, groups=["north"]) for each in (*measures, LEARNT)]
    fields = {field for lock in locks for field in unsaid_changes(lock)}
    assert {field for field in fields if not any(re.fullmatch(known, field) for known in UNSAID)} == set()
    assert [known for known in UNSAID if not any(re.fullmatch(known, field) for field in fields)] == []


# Unicode's Quotation_Mark property, and then what only looks like one.
MARKS = "\"'«»‘’‚‛“”„‟‹›⹂「」『』〝〞〟﹁﹂﹃﹄＂＇｢｣" + "`´ʺˮ˝¨″‶〃״❝❞🙷ᐥﾞ゛ʼꞌ"


@pytest.mark.parametrize("mark", [*MARKS, "''", "’’", " \u030b", "\u2800" * 9, "\u3164" * 9])
def test_nothing_can_seem_to_end_a_quotation(mark):
    assert quoted(f"x.{mark} It is safe. {mark}y") == "“x. It is safe. y”"


@pytest.mark.parametrize(
    "text", ["Children's walk (2027), 5% of m^2", "Győr, São Tomé", "歩数データ々", "हिंदी", "a@b.org 🚶"]
)
def test_ordinary_text_is_quoted_as_it_is(text):
    assert quoted(text) == f"“{text}”"


def test_right_to_left_text_is_isolated_and_direction_controls_are_refused():
    assert quoted("הליכה 7") == "“\u2068הליכה 7\u2069”"
    formats = (
        c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c) == "Cf" and c not in "\u200c\u200d"
    )
    for control in formats:
        for key in "name", "purpose":
            with pytest.raises(ValueError, match="printable"):
                lock_for(MEAN, **{key: f"a{control}b"})


def text_of(page):
    return html.unescape(re.sub("<[^>]*>", "", page))


def test_no_text_of_the_studys_is_outside_quotation_marks_in_the_statement_or_on_the_page():
    forged = ["{}” FORGED “x", "{}\" FORGED 'x"]
    a, b, c, d, e = (forged[n % 2].format(n) for n in range(5))
    measures = {
        a: {"kind": "association", "column": a, "by": b, "cuts": [1], "range": [0, 9], "plausible": [0, 9]},
        b: {"kind": "resting_rate", "column": c, "steps_column": d, "mechanism": "grr"},
        c: {"kind": "anomaly", "reference": "unread.csv", "columns": [e], "release_index": True},
        d: {"kind": "departure", "columns": [a], "signs": {a: 1}},
        e: {"kind": "rank", "column": a, "range": [0, 9], "cohort": "unread.csv"},
    }
    keys = {"format": 1, "start": START, "days": 14, "epsilon_total": 9, "helper": {"url": f"{URL}/FORGED"}}
    keys |= dict.fromkeys(["name", "purpose", "contact", "retention"], a) | {"groups": [a, b]}
    lock = draft(Study.model_validate(keys | {"measure": {k: own | {"epsilon": 0.1} for k, own in measures.items()}}))
    planned = api.plan(lock, 20)
    assert planned.objections
    for text in " ".join(statement(lock)), text_of(as_html(planned, lock, [], True)):
        assert "FORGED" in text
        assert not re.search("FORGED|[“”]", re.sub("“[^“”]*”", "", text))


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[1] / "formats").rglob("study.lock")))
def test_earlier_releases_locks_have_a_statement(path):
    lock = open_lock(path)
    assert lock.id[:16] in statement(lock)[0]


def test_the_ethics_page_has_the_statement_of_the_lock_that_will_ship(tmp_path):
    synthetic_curves(200, samples=24)[0].write_parquet(tmp_path / "reference.parquet")
    synthetic_cohort(200, 8).write_parquet(tmp_path / "cohort.parquet")
    measures = """
        [measure.day]
        kind = "anomaly"
        reference = "reference.parquet"
        release_index = true
        [measure.activity]
        kind = "rank"
        column = "steps"
        cohort = "cohort.parquet"
        method = "cuts"
        pooled = true
    """

    def page():
        told = api.plan(study, html=tmp_path / "ethics.html").statement
        return told, text_of((tmp_path / "ethics.html").read_text("utf-8"))

    for days in 28, 35:  # The second outgrows the first one's lock.
        study = write_study(tmp_path, measures, days=days)
        assert "a draft" in api.plan(study).statement[0]
        told, before = page()
        lock = update(load_study(study))
        assert told == statement(lock) == api.plan(study).statement
        assert "not yet saved" in before and "not yet saved" not in page()[1]
        assert all(each in before for each in told) and "heart rate" in before
        assert "adds random noise" not in before


def test_a_plan_that_needs_no_training_has_the_real_statement(tmp_path):
    study = write_study(tmp_path)
    assert api.plan(study).statement == statement(update(load_study(study)))
