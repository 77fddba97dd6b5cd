"""Step 1 of enrolment, on any node: store a photograph's original file and its fingerprint."""

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from artauth.craquelure.model import CrackModel, Features, compute_crack_fraction
from artauth.craquelure.photo import Photo, read_gray_image_with_scale, resolve_mm_per_px
from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.dates import normalize_capture_date
from artauth.craquelure.registry.entries import AmendedValues
from artauth.craquelure.registry.fingerprint import write_fingerprint
from artauth.craquelure.registry.records import (
    OVERVIEW_AREA,
    Reference,
    compute_reference_key,
    normalize_text,
    normalize_work_id,
)
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import Flag
from artauth.datasets.records import ImageRecord
from artauth.errors import ConflictError, UnreadableImageError, WithdrawnError

_MAX_BLANK_DEVIATION = 2.5
"""The gray levels of a blank image have at most this standard deviation."""


class Amendment(NamedTuple):
    """New values for fields of a `Reference`, and the user who supplied them."""

    changes: AmendedValues
    actor: str


class StagedReference(NamedTuple):
    """A reference whose files are stored. `features` is None if it was already enrolled."""

    reference: Reference
    model_checksum: str
    features: Features | None = None
    amendment: Amendment | None = None


@dataclass(frozen=True)
class ReferenceStager:
    """Stages one batch of images, for `commit_references`. It does not use the index."""

    store: RecordStore
    model: CrackModel
    actor: str
    timestamp: datetime = field(default_factory=partial(datetime.now, UTC))

    def __call__(self, image: ImageRecord) -> StagedReference:
        """Stage `image`. It joins an existing work only if its `work_id` names that work."""
        sha256 = compute_image_checksum(image)
        work_id = normalize_work_id(image.work_id or image.id)
        captured = None if image.captured is None else normalize_capture_date(image.captured)
        model_checksum = self.model.bundle.checksum
        flags = []
        work = self.store.find_work(work_id)
        if work and work.references and not image.work_id and not work.find_reference(sha256):
            detail = f"another image is enrolled as {work_id}"
            flags.append(Flag(kind="renamed", detail=detail))
            work_id = f"{work_id}~{sha256[:8]}"
            work = self.store.find_work(work_id)
        key = compute_reference_key(work_id, sha256)
        existing = work.find_reference(sha256) if work else None
        if work is None:
            self.store.require_no_purge(work_id)
        elif work.withdrawn:
            raise WithdrawnError(f"the work {work_id} is withdrawn; restore or purge it first")
        elif not existing and sha256 in work.moved_checksums:
            raise ConflictError(f"it was moved from {work_id} to another work; correct its work id")
        if existing:
            amendment = self._create_amendment(existing, image, captured)
            return StagedReference(existing, model_checksum, amendment=amendment)

        gray, mm_per_px = read_gray_image_with_scale(image)
        photo = Photo(gray, self.model)
        area = normalize_text(image.area or "") or None
        quality_issue = photo.quality_issue
        if quality_issue and _needs_retake(photo, area, quality_issue):
            flags.append(Flag(kind="poor", detail=quality_issue.format_message()))
        self.store.get_original_path(key).write(image.file.read())
        write_fingerprint(self.store.get_fingerprint_path(key, model_checksum), photo)
        reference = Reference(
            work=work_id,
            image=image.id,
            sha256=sha256,
            width=gray.shape[1],
            height=gray.shape[0],
            mm_per_px=mm_per_px,
            captured=captured,
            title=image.title,
            artist=image.label,
            enrolled_at=self.timestamp,
            enrolled_by=self.actor,
            flags=flags,
            area=area,
            metadata=dict(image.metadata),
            crack_density=compute_crack_fraction(photo.cracks),
            quality_issue=quality_issue and quality_issue.format_message(),
        )
        return StagedReference(reference, model_checksum, photo.features)

    def _create_amendment(
        self, reference: Reference, image: ImageRecord, captured: str | None
    ) -> Amendment | None:
        """Return the catalogue values of `image` that differ from `reference`, or None."""
        catalog_values: AmendedValues = {
            "captured": captured,
            "title": image.title,
            "artist": image.label,
            "mm_per_px": _resolve_amended_scale(image, reference),
            "area": normalize_text(image.area or "") or None,
            "metadata": reference.metadata | dict(image.metadata),
        }
        changes: AmendedValues = {
            name: value
            for name, value in catalog_values.items()
            if value is not None and value != getattr(reference, name)
        }
        return Amendment(changes, self.actor) if changes else None


def _needs_retake(photo: Photo, area: str | None, quality_issue: Reason) -> bool:
    """Return False for an overview, and for an ordinary picture that only `search` will use."""
    if photo.gray[::4, ::4].std() <= _MAX_BLANK_DEVIATION:
        return True
    return area.casefold() != OVERVIEW_AREA if area else quality_issue is Reason.BLURRED


def compute_image_checksum(image: ImageRecord) -> str:
    """Return the SHA-256 of `image`. Raise `UnreadableImageError` if it may not be read."""
    try:
        return image.file.compute_checksum()
    except PermissionError:
        if image.file.is_local:
            raise UnreadableImageError("permission denied") from None
        raise  # In a bucket, the credentials are wrong for every file.


def _resolve_amended_scale(image: ImageRecord, reference: Reference) -> float | None:
    """Return the catalogue's scale, or None if it has none or agrees with `reference`.

    A stored scale may come from the width alone.
    """
    scales = [
        resolve_mm_per_px(record, reference.width, reference.height)
        for record in (image, replace(image, height_cm=None))
    ]
    is_unchanged = any(math.isclose(scale, reference.mm_per_px or 0) for scale in scales if scale)
    return None if is_unchanged else scales[0]
