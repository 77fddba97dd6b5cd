"""`artauth doctor`."""

from typing import Annotated

from typer import Exit, Option

import artauth
from artauth.cli import options
from artauth.cli.job import Job, add_shared_options


@add_shared_options("address", "json")
def run_diagnostics(
    job: Job,
    storage: Annotated[
        list[str] | None,
        Option(metavar="DIR", description="A directory or bucket that jobs will use. Repeatable."),
    ] = None,
    milvus: options.MilvusUri = None,
    backbone: Annotated[
        list[str] | None,
        Option(metavar="NAME", description="A timm model whose weights to download. Repeatable."),
    ] = None,
) -> None:
    """Check Ray, GPUs, storage, Milvus and weights.

    Exits with status 1 if any check fails.
    """
    results = artauth.run_diagnostics(
        address=job.options.address, storage=storage or (), milvus=milvus, backbones=backbone or ()
    )
    has_failure = False
    for result in results:
        status = "ok  " if result.ok else "FIX "
        job.print_result(result._asdict(), f"{status} {result.name}: {result.detail}")
        has_failure |= not result.ok
    if has_failure:
        raise Exit(1)
