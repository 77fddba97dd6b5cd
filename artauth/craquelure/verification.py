"""`artauth verify`: check that a photograph shows a reference's surface, and report damage."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TypedDict

from artauth.craquelure.damage.assessment import DamageAssessment, MatchedReference
from artauth.craquelure.damage.color_image import ColorImage
from artauth.craquelure.damage.rendering import FINDING_COLORS
from artauth.craquelure.loans.outputs import PDF_FILE
from artauth.craquelure.loans.reports import render_condition_report
from artauth.craquelure.matching.verdict import compare_to_reference
from artauth.craquelure.photo import Photo, read_gray_image_with_scale
from artauth.craquelure.predictor import CrackPredictor, CrackVerifier
from artauth.craquelure.registry.checks import record_check_if_writable
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import (
    CAUSE_DESCRIPTIONS,
    FINDING_TITLES,
    DamageStatus,
    Finding,
    Verdict,
    Verification,
)
from artauth.datasets.listing import open_collection
from artauth.datasets.records import Collection, ImageRecord
from artauth.distributed.options import RunOptions
from artauth.distributed.run import open_run
from artauth.errors import InputError, UnreadableImageError
from artauth.imaging.encoding import encode_png
from artauth.imaging.reader import RgbArray
from artauth.io.storage import PathOrUri
from artauth.reports.html import encode_jpeg_uri, write_report

_CHANGE_MASK_FILE = "changes.png"
_CRACK_MASK_FILE = "new-cracks.png"
_RESULT_FILE = "verification.json"
_MAX_CLOSE_UPS_PER_KIND = 8


class VerificationSettings(TypedDict):
    """The `settings` of `run.json`: the SHA-256 of each input."""

    reference: str | None
    query: str
    model: str


class VerificationSummary(TypedDict):
    """The `summary` of `run.json`."""

    verdict: Verdict
    damage: DamageStatus


def verify_images(
    reference: PathOrUri | Collection,
    query: PathOrUri | Collection,
    out: PathOrUri | None = None,
    *,
    px_per_cm: float | None = None,
    model: PathOrUri | None = None,
    overwrite: bool = False,
) -> Verification:
    """Compare the photograph `query` with the image `reference`, whose scale is `px_per_cm`.

    If `out` is given, write `report.html`, `verification.json` and the masks of damage to it.
    """
    reference, query = open_collection(reference), open_collection(query)
    assessment = assess_images(reference, query, px_per_cm=px_per_cm, model=model)
    if out is not None:
        checksum = reference.images[0].file.compute_checksum()
        assessment = replace(assessment, reference_checksum=checksum)
        write_result(out, assessment, query.images[0], overwrite=overwrite)
    return assessment.verification


def assess_images(
    reference: PathOrUri | Collection,
    query: PathOrUri | Collection,
    *,
    px_per_cm: float | None = None,
    model: PathOrUri | None = None,
) -> DamageAssessment:
    """Return the result of `verify_images`, with the methods that render its masks and previews."""
    if px_per_cm is not None and not 0 < px_per_cm < float("inf"):
        raise InputError(f"--px-per-cm {px_per_cm:g} is invalid; it must be positive")
    crack_model = CrackPredictor(model).model
    with _open_single_image(reference) as reference_image:
        reference_gray, reference_mm_per_px = read_gray_image_with_scale(reference_image)
    with _open_single_image(query) as query_image:
        query_gray, query_mm_per_px = read_gray_image_with_scale(query_image)
    if px_per_cm:
        reference_mm_per_px = 10 / px_per_cm

    photo = Photo(query_gray, crack_model)
    reference_photo = Photo(reference_gray, crack_model)
    comparison = compare_to_reference(photo, reference_photo)
    verification = Verification(
        image=query_image.id,
        reference=reference_image.id,
        verdict=comparison.verdict,
        score=comparison.score,
        reason=comparison.reason,
    )
    reference_color = ColorImage(reference_photo, reference_image.file)
    references = [
        MatchedReference(reference_image.id, comparison, reference_mm_per_px, reference_color)
    ]
    return DamageAssessment.from_references(
        verification, references, photo, query_image.file, query_mm_per_px
    )


def verify_work(
    registry: PathOrUri,
    work: str,
    query: PathOrUri | Collection,
    out: PathOrUri | None = None,
    *,
    overwrite: bool = False,
) -> Verification:
    """Compare the photograph `query` with the references of `work`, without opening the index.

    The check is stored in the work's history. If `out` is given, write the same files as
    `verify_images`, and the check's page of the condition report as `report.pdf`.
    """
    verifier = CrackVerifier(registry)
    with _open_single_image(query) as query_image:
        (assessment,) = verifier.predict([query_image], work_id=work)
        if out is None:
            record_check_if_writable(verifier.store, assessment, query_image)
        else:
            write_result(out, assessment, query_image, overwrite=overwrite, store=verifier.store)
    return assessment.verification


def encode_previews(previews: Mapping[str, RgbArray]) -> dict[str, str]:
    """Return each image as a JPEG data URI, for a report or an HTTP response."""
    return {name: encode_jpeg_uri(pixels) for name, pixels in previews.items()}


@contextmanager
def _open_single_image(source: PathOrUri | Collection) -> Iterator[ImageRecord]:
    """Yield the only image of `source`, and add its id to the message of any decoding error."""
    collection = open_collection(source)
    image, *other_images = collection.images
    if other_images:
        raise InputError(
            f"{collection.name} contains {len(collection.images):,} images; pass exactly one"
        )
    try:
        yield image
    except UnreadableImageError as error:
        raise InputError(f"{image.id}: {error}; pass another file") from None


def write_result(
    out: PathOrUri,
    assessment: DamageAssessment,
    query_image: ImageRecord,
    *,
    overwrite: bool,
    store: RecordStore | None = None,
) -> None:
    """Write the masks, `verification.json` and `report.html` of `assessment` to `out`.

    With `store`, also store the check once `out` is accepted, and write its `report.pdf`.
    """
    verification = assessment.verification
    checksums = VerificationSettings(
        reference=assessment.reference_checksum,
        query=query_image.file.compute_checksum(),
        model=assessment.model_checksum,
    )
    with open_run(
        out,
        command="verify",
        collection=Collection(query_image.id, (query_image,)),
        settings=checksums,
        outputs=[_CHANGE_MASK_FILE, _CRACK_MASK_FILE, _RESULT_FILE, *[PDF_FILE] * bool(store)],
        options=RunOptions(overwrite=overwrite),
        in_process=True,
    ) as run:
        directory = run.output_directory
        if store and (check := record_check_if_writable(store, assessment, query_image)):
            pdf = render_condition_report(store, verification.work or "", check=check.number)
            (directory / PDF_FILE).write(pdf)
        (directory / _CHANGE_MASK_FILE).write(encode_png(assessment.render_change_mask()))
        (directory / _CRACK_MASK_FILE).write(encode_png(assessment.render_new_crack_mask()))
        (directory / _RESULT_FILE).write(verification.model_dump_json(indent=2))
        close_ups = [
            (finding, encode_previews(assessment.render_close_ups(finding)))
            for finding in _select_close_up_findings(verification)
        ]
        write_report(
            directory,
            "verify.html",
            name=verification.work or verification.image,
            skipped=(),
            verification=verification,
            titles=FINDING_TITLES,
            causes=CAUSE_DESCRIPTIONS,
            colors=FINDING_COLORS,
            checksums=checksums,
            previews=encode_previews(assessment.render_previews()),
            close_ups=close_ups,
        )
        summary = VerificationSummary(verdict=verification.verdict, damage=verification.damage)
        run.finish(computed=1, reused=0, summary=summary)


def _select_close_up_findings(verification: Verification) -> list[Finding]:
    """Return the largest findings of each kind, in the order of their numbers."""
    counts: Counter[str] = Counter()
    selected = []
    for finding in verification.findings:
        counts[finding.kind] += 1
        if counts[finding.kind] <= _MAX_CLOSE_UPS_PER_KIND:
            selected.append(finding)
    return selected
