"""The donors' page in Chromium: what it fetches, how soon it shows the statement, and how it reads large exports."""

import datetime as dt
import gzip
import json
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import brotli
import psutil
from figures import machine, table, write_figures
from playwright.sync_api import Page, expect
from reading import write_apple

from hushcount.core.wire import link_to
from hushcount.donor.site.build import write_site
from hushcount.donor.site.hosting import hosted

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browsing import chromium, on, phone, press
from support.two_servers import servers

ROUNDS, DAYS, START = 3, 84, dt.date(2015, 6, 1)
STUDY = '[helper]\nurl = "{}"\n[measure.walk]\nkind = "mean"\ncolumn = "steps"\nevery_days = 84\nepsilon = 1\n'
# The worker gives its heap's size with each screen. A WebAssembly heap never shrinks.
WATCH_HEAP = """window.Worker = class extends Worker {
    constructor(...all) {
        super(...all);
        this.addEventListener("message", ({ data }) => (window.heap = data.heapBytes ?? window.heap));
    }
}"""
expect.set_options(timeout=300_000)


def cpu_seconds() -> float:
    """Of all the browser's processes, with the threads that compile WebAssembly in the background."""
    browser = (each for each in psutil.Process().children(recursive=True) if "chrom" in each.name())
    return sum(sum(each.cpu_times()[:4]) for each in browser)


def zipped(path: Path) -> Path:
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "apple_health_export/export.xml")
    return path.with_suffix(".zip")


def write_nights(path: Path, years: int) -> Path:
    """Forty stages of sleep a night and 100 walks a day, each of which names its time zone."""
    record = (
        '<Record type="HK{}" sourceName="Watch" value="{}" startDate="{} +0100" endDate="{} +0100">'
        '<MetadataEntry key="HKTimeZone" value="Europe/Berlin"/></Record>\n'
    )
    kinds = [("CategoryTypeIdentifierSleepAnalysis", "HKCategoryValueSleepAnalysisAsleepCore")] * 40
    kinds += [("QuantityTypeIdentifierStepCount", 50)] * 100
    with path.open("w") as export:
        export.write('<?xml version="1.0" encoding="UTF-8"?>\n<HealthData locale="en_US">\n')
        for day in range(365 * years):
            for number, kind in enumerate(kinds):
                start = dt.datetime(2012, 1, 1) + dt.timedelta(day, minutes=10 * number)
                export.write(record.format(*kind, start, start + dt.timedelta(minutes=10)))
        export.write("</HealthData>\n")
    return path


