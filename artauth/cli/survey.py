"""`artauth survey`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.attribution.settings import SMALL_BACKBONE
from artauth.cli import options
from artauth.cli.job import Job, add_batch_options
from artauth.similarity.budget import MAX_PAIRS


@add_batch_options
def survey_collection(
    job: Job,
    collection: options.CollectionArgument,
    out: options.OutputDirectory,
    registry: Annotated[
        str | None,
        Option(
            metavar="DIR",
            description="The registry, which keeps a copy of each image. [default: OUT-registry]",
        ),
    ] = None,
    backbone: Annotated[
        str, Option(metavar="NAME", description="The timm backbone of the artist model.")
    ] = SMALL_BACKBONE,
    weights: options.Weights = None,
    max_pairs: Annotated[
        int,
        Option(metavar="N", description="With more pairs than this, search only for duplicates."),
    ] = MAX_PAIRS,
    milvus: options.MilvusUri = None,
) -> None:
    """Find duplicates and disputed labels, and fingerprint images."""
    record = artauth.survey_collection(
        job.open_collection(collection),
        out,
        registry=registry,
        backbone=backbone,
        weights=weights,
        max_pairs=max_pairs,
        milvus=milvus,
        options=job.options,
    )
    template = (
        "Surveyed {images:,} images. "
        "Suspected duplicates: {duplicates:,}. Disputed labels: {disputed:,}."
    )
    job.print_record(record, out, template)
