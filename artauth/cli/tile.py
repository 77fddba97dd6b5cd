"""`artauth tile`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_batch_options
from artauth.tiles.settings import DEFAULT_MIN_TILES, DEFAULT_TILE_SIZE


@add_batch_options
def tile_images(
    job: Job,
    images: options.ImagesArgument,
    out: options.OutputDirectory,
    size: Annotated[
        int, Option(metavar="PIXELS", description="The side of a tile, after scaling.")
    ] = DEFAULT_TILE_SIZE,
    stride: Annotated[
        int | None,
        Option(metavar="PIXELS", description="The step between tiles. [default: --size]"),
    ] = None,
    px_per_cm: options.PxPerCm = None,
    mpp: options.Mpp = None,
    min_tiles: Annotated[
        int, Option(metavar="N", description="The minimum number of tiles to keep per image.")
    ] = DEFAULT_MIN_TILES,
    export: Annotated[bool, Option("--export", description="Save the kept tiles as PNG.")] = False,
    geojson: Annotated[
        bool, Option("--geojson", description="Save tile outlines for QuPath.")
    ] = False,
) -> None:
    """Split paintings or slides into tiles, and select by entropy."""
    record = artauth.tile_images(
        job.open_collection(images),
        out,
        size=size,
        stride=stride,
        px_per_cm=px_per_cm,
        mpp=mpp,
        min_tiles=min_tiles,
        export=export,
        geojson=geojson,
        options=job.options,
    )
    template = "Kept {kept:,} of {tiles:,} tiles. Images: {images:,}"
    fallback_rules = [
        f"{count:,} {rule}" for rule, count in record.summary["rules"].items() if rule != "entropy"
    ]
    if fallback_rules:
        template += f" ({', '.join(fallback_rules)})"
    job.print_record(record, out, f"{template}.")