def write_takeout(folder: Path) -> list[Path]:
    """Five years of steps by the minute, in three parts, among 20,000 files of other kinds."""
    parts = [folder / f"takeout-20170101T000000Z-00{part}.zip" for part in (1, 2, 3)]
    for month in range(60):
        first = dt.datetime(2012, 1, 1) + dt.timedelta(30 * month)
        minutes = (first + dt.timedelta(minutes=minute) for minute in range(30 * 1440))
        steps = [{"dateTime": f"{minute:%m/%d/%y %H:%M:%S}", "value": str(minute.minute % 13)} for minute in minutes]
        with zipfile.ZipFile(parts[month % 3], "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"Takeout/Fitbit/Global Export Data/steps-{first:%Y-%m-%d}.json", json.dumps(steps))
    rates = json.dumps([{"dateTime": "01/01/15 00:00:00", "value": {"bpm": 60 + n % 40}} for n in range(200)])
    with zipfile.ZipFile(parts[0], "a", zipfile.ZIP_DEFLATED) as archive:
        for number in range(20_000):
            archive.writestr(f"Takeout/Fitbit/Global Export Data/heart_rate-{number}.json", rates)
    return parts


def write_samsung(folder: Path) -> list[Path]:
    """Ten years of steps, and 60 stages of sleep a night."""
    days = [dt.datetime(2010, 1, 1) + dt.timedelta(day) for day in range(3650)]
    steps = ["day_time,count,source_type", *(f"{day}.000,5000,-2," for day in days)]
    stages = ["start_time,end_time,sleep_id,stage,time_offset,create_time,update_time,deviceuuid,datauuid"]
    for number, (day, stage) in enumerate(product(days, range(60))):
        start, end = (f"{day + dt.timedelta(minutes=7 * at)}.000" for at in (stage, stage + 1))
        stages.append(f"{start},{end},{day:%Y%j},{40001 + stage % 4},UTC+0100,{end},{end},watch,{number:036x},")
    with zipfile.ZipFile(folder / "samsung.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, rows in ("shealth.step_daily_trend", steps), ("health.sleep_stage", stages):
            archive.writestr(f"com.samsung.{name}.20200101.csv", "\n".join([f"com.samsung.{name},1,1", *rows]))
    return [folder / "samsung.zip"]


def exports(folder: Path) -> Iterator[tuple[str, list[Path]]]:
    write_apple(xml := folder / "export.xml", 12)
    yield "Apple, 1 GB of XML, a twelfth of it steps", [xml]
    yield "The same in its zip", [zipped(xml)]
    yield "Apple, 12 years of sleep stages and walks", [write_nights(xml, 12)]
    yield "Takeout, 5 years of steps by the minute and 20,000 other files, in 3 parts", write_takeout(folder)
    yield "Samsung, 10 years of steps and sleep stages", write_samsung(folder)


def read(page: Page, files: list[Path]) -> tuple[float, float]:
    on(page, "offer")
    press(page, "agree")
    on(page, "add")
    page.wait_for_timeout(2000)  # for the compiler's threads to finish
    began = cpu_seconds()
    page.set_input_files("#files", files)
    page.wait_for_function("() => document.querySelector('#screen').ariaBusy == 'false'", polling=100, timeout=0)
    seconds = cpu_seconds() - began
    on(page, "check", f"{DAYS} of these {DAYS} days")
    return seconds, page.evaluate("heap") / 1e6


def main(folder: Path) -> None:
    write_site(folder / "site")
    with (
        hosted(folder / "site") as site,
        servers(folder, measures=STUDY, start=START, days=DAYS, extra=f'page = "{site}"') as both,
        chromium() as browser,
    ):
        link = link_to(both.collector.url, both.collector.invite(1)[0], site)
        link = link.replace("#", f"?today={START + dt.timedelta(DAYS)}#")
        starts, fetched = [], set()
        for _ in range(ROUNDS):
            with phone(browser, "http://127.0.0.1") as profile:
                profile.on("request", lambda request: fetched.add(request.url.partition("?")[0]))
                page = profile.new_page()
                page.wait_for_timeout(1000)
                began = cpu_seconds()
                page.goto(link)
                page.wait_for_function("() => document.querySelector('#statement')", polling=100)
                starts.append(cpu_seconds() - began)
        paths = [
            folder / "site" / (url.removeprefix(site)[1:] or "index.html") for url in fetched if url.startswith(site)
        ]
        contents = [path.read_bytes() for path in paths]
        sizes = [sum(len(pack(each)) for each in contents) / 1e6 for pack in (brotli.compress, gzip.compress, bytes)]
        networks = len(gzip.compress(next((folder / "site").glob("*/networks.*")).read_bytes())) / 1e6
        rows = []
        for name, files in exports(folder):
            runs = []
            for _ in range(ROUNDS):
                with phone(browser, "http://127.0.0.1") as profile:
                    profile.add_init_script(WATCH_HEAP)
                    (page := profile.new_page()).goto(link)
                    runs.append(read(page, files))
            rows.append([name, f"{min(runs)[0]:.1f} s", f"{max(heap for _, heap in runs):.0f} MB"])
        version = browser.version
    write_figures(
        "page",
        f"""
# The donors' page

Measured in Chromium {version} on {machine()}. No phone was tried, and a phone is likely to be slower.
Times are CPU seconds of all the browser's processes, the least of {ROUNDS} visits that each start with an empty cache.

A visit fetches {sizes[0]:.1f} MB from a host that compresses with Brotli, {sizes[1]:.1f} MB with gzip,
and {sizes[2]:.0f} MB with neither.
A study whose rank has a network adds {networks:.1f} MB with gzip. The first text needs only `index.html` and its style.
The statement is on the screen after {min(starts):.1f} s.

The exports are synthetic, and the study takes {DAYS} days of steps from each.
The heap is WebAssembly's, at its largest. A table of the donor's own is read whole, so a very large one takes more.

{table(["Export", "Reading it", "Heap"], rows)}
""",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as name:
        main(Path(name))
