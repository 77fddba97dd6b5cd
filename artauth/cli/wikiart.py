"""`artauth wikiart`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_shared_options
from artauth.workflows.settings import WIKIART_MIN_WORKS, WIKIART_URL


@add_shared_options("overwrite", "json")
def download_wikiart(
    job: Job,
    out: options.OutputDirectory,
    min_works: Annotated[
        int, Option(metavar="N", description="Exclude artists with fewer works.")
    ] = WIKIART_MIN_WORKS,
    site: Annotated[
        str, Option(metavar="URL", description="The site, or a mirror of it.")
    ] = WIKIART_URL,
) -> None:
    """Download the WikiArt dataset of Dobbs et al. (2022).

    This takes hours, because it keeps to the site's rate limits.
    """
    record = artauth.download_wikiart(out, min_works=min_works, site=site, options=job.options)
    job.print_record(record, out, "The collection has {images:,} works by {artists:,} artists.")
