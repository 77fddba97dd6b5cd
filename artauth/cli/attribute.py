"""`artauth attribute`."""

import logging
from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Option

import artauth
from artauth.cli import options
from artauth.cli.canvas_option import Canvas
from artauth.cli.job import Job, add_batch_options, log_summary

if TYPE_CHECKING:
    from artauth.attribution.schemas import Attribution

log = logging.getLogger(__name__)

_MAX_PRINTED_CANDIDATES = 3
_MAX_PRINTED_DISPUTES = 20
_MAX_NAMES_PER_NOTE = 5


@add_batch_options
def attribute_images(
    job: Job,
    model: options.ArtistModelArgument,
    images: options.ImagesArgument,
    out: Annotated[
        str | None,
        Option(metavar="DIR", description="Also write tables and a report here, resumably."),
    ] = None,
    nearest: Annotated[
        int, Option(metavar="N", description="List this many of the nearest training images.")
    ] = 0,
    evidence: Annotated[
        bool,
        Option("--evidence", description="Write each first candidate's saliency map to --out."),
    ] = False,
    evidence_for: Annotated[
        list[str] | None,
        Option(metavar="ARTIST", description="Also write this artist's saliency map. Repeatable."),
    ] = None,
    canvas: Canvas = "auto",
) -> None:
    """Predict each image's artist, or report it as unknown."""
    from artauth.attribution.schemas import format_probability

    job.reject_overwrite_without_output(out)
    collection = job.open_collection(images)
    rows, disputes, record = artauth.attribute_images(
        model,
        collection,
        out,
        nearest=nearest,
        show_evidence=evidence,
        evidence_for=evidence_for or (),
        canvas=canvas,
        options=job.options,
    )
    disputes_by_image = {dispute.image: dispute for dispute in disputes}
    for row in rows:
        fields = row.model_dump()
        if dispute := disputes_by_image.get(row.image):
            fields["disputed"] = dispute._asdict()
        job.print_result(fields, _format_attribution(row))
    for note, count in Counter(note for row in rows for note in row.notes).items():
        if count == len(rows):
            log.warning(note)
        else:
            names = [row.image for row in rows if note in row.notes][:_MAX_NAMES_PER_NOTE]
            remainder = f" and {count - len(names):,} more" if count > len(names) else ""
            log.warning(f"{', '.join(names)}{remainder}: {note}")
    for dispute in disputes[:_MAX_PRINTED_DISPUTES]:
        log.warning(
            f"Disputed: {dispute.image} is labelled {dispute.label}, "
            f"but the model predicts {dispute.said} ({format_probability(dispute.probability)})"
        )
    if len(disputes) > _MAX_PRINTED_DISPUTES:
        log.warning(f"{len(disputes):,} labels are disputed in total; --out or --json lists them.")
    if out and record:
        log_summary(record, out, "Attributed {named:,} of {images:,} images.")


def _format_attribution(row: Attribution) -> str:
    from artauth.attribution.schemas import format_probability

    candidates = [
        f"{candidate.artist} {format_probability(candidate.probability)}"
        for candidate in row.candidates[:_MAX_PRINTED_CANDIDATES]
    ]
    if row.unknown_probability is not None:
        candidates.append(
            f"none of the known artists {format_probability(row.unknown_probability)}"
        )
    text = f"{row.image}: {row.artist or 'unknown'} ({', '.join(candidates)})"
    if crop := row.canvas_location.describe():
        text += f"; {crop}"
    if row.nearest:
        text += f"; nearest: {', '.join(neighbor.image for neighbor in row.nearest)}"
    if row.learnt:
        text += f"; but {row.learnt}"
    return f"{text}. {row.reason}" if row.reason else text
