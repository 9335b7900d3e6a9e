"""The README's picture: a real visit to the donors' page, and the results page of a simulated trial."""

import base64
import datetime as dt
import sys
import tempfile
from pathlib import Path

import numpy as np
from figures import PAGES

from hushcount import api
from hushcount.core.wire import link_to
from hushcount.donor.site.build import write_site
from hushcount.donor.site.hosting import hosted

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browsing import apple_export, chromium, on, press
from support.rolling import synthetic_records, trial_days, write_trial
from support.studies import START
from support.two_servers import servers

HEIGHT = 640
WALK = '[helper]\nurl = "{}"\n[measure.walking]\nkind = "mean"\ncolumn = "steps"\nevery_days = 84\nepsilon = {}\n'
STYLE = "body {margin: 16px; background: #e8ecef} img {border: 1px solid #889; border-radius: 14px; margin: 0 6px}"


def donor(browser, folder):
    write_site(folder / "site")
    (folder / "export.xml").write_text(apple_export([7000] * 84))
    with (
        hosted(folder / "site") as site,
        servers(folder, 1, WALK, name="Spring walks", days=84, total=1, extra=f'page = "{site}"') as both,
    ):
        page = browser.new_page(viewport={"width": 360, "height": HEIGHT})
        link = link_to(both.collector.url, both.collector.invite(1)[0], site)
        page.goto(link.replace("#", f"?today={START + dt.timedelta(84)}#"))
        press(page, "agree")
        page.set_input_files("#files", folder / "export.xml")
        on(page, "check")
        return page.screenshot()


def results(browser, folder):
    study, random = write_trial(folder), np.random.default_rng(0)
    days, *_ = trial_days(synthetic_records(600, random), random, 1000)
    api.simulate(study, days, folder / "reports.parquet", seed=0, synthetic=True)
    page = browser.new_page(viewport={"width": 760, "height": HEIGHT})
    page.set_content(api.html_report(api.estimate(study, folder / "reports.parquet")))
    return page.screenshot()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chromium() as launched:
        shots = (base64.b64encode(part(launched, Path(scratch, part.__name__))).decode() for part in (donor, results))
        tags = "".join(f'<img src="data:image/png;base64,{shot}">' for shot in shots)
        whole = launched.new_page(viewport={"width": 1184, "height": HEIGHT + 34})
        whole.set_content(f"<style>{STYLE}</style>{tags}")
        whole.screenshot(path=PAGES.parent / "product.png")
