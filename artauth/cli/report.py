"""`artauth report` and `artauth registry export`: documents from a registry's records."""

import logging
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from artauth.cli import console, options
from artauth.cli.job import Job, add_shared_options
from artauth.errors import InputError

if TYPE_CHECKING:
    from artauth.io.storage import StoragePath

log = logging.getLogger(__name__)


@add_shared_options("overwrite")
def write_pdf_report(
    job: Job,
    registry: options.RegistryDirectory,
    out: Annotated[str, Option(metavar="FILE", description="The PDF file to write.")],
    shipment: Annotated[
        str | None,
        Argument(metavar="[SHIPMENT]", description="The --out of artauth verify for a shipment."),
    ] = None,
    work: Annotated[
        str | None, Option(metavar="ID", description="Print this work, not a shipment.")
    ] = None,
    check: Annotated[
        int | None, Option(metavar="N", description="Print only this check of --work.")
    ] = None,
) -> None:
    """Write the PDF condition report of a work or a shipment."""
    from artauth.craquelure.loans.reports import render_condition_report, render_shipment_report

    path = _resolve_output_file(job, out)
    if path.suffix != ".pdf":
        raise InputError(f"{path.name} is not a .pdf file; pass one as --out")
    if work is not None and shipment is None:
        path.write(render_condition_report(registry, work, check=check))
    elif shipment is not None and work is None and check is None:
        path.write(render_shipment_report(registry, shipment))
    else:
        raise InputError("report prints one subject; pass either SHIPMENT or --work ID [--check N]")
    log.info(f"Report: {path}")


@add_shared_options("overwrite", "json")
def export_inventory(
    job: Job,
    registry: options.RegistryDirectory,
    out: Annotated[
        str | None, Option(metavar="FILE", description="The .csv or .xlsx file to write.")
    ] = None,
) -> None:
    """Write an inventory, with a row for each reference."""
    from artauth.craquelure.loans.inventory import iterate_inventory, write_inventory

    if out is None and not job.json:
        raise InputError("export needs a destination; pass --out inventory.csv, or --json")
    job.reject_overwrite_without_output(out)
    path = None if out is None else _resolve_output_file(job, out)
    rows = [*iterate_inventory(registry)]
    if path:
        write_inventory(rows, path)
        log.info(f"Inventory of {len(rows):,} references: {path}")
    for row in rows if job.json else ():
        console.print_json(row.model_dump())


def _resolve_output_file(job: Job, out: str) -> StoragePath:
    from artauth.io.storage import StoragePath

    path = StoragePath.from_uri(out)
    if path.exists() and not path.get_info().is_file:
        raise InputError(f"{path} is a directory; pass a file as --out")
    if path.exists() and not job.options.overwrite:
        raise InputError(f"{path} exists; choose another --out, or pass --overwrite")
    return path
