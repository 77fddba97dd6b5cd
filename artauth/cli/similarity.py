"""`artauth similarity`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_batch_options
from artauth.similarity.budget import MAX_PAIRS
from artauth.similarity.kernels.windows import Pairing, WindowName


@add_batch_options
def compare_collection(
    job: Job,
    collection: options.CollectionArgument,
    out: options.OutputDirectory,
    against: Annotated[
        str | None,
        Option(metavar="COLLECTION", description="Find the pictures shared with this collection."),
    ] = None,
    pairs: Annotated[
        Pairing | None,
        Option(description="The pairs to score. [default: within-artist, if there are labels]"),
    ] = None,
    window: Annotated[
        WindowName, Option(description="Wang's 11 x 11 Gaussian, or scikit-image's 7 x 7 box.")
    ] = "gaussian",
    size: Annotated[
        int,
        Option(metavar="PIXELS", description="The side of the square that images are resized to."),
    ] = 224,
    max_pairs: Annotated[
        int, Option(metavar="N", description="Reject a job with more pairs.")
    ] = MAX_PAIRS,
) -> None:
    """Score pairs of images by SSIM and MSE, and find duplicates."""
    sources = [collection] if against is None else [collection, against]
    first, *others = job.open_each_collection(sources)
    record = artauth.compare_collection(
        first,
        out,
        against=others[0] if others else None,
        pairs=pairs,
        window=window,
        size=size,
        max_pairs=max_pairs,
        options=job.options,
    )
    template = (
        "Compared {pairs:,} pairs of {images:,} images. Suspected duplicates: {duplicates:,} "
        "in {groups:,} groups, of which {cross_artist_duplicates:,} under different artists."
    )
    job.print_record(record, out, template)
