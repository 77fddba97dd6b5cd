"""`artauth verify`."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Exit, Option

import artauth
from artauth.cli import options
from artauth.cli.formatting import format_identification
from artauth.cli.job import Job, add_shared_options, join_output_path, log_report_path, log_summary
from artauth.errors import InputError

if TYPE_CHECKING:
    from artauth.craquelure.loans.schemas import Shipment

log = logging.getLogger(__name__)

_SHIPMENT_TEMPLATE = (
    "Photographs: {images:,}. Match: {intact:,}. Condition only: {condition_only:,}. "
    "Damaged: {damaged:,}. Another work: {other_work:,}. Retake: {retake:,}. "
    "Not checked: {not_checked:,}. Areas not photographed: {missing_areas:,}."
)
_NO_MATCH_EXIT_STATUS = 3
_DAMAGE_EXIT_STATUS = 4


@add_shared_options("address", "overwrite", "strict", "encoding", "columns", "json")
def verify_image(
    job: Job,
    images: Annotated[
        list[str],
        Argument(
            metavar="[REFERENCE] QUERY",
            description="The reference image and the new photograph. With --registry, QUERY may be "
            "a shipment: a directory or a catalogue.",
        ),
    ],
    registry: Annotated[
        str | None,
        Option(metavar="DIR", description="Use this registry's references, not REFERENCE."),
    ] = None,
    work: Annotated[
        str | None,
        Option(
            metavar="ID",
            description="The work id. [default: the catalogue's, else identified]",
        ),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", description="The output directory for the report.")
    ] = None,
    px_per_cm: Annotated[
        float | None, Option(metavar="SCALE", description="The scale of REFERENCE.")
    ] = None,
    model: options.CrackModel = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", description="The title of a shipment's report.")
    ] = None,
    milvus: options.MilvusUri = None,
) -> None:
    """Match a photograph or a shipment to its references, and detect new damage.

    Exits with status 3 unless every photograph is a match, and otherwise 4 if there is damage.
    """
    job.reject_overwrite_without_output(out)
    overwrite = job.options.overwrite
    shipment_options = {"--address": job.options.address, "--milvus": milvus, "--name": name}
    if len(images) > 2:
        raise InputError(
            f"verify takes 1 or 2 images, not {len(images)}; "
            "pass [REFERENCE] QUERY, or a shipment's directory"
        )
    if len(images) == 2:
        registry_options = {"--registry": registry, "--work": work}
        _reject_conflicting_options(registry_options | shipment_options, "a REFERENCE image")
        reference, query = job.open_each_collection(images)
        result = artauth.verify_images(
            reference, query, out, px_per_cm=px_per_cm, model=model, overwrite=overwrite
        )
    elif registry is None:
        if work is not None:
            raise InputError("--work requires --registry; add it")
        raise InputError("verify needs a reference; pass a REFERENCE image before QUERY")
    elif work is None and out is None:
        raise InputError("--registry requires --work for one photograph, or --out for a shipment")
    else:
        _reject_conflicting_options({"--px-per-cm": px_per_cm, "--model": model}, "--registry")
        query = job.open_collection(images)
        if work is None or len(query.images) > 1:
            if out is None:
                raise InputError(f"a shipment of {len(query.images):,} images needs --out; add it")
            shipment, record = artauth.verify_shipment(
                query, registry, out, work=work, name=name, milvus=milvus, options=job.options
            )
            _print_shipment(job, shipment, record, out)
            _exit_with_verdict(shipment.rows)
        _reject_conflicting_options(shipment_options, "--work and one photograph")
        result = artauth.verify_work(registry, work, query, out, overwrite=overwrite)

    job.print_result(result.model_dump(), _format_verification(result))
    if out:
        log_report_path(out)
    _exit_with_verdict([result])


def _print_shipment(job: Job, shipment: Shipment, record: artauth.RunRecord, out: str) -> None:
    from artauth.craquelure.loans.outputs import PDF_FILE
    from artauth.craquelure.loans.pages import describe_result
    from artauth.craquelure.loans.schemas import OUTCOME_TITLES

    for row in shipment.rows:
        check = f"check {row.check}" if row.check else None
        subject = ", ".join(filter(None, [row.work, row.area, check]))
        label = f"{row.image} ({subject})" if subject else row.image
        text = f"{label}: {OUTCOME_TITLES[row.outcome].lower()}: {describe_result(row)}"
        job.print_result(row.model_dump(), text)
    for area in shipment.missing_areas:
        log.warning(f"Not photographed: {area.work}, {area.area}")
    if shipment.absent_works:
        log.info(f"Enrolled works with no photograph here: {shipment.describe_absent_works()}")
    log_summary(record, out, _SHIPMENT_TEMPLATE)
    log.info(f"To print: {join_output_path(out, PDF_FILE)}")


def _exit_with_verdict(results: Sequence[artauth.Verification]) -> NoReturn:
    if any(result.verdict != "match" for result in results):
        raise Exit(_NO_MATCH_EXIT_STATUS)
    raise Exit(_DAMAGE_EXIT_STATUS if any(result.damage == "found" for result in results) else 0)


def _reject_conflicting_options(values: Mapping[str, object], conflict: str) -> None:
    """Raise an error that names only the options in `values` that are not None, if any."""
    if names := " and ".join(name for name, value in values.items() if value is not None):
        raise InputError(f"{names} cannot be combined with {conflict}; remove {names}")


def _format_verification(result: artauth.Verification) -> str:
    text = f"{format_identification(result)}. Damage: {_format_damage(result)}"
    if result.verdict == "match":
        text += f", in {result.compared:.0%} of the photograph"
    if first := result.since_first:
        text += f". Since the first reference, {first.reference}: {_format_damage(first)}"
    return text


def _format_damage(result: artauth.Verification) -> str:
    if result.findings:
        return (
            f"new cracks {len(result.new_cracks)}, missing cracks {len(result.missing_cracks)}, "
            f"changed patches {len(result.losses)}"
        )
    if result.damage == "found":
        return "none since the latest reference"
    return result.damage.replace("-", " ")
