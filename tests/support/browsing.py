"""A real `hushcount donate`, and the system's Chromium."""

import datetime as dt
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.studies import START

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@contextmanager
def donating(home, link, day, wait=2, browser=False):
    """The page's address, on that day of the study."""
    options = [
        "--browser" if browser else "--no-browser",
        "--home",
        home,
        "--today",
        START + dt.timedelta(day),
        "--wait",
        wait,
    ]
    command = [sys.executable, "-m", "hushcount", "donate", *map(str, options)]
    with subprocess.Popen(
        command, text=True, **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    ) as process:
        try:
            print(link or "", file=process.stdin, flush=True)
            yield process.stdout.readline().strip()
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()


@contextmanager
def visiting(browser, home, link, day, wait=2):
    """In a window as narrow as a small phone's. The page must ask nothing of anyone else, and fit."""
    with donating(home, link, day, wait) as address, browser.new_context(viewport={"width": 320, "height": 640}) as tab:
        page, asked, faults = tab.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.goto(address)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        assert not faults
        assert all(url.startswith(address) for url in asked)


def tab_to(page, name):
    """As far as the element with that id, by the keyboard alone."""
    for _ in range(60):
        if page.evaluate("document.activeElement.id") == name:
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard never reaches #{name}")


def press(page, name):
    tab_to(page, name)
    page.keyboard.press("Enter")


def apple_export(steps, extra=""):
    """The text of an export with these totals, from the study's first day. None is a day with no record."""
    records = (
        f'<Record type="HKQuantityTypeIdentifierStepCount" sourceName="Watch" unit="count" value="{count}" '
        f'startDate="{START + dt.timedelta(day)} 12:00:00 +0100" '
        f'endDate="{START + dt.timedelta(day)} 13:00:00 +0100"/>\n'
        for day, count in enumerate(steps)
        if count is not None
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<HealthData locale="en_GB">\n{"".join(records)}{extra}</HealthData>\n'
    )
