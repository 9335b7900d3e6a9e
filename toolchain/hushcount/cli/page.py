"""The command that builds the donors' page."""

from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.notices import notice


def page_command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write the site into.")],
    wheels: Annotated[
        Path | None, typer.Option(help="What `make wheels` built, to offer where a study needs the installed program.")
    ] = None,
) -> None:
    """Write the donors' page as a static site, which serves any study, and print its hash."""
    from hushcount.donor.site.build import SUMS, write_site

    digest = write_site(output, wheels)
    notice(f"Wrote {output}. Whoever serves it is trusted, so that must be neither a study nor its helper.")
    notice(f"The site's hash is the SHA-256 of {SUMS}, which lists every file:")
    print(digest)
