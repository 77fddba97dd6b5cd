"""`artauth fingerprint`."""

import logging
from typing import Annotated

from typer import Option

import artauth
from artauth.cli import console, options
from artauth.cli.job import Job, add_shared_options, log_summary

log = logging.getLogger(__name__)

_LARGE_BATCH_SIZE = 10
"""From this many images, low-quality flags appear only in the report."""


@add_shared_options("address", "strict", "encoding", "columns", "json")
def fingerprint_images(
    job: Job,
    images: options.ImagesArgument,
    registry: options.RegistryDirectory,
    milvus: options.MilvusUri = None,
    work: Annotated[
        str | None, Option(metavar="ID", description="Enrol all the images under this work id.")
    ] = None,
    area: Annotated[
        str | None,
        Option(metavar="NAME", description="The part of the work that they show, or 'overview'."),
    ] = None,
    model: options.CrackModel = None,
) -> None:
    """Enrol overviews of works, and close-ups of their cracks, as references.

    The registry is created if it does not exist.
    """
    collection = job.open_collection(images)
    references, record = artauth.fingerprint_images(
        collection, registry, work=work, area=area, milvus=milvus, model=model, options=job.options
    )
    for image_id, reference in references.items():
        if job.json:
            console.print_json(reference.model_dump(mode="json") | {"image": image_id})
        for flag in reference.flags:
            if flag.kind != "poor" or len(references) < _LARGE_BATCH_SIZE:
                log.warning(f"Flagged {image_id} (work {reference.work}): {flag.detail}")
    if search_only_count := sum(
        bool(reference.quality_issue and not reference.flags and not reference.is_overview)
        for reference in references.values()
    ):
        log.warning(
            f"{search_only_count:,} of the references show no usable cracks: search can find "
            "them, but they cannot prove identity"
        )
    template = "References enrolled: {images:,}. Works: {works:,}. Flagged: {flagged:,}."
    log_summary(record, registry, template)
