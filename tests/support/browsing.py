"""A real `hushcount donate`, the static site, and the system's Chromium."""

import datetime as dt
import os
import shutil
import subprocess
import sys
import zlib
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from hushcount.donor.site.parts import Pinned
from support.studies import START

expect.set_options(timeout=60_000)
AXE = Pinned("axe-core", "4.14.1", "e6b0ce02b84d892e2e33e403485e7f3d6c29e2be6df65daf44d89ba564139745", "npm")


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
def phone(browser, *origins):
    """A browser profile whose window is as narrow as a small phone's. It may ask nothing of any other origin."""
    options = {"viewport": {"width": 320, "height": 640}, "timezone_id": "Europe/Berlin", "ignore_https_errors": True}
    with browser.new_context(**options) as profile:
        asked, faults = [], []
        profile.on("request", lambda request: asked.append(request.url))
        profile.on("weberror", lambda error: faults.append(error.error))
        profile.on(
            "console",
            lambda said: ("Content Security" in said.text or "Traceback" in said.text) and faults.append(said.text),
        )
        yield profile
        assert [fault for fault in faults if "data:,probe" not in str(fault)] == []
        assert [url for url in asked if not url.removeprefix("blob:").startswith(origins)] == []


@contextmanager
def visiting(browser, home, link, day, wait=2):
    """The page of `donate`."""
    with donating(home, link, day, wait) as address, phone(browser, address) as profile:
        page = profile.new_page()
        page.goto(address)
        yield page


def on(page, screen, *texts):
    """Wait for that screen, which must say these things and fit the window. HUSHCOUNT_SCREENSHOTS names a folder."""
    shown = page.locator(f'#screen[data-screen="{screen}"][aria-busy="false"]')
    try:
        expect(shown).to_be_visible()
        for text in texts:
            expect(shown).to_contain_text(text, timeout=10_000)
    except AssertionError as error:
        raise AssertionError(f"{screen}, {texts}: the page says {page.locator('main').inner_text()}") from error
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if folder := os.environ.get("HUSHCOUNT_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{screen}-{zlib.crc32(shown.inner_text().encode()):08x}.png", full_page=True)
    return shown


def accessible(page, screen, *texts):
    """As `on`, and axe-core must find no fault, in light colours or dark."""
    shown = on(page, screen, *texts)
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.contents["axe.min.js"].decode())
    for scheme, rules in ("dark", {"runOnly": ["color-contrast"]}), ("light", {}):
        page.emulate_media(color_scheme=scheme)
        faults = page.evaluate("rules => axe.run({ preload: false, ...rules })", rules)["violations"]
        assert [(fault["id"], fault["nodes"][0]["html"]) for fault in faults] == []
    return shown


def tab_to(page, name):
    """As far as the element with that id, by the keyboard alone."""
    page.locator(f'#screen[aria-busy="false"] #{name}').wait_for()
    for _ in range(60):
        if page.evaluate("document.activeElement.id") == name:
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard never reaches #{name}")


def press(page, name):
    tab_to(page, name)
    page.keyboard.press("Enter")


def take_part(page, link, export):
    """A whole first visit to a study that asks nothing about the donor. Returns the last screen."""
    page.goto(link)
    press(page, "agree")
    page.set_input_files("#files", export)
    press(page, "send")
    return on(page, "done")


def apple_export(steps, extra="", start=START):
    """The text of an export with these totals, from the study's first day. None is a day with no record."""
    records = (
        f'<Record type="HKQuantityTypeIdentifierStepCount" sourceName="Watch" unit="count" value="{count}" '
        f'startDate="{start + dt.timedelta(day)} 12:00:00 +0100" '
        f'endDate="{start + dt.timedelta(day)} 13:00:00 +0100"/>\n'
        for day, count in enumerate(steps)
        if count is not None
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<HealthData locale="en_GB">\n{"".join(records)}{extra}</HealthData>\n'
    )
