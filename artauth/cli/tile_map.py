"""`artauth map`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import artauth
from artauth.cli import options
from artauth.cli.canvas_option import Canvas
from artauth.cli.job import Job, add_batch_options, join_output_paths, log_summary

if TYPE_CHECKING:
    from artauth.tiles.mapping.pipeline import MapRow


@add_batch_options
def map_images(
    job: Job,
    model: Annotated[
        str, Argument(metavar="MODEL", description="The output of artauth train tiles.")
    ],
    images: options.ImagesArgument,
    out: options.OutputDirectory,
    canvas: Canvas = "auto",
    region: Annotated[
        list[str] | None,
        Option(
            metavar="X,Y,W,H|POLYGON",
            description="Also score a box, or the polygon X1,Y1,X2,Y2,X3,Y3,...: pixels or "
            "fractions. Repeatable.",
        ),
    ] = None,
    stride: Annotated[
        int | None,
        Option(metavar="PIXELS", description="The step between tiles. [default: the model's]"),
    ] = None,
) -> None:
    """Map the probability of a tile model's target over each image."""
    rows, record = artauth.map_images(
        model,
        job.open_collection(images),
        out,
        canvas=canvas,
        regions=region or (),
        stride=stride,
        options=job.options,
    )
    for row in rows:
        paths = join_output_paths(out, map=row.map, values=row.values)
        regions = [score.model_dump(mode="json") for score in row.regions]
        job.print_result(row._asdict() | paths | {"regions": regions}, _format_map_row(row))
    log_summary(record, out, "Scored {judged:,} of {images:,} images.")


def _format_map_row(row: MapRow) -> str:
    """Return the probabilities, canvas and regions of `row` as one line."""
    from artauth.attribution.schemas import format_probability

    labels = (
        f"{label} {format_probability(value)}" for label, value in (row.probabilities or {}).items()
    )
    clauses = [
        ", ".join(labels) or f"no probability ({row.reason})",
        row.canvas_location.describe(),
    ]
    for number, region in enumerate(row.regions, start=1):
        if region.probability is None or region.interval is None:
            clauses.append(f"region {number}: no probability ({region.reason})")
        else:
            probability, low, high = map(format_probability, (region.probability, *region.interval))
            clauses.append(f"region {number}: {probability} (95% interval {low} to {high})")
    return f"{row.image}: {'; '.join(filter(None, clauses))}"
