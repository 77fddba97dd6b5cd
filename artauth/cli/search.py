"""`artauth search`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_shared_options

if TYPE_CHECKING:
    from artauth.craquelure.search.schemas import PictureMatch, SearchResult


@add_shared_options("address", "strict", "encoding", "columns", "json")
def search_images(
    job: Job,
    images: options.ImagesArgument,
    registry: options.RegistryDirectory,
    similar: Annotated[
        int, Option(metavar="N", description="Also list the N works of most similar craquelure.")
    ] = 0,
    milvus: options.MilvusUri = None,
) -> None:
    """Find the enrolled works that each photograph shows, with or without cracks."""
    results = artauth.search_images(
        job.open_collection(images), registry, similar=similar, milvus=milvus, options=job.options
    )
    for result in results:
        job.print_result(result.model_dump(), _format_result(result))


def _format_result(result: SearchResult) -> str:
    matches = "; ".join(map(_format_match, result.matches))
    text = f"same picture as {matches}" if matches else "no enrolled picture is confirmed"
    similar = ", ".join(f"{entry.work} ({entry.similarity:.2f})" for entry in result.similar)
    return f"{result.image}: {text}{f'; similar craquelure: {similar}' if similar else ''}"


def _format_match(match: PictureMatch) -> str:
    work = f", work {match.work}" if match.work != match.reference else ""
    mirrored = ", mirrored" if match.mirrored else ""
    return f"{match.reference}{work} ({match.inlier_count} inliers{mirrored})"
