"""Store a verification in its work's history, with its photograph and before-and-after images."""

import errno
import hashlib
import io
import logging
import uuid
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from artauth.craquelure.damage.assessment import DamageAssessment
from artauth.craquelure.filters import resize_image
from artauth.craquelure.model import compute_crack_fraction
from artauth.craquelure.registry.dates import normalize_capture_date
from artauth.craquelure.registry.entries import CheckStored
from artauth.craquelure.registry.records import Check, get_current_user
from artauth.craquelure.registry.selection import get_zoom
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.registry.verification import WorkAssessment
from artauth.datasets.records import ImageRecord
from artauth.errors import InputError
from artauth.imaging.decoding import open_image
from artauth.imaging.encoding import encode_jpeg
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import StoragePath

log = logging.getLogger(__name__)

_MAX_CLOSE_UP_COUNT = 24
_PREVIEW_SIDE = 1000
_DENSITY_SAMPLE_SIDE = 1024


class CheckDraft(NamedTuple):
    """A `check` that is not stored yet, its JPEG `pictures` by name, and its `photograph`."""

    check: Check
    pictures: dict[str, bytes]
    photograph: StoragePath


def draft_check(
    assessment: DamageAssessment, image: ImageRecord, key: str | None = None
) -> CheckDraft:
    """Render the images of a result of `CrackVerifier.predict` for `image`. It writes nothing.

    Drafts with the same `key` are stored only once.
    """
    try:
        captured = image.captured and normalize_capture_date(image.captured)
    except InputError:
        captured = image.captured  # It orders nothing, so it is kept as it was written.
    check = Check(
        key=key or uuid.uuid4().hex,
        at=datetime.now(UTC),
        by="",
        captured=captured,
        image_sha256=image.file.compute_checksum(),
        reference_sha256=assessment.reference_checksum,
        model_sha256=assessment.model_checksum,
        verification=assessment.verification,
        crack_density=_measure_crack_density(assessment),
    )
    pictures = {name: encode_jpeg(pixels) for name, pixels in _render_pictures(assessment)}
    if not pictures:
        pictures["after"] = encode_jpeg(open_image(image.file, read_preview))
    return CheckDraft(check, pictures, image.file)


def record_check(store: RecordStore, draft: CheckDraft, actor: str | None = None) -> Check:
    """Store `draft` in the history of its work, and return the stored check."""
    with store.edit_work(draft.check.verification.work or "") as editor:
        for check in editor.work.checks:
            if check.key == draft.check.key:
                return check
        entry = write_check_files(editor.store, draft, actor or get_current_user())
        return editor.append(entry).checks[-1]


def record_check_if_writable(
    store: RecordStore, assessment: DamageAssessment, image: ImageRecord
) -> Check | None:
    """Store a check and return it, or warn if this user may only read the registry."""
    try:
        check = record_check(store, draft_check(assessment, image))
    except OSError as error:
        is_denied = error.errno in {errno.EACCES, errno.EPERM, errno.EROFS} or any(
            code in str(error) for code in ("ACCESS_DENIED", "PERMISSION_DENIED")
        )
        if not is_denied:
            raise
        log.warning(f"Warning: the check was not stored, since writing is not permitted ({error})")
        return None
    log.info(f"Stored as check {check.number} of {check.verification.work}")
    return check


def write_check_files(store: RecordStore, draft: CheckDraft, actor: str) -> CheckStored:
    """Write the files of `draft` into its locked work, and return the entry that names them."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, jpeg in draft.pictures.items():
            archive.writestr(f"{name}.jpg", jpeg)
    checksum = hashlib.sha256(buffer.getvalue()).hexdigest()
    check = draft.check.model_copy(update={"by": actor, "pictures_sha256": checksum})
    work_id = check.verification.work or ""
    photograph_path = store.get_check_photograph_path(work_id, check)
    if not photograph_path.exists():
        content = draft.photograph.read()
        if hashlib.sha256(content).hexdigest() != check.image_sha256:
            raise InputError(f"{check.verification.image} changed during the check; check it again")
        photograph_path.write(content)
    store.get_check_pictures_path(work_id, check).write(buffer.getvalue())
    return CheckStored(check=check, by=actor)


def read_preview(reader: ImageReader) -> RgbArray:
    """Return the whole image, reduced to the size of a report's figure."""
    return reader.read_within(_PREVIEW_SIDE)


def _render_pictures(assessment: DamageAssessment) -> Iterator[tuple[str, RgbArray]]:
    yield from assessment.render_previews().items()
    for finding in assessment.verification.findings[:_MAX_CLOSE_UP_COUNT]:
        for name, pixels in assessment.render_close_ups(finding).items():
            yield f"{finding.number}-{name}", pixels
    since_first = assessment.since_first if isinstance(assessment, WorkAssessment) else None
    if since_first and since_first.verification.findings:
        for name, pixels in since_first.render_previews().items():
            yield f"first-{name}", pixels


def _measure_crack_density(assessment: DamageAssessment) -> float | None:
    """Return the crack fraction at the center of the overlap with the first reference.

    It is measured at that reference's scale, so that the values of one area are comparable.
    """
    if (
        not isinstance(assessment, WorkAssessment)
        or assessment.verification.damage == "not-assessed"
    ):
        return None
    photo, comparison = assessment.photo, assessment.first_comparison
    if not (photo and comparison and comparison.alignment):
        return None
    zoom = get_zoom(comparison)
    gray = photo.gray[comparison.alignment.box.slices]
    side = max(1, round(_DENSITY_SAMPLE_SIDE / zoom))
    top, left = (max(0, (length - side) // 2) for length in gray.shape)
    sample = resize_image(gray[top : top + side, left : left + side], zoom)
    return compute_crack_fraction(photo.model.predict_cracks(sample).cracks)
