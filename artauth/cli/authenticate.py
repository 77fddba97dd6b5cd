"""`artauth authenticate`."""

import logging
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import artauth
from artauth.attribution.settings import FALSE_ACCEPT_RATE
from artauth.cli import options
from artauth.cli.canvas_option import Canvas
from artauth.cli.job import Job, add_shared_options

if TYPE_CHECKING:
    from artauth.attribution.schemas import Authentication

log = logging.getLogger(__name__)

_NOT_CONSISTENT_EXIT_STATUS = 3
_MAX_PRINTED_RIVALS = 2


@add_shared_options("address", "strict", "encoding", "columns", "json")
def authenticate_images(
    job: Job,
    model: options.ArtistModelArgument,
    images: options.ImagesArgument,
    artist: Annotated[str, Option(metavar="NAME", description="The claimed artist.")],
    false_accept_rate: Annotated[
        float,
        Option(metavar="RATE", description="The fraction of the hardest impostors that may pass."),
    ] = FALSE_ACCEPT_RATE,
    canvas: Canvas = "auto",
) -> None:
    """Test whether images are by one artist. Exit with 3 unless all are consistent."""
    collection = job.open_collection(images)
    rows = artauth.authenticate_images(
        model,
        collection,
        artist=artist,
        false_accept_rate=false_accept_rate,
        canvas=canvas,
        options=job.options,
    )
    for row in rows:
        job.print_result(row.model_dump(), _format_authentication(row))
    _log_error_rates(rows[0])
    consistent_ids = {row.image for row in rows if row.verdict == "consistent"}
    if collection.skipped or len(consistent_ids) < len(collection.images):
        raise Exit(_NOT_CONSISTENT_EXIT_STATUS)


def _format_authentication(row: Authentication) -> str:
    from artauth.attribution.schemas import format_probability

    rivals = ", ".join(
        f"{rival.artist} {format_probability(rival.probability)}"
        for rival in row.rivals[:_MAX_PRINTED_RIVALS]
        if rival.probability
    )
    preposition = "for" if row.verdict == "inconclusive" else "with"
    verdict = f"{row.image}: {row.verdict} {preposition} {row.artist}"
    clauses = row.reason, rivals and f"rivals: {rivals}", row.canvas_location.describe(), *row.notes
    return "; ".join([verdict, *filter(None, clauses)])


def _log_error_rates(row: Authentication) -> None:
    if row.genuine_accept_rate is not None:
        log.info(
            f"{row.genuine_accept_rate:.0%} of {row.genuine_count:,} held-out works by "
            f"{row.artist} pass. At most {100 * row.false_accept_rate:g}% of "
            f"{row.impostor_count:,} by the closest impostors ({', '.join(row.impostors)}) do."
        )
