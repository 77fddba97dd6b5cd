"""`artauth train cracks`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_batch_options
from artauth.craquelure.settings import Recipe


@add_batch_options
def train_cracks(
    job: Job,
    collection: options.CollectionArgument,
    out: options.ModelOutputDirectory,
    negatives: Annotated[
        str | None,
        Option(
            description="Images without cracks, whose lines the classifier learns to reject.",
            metavar="COLLECTION",
        ),
    ] = None,
    recipe: Annotated[
        Recipe,
        Option(description="The built-in model's recipe, or the paper's, which needs a GPU."),
    ] = "slim",
    epochs: options.Epochs = None,
    workers: options.Workers = None,
    gpu: options.Gpu = False,
    seed: options.Seed = 0,
) -> None:
    """Train a crack detection model.

    This is optional, since artauth has a built-in model.
    """
    record = artauth.train_cracks(
        job.open_collection(collection),
        out,
        negatives=negatives,
        recipe=recipe,
        epochs=epochs,
        workers=workers,
        gpu=gpu,
        seed=seed,
        options=job.options,
    )
    job.print_record(record, out, "SSIM {ssim:.3f} and MSE {mse:.4f} on {windows:,} test windows.")
