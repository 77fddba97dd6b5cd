"""`artauth train tiles`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.canvas_option import CanvasMode
from artauth.cli.job import Job, add_batch_options
from artauth.tiles.settings import DEFAULT_BACKBONE, DEFAULT_EPOCH_COUNT, Architecture


@add_batch_options
def train_tiles(
    job: Job,
    collection: options.CollectionArgument,
    target: Annotated[
        str, Option(metavar="LABEL", description="The artist or class to recognise.")
    ],
    out: options.ModelOutputDirectory,
    architecture: Annotated[
        Architecture,
        Option(description="A frozen, pretrained backbone, or the paper's five-layer CNN."),
    ] = "backbone",
    backbone: Annotated[
        str | None,
        Option(metavar="NAME", description=f"A timm model. [default: {DEFAULT_BACKBONE}]"),
    ] = None,
    weights: options.Weights = None,
    size: Annotated[
        list[int] | None, Option(metavar="PIXELS", description="A candidate tile size. Repeatable.")
    ] = None,
    zoom: Annotated[
        list[float] | None,
        Option(metavar="FACTOR", description="A candidate multiple of the scale. Repeatable."),
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", description="Try tiles of 100 to 600 pixels at two zooms.")
    ] = False,
    px_per_cm: options.PxPerCm = None,
    mpp: options.Mpp = None,
    unmarked: Annotated[
        str | None,
        Option(metavar="LABEL", description="The label of the area outside all regions."),
    ] = None,
    canvas: CanvasMode = "auto",
    file_names: Annotated[
        bool,
        Option("--file-names", description="Name the training files in the model's reports."),
    ] = False,
    epochs: Annotated[
        int | None,
        Option(
            metavar="N",
            description=f"The number of epochs for the CNN. [default: {DEFAULT_EPOCH_COUNT}]",
        ),
    ] = None,
    workers: options.Workers = None,
    gpu: options.Gpu = False,
    seed: options.Seed = 0,
) -> None:
    """Train and cross-validate a tile classifier for artauth map."""
    record = artauth.train_tiles(
        job.open_collection(collection),
        out,
        target=target,
        architecture=architecture,
        backbone=backbone,
        weights=weights,
        sizes=size or (),
        zooms=zoom or (),
        sweep=sweep,
        px_per_cm=px_per_cm,
        mpp=mpp,
        unmarked=unmarked,
        canvas=canvas,
        file_names=file_names,
        epochs=epochs,
        workers=workers,
        gpu=gpu,
        seed=seed,
        options=job.options,
    )
    template = (
        "Correct on {right} of {works} held-out works: {accuracy:.1%} "
        "(95% interval {accuracy_interval[0]:.0%} to {accuracy_interval[1]:.0%})."
    )
    job.print_record(record, out, template)
