"""`artauth cracks`."""

from typing import Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_batch_options, join_output_paths, log_summary


@add_batch_options
def map_cracks(
    job: Job,
    images: options.ImagesArgument,
    out: options.OutputDirectory,
    model: options.CrackModel = None,
    codes: Annotated[
        bool,
        Option("--codes", description="Save the latent codes from which the maps can be decoded."),
    ] = False,
    deterministic: Annotated[
        bool, Option("--deterministic", description="Use the paper's filters instead of a model.")
    ] = False,
) -> None:
    """Write each image's crack map and embedding."""
    rows, record = artauth.map_cracks(
        job.open_collection(images),
        out,
        model=model,
        codes=codes,
        deterministic=deterministic,
        options=job.options,
    )
    for row in rows:
        paths = join_output_paths(out, map=row.map, code=row.code, orb=row.orb)
        job.print_result(row._asdict() | paths, f"{row.image}: {paths['map']}")
    log_summary(record, out, "Mapped the cracks of {images:,} images.")
