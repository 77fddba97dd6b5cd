"""`artauth train artists`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.attribution.settings import MIN_WORKS, Recipe
from artauth.cli import options
from artauth.cli.canvas_option import CanvasMode
from artauth.cli.formatting import ACCURACY_TEMPLATE
from artauth.cli.job import Job, add_batch_options


@add_batch_options
def train_artists(
    job: Job,
    collection: options.CollectionArgument,
    out: options.ModelOutputDirectory,
    recipe: Annotated[
        Recipe | None,
        Option(description="The training method. Without a GPU, choose probe. [default: finetune]"),
    ] = None,
    imitations: Annotated[
        str | None,
        Option(
            metavar="COLLECTION", description="Forgeries, copies or generated images to refuse."
        ),
    ] = None,
    update: Annotated[
        str | None,
        Option(metavar="MODEL", description="Add the collection to this probe model, into --out."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="NAME", description="A timm model. [default: ResNet-101; CLIP for probe]"),
    ] = None,
    weights: options.Weights = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", description="Start from random weights.")
    ] = False,
    epochs: options.Epochs = None,
    batch_size: Annotated[
        int | None,
        Option(metavar="N", description="The total over all workers. [default: set by --recipe]"),
    ] = None,
    min_works: Annotated[
        int, Option(metavar="N", description="Exclude artists with fewer works.")
    ] = MIN_WORKS,
    workers: options.Workers = None,
    gpu: options.Gpu = False,
    seed: options.Seed = 0,
    canvas: CanvasMode = "auto",
    pictures: Annotated[
        bool, Option("--pictures", description="Store previews of the training images.")
    ] = False,
    file_names: Annotated[
        bool, Option("--file-names", description="Store the names of the training files.")
    ] = False,
) -> None:
    """Train and test a model that predicts an image's artist."""
    works, *negatives = job.open_each_collection([collection, *filter(None, [imitations])])
    record = artauth.train_artists(
        works,
        out,
        recipe=recipe,
        imitations=negatives[0] if negatives else None,
        update=update,
        backbone=backbone,
        weights=weights,
        from_scratch=from_scratch,
        epochs=epochs,
        batch_size=batch_size,
        min_works=min_works,
        workers=workers,
        gpu=gpu,
        seed=seed,
        canvas=canvas,
        pictures=pictures,
        file_names=file_names,
        options=job.options,
    )
    job.print_record(record, out, f"{ACCURACY_TEMPLATE} Disputed labels: {{disputed:,}}.")
