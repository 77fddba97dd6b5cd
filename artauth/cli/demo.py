"""`artauth demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from artauth.cli.job import Job, add_shared_options


@add_shared_options("address")
def run_demo(
    job: Job,
    out: Annotated[
        Path, Option(metavar="DIR", description="The output directory for the images and results.")
    ] = Path("demo"),
) -> None:
    """Run every analysis on synthetic images, with no download."""
    from artauth.workflows import demo

    demo.run_demo(out, job.options)
