"""The command that builds the donors' page, or tries it with the study in page.toml."""

import datetime as dt
import signal
import tempfile
import time
import webbrowser
from contextlib import closing, suppress
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import held, notice

_DAYS_PAST = 14


def page_command(
    output: Annotated[Path | None, typer.Option("-o", "--output", help="The folder to write the site into.")] = None,
    wheels: Annotated[
        Path | None, typer.Option(help="What `make wheels` built, to offer where a study needs the installed program.")
    ] = None,
    try_out: Annotated[bool, typer.Option("--try", help="Serve it on this computer, with a small study.")] = False,
    browser: Annotated[bool, typer.Option(help="With --try, open it in your browser.")] = True,
) -> None:
    """Write the donors' page as a static site, which serves any study, and print its hash."""
    from hushcount.donor.site.build import SUMS, write_site

    if try_out:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers end with it
        with tempfile.TemporaryDirectory(prefix="hushcount-") as folder, suppress(KeyboardInterrupt):
            write_site(site := output or Path(folder, "site"), wheels)
            _try(site, Path(folder), browser)
    elif output:
        digest = write_site(output, wheels)
        notice(f"Wrote {output}. Whoever serves it is trusted, so that must be neither a study nor its helper.")
        notice(f"The site's hash is the SHA-256 of {SUMS}, which lists every file:")
        print(digest)
    else:
        raise HushcountError("name a folder for the site with -o, or try it on this computer with --try")


def _try(site: Path, folder: Path, open_browser: bool) -> None:
    """A study that began a fortnight ago, so that there is something to send today."""
    from hushcount.core.wire import link_to
    from hushcount.donor.site.hosting import hosted
    from hushcount.study.locking import open_lock
    from hushcount.study.servers.helper import Accepted
    from hushcount.study.servers.server import BackgroundCollector
    from hushcount.study.servers.store import Store

    start, study, sample = dt.date.today() - dt.timedelta(_DAYS_PAST), folder / "study.toml", folder / "steps.csv"
    days = (f"{start + dt.timedelta(day)},{5000 + 1371 * day % 6000}\n" for day in range(_DAYS_PAST))
    sample.write_text("".join(["date,steps\n", *days]))
    with (
        hosted(site) as page,
        BackgroundCollector(folder / "helper", "--name", "This computer", command="helper") as helper,
    ):
        template = Template(Path(__file__).with_suffix(".toml").read_text("utf-8"))
        study.write_text(template.substitute(start=start, page=page, helper=helper.url), "utf-8")
        with held():
            Accepted(helper.study).add(open_lock(study))
        with BackgroundCollector(study) as collector:
            with closing(Store(study.with_suffix(".sqlite"))) as store:
                [[token]] = store.invite(1)
            print(link := link_to(collector.url, token, page), flush=True)
            notice(f"That is a donor's link. Add your own export, or the synthetic days in {sample}. Ctrl-C ends it.")
            if open_browser:
                webbrowser.open(link)
            while True:
                time.sleep(1)
