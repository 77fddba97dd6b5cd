"""`artauth evaluate`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.formatting import ACCURACY_TEMPLATE
from artauth.cli.job import Job, add_batch_options


@add_batch_options
def evaluate_model(
    job: Job,
    model: options.ArtistModelArgument,
    collection: options.CollectionArgument,
    out: options.OutputDirectory,
    against: Annotated[
        str | None, Option(metavar="MODEL", description="A second model, for a paired test.")
    ] = None,
) -> None:
    """Evaluate an artist model on a labelled collection."""
    record = artauth.evaluate_artists(
        model, job.open_collection(collection), out, against=against, options=job.options
    )
    job.print_record(record, out, ACCURACY_TEMPLATE)
