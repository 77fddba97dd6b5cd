"""Combine the comparisons with a work's references into one list of damage, with sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import cv2
import numpy as np

from artauth.craquelure.damage.color_image import ColorImage
from artauth.craquelure.damage.detection import label_photograph
from artauth.craquelure.damage.labels import FINDING_LABELS, Label, LabelMap, select_labels
from artauth.craquelure.damage.measurement import (
    extract_findings,
    join_crack_segments,
    list_unassessed_areas,
)
from artauth.craquelure.damage.rendering import AlignedReference, DamageRenderer
from artauth.craquelure.filters import GrayArray, dilate_mask, erode_mask
from artauth.craquelure.matching.alignment import MIN_OVERLAP_SIDE, Alignment
from artauth.craquelure.matching.verdict import Comparison
from artauth.craquelure.photo import Photo
from artauth.craquelure.schemas import Crack, Extent, Loss, Verification
from artauth.imaging.decoding import ImageSource
from artauth.imaging.reader import RgbArray

_SEAM_WIDTH = 5
_MIN_EXAMINED_FRACTION = 0.1
"""`damage` is "none" only if this fraction of the overlap was examined."""


class MatchedReference(NamedTuple):
    """A reference's image id, its comparison with the photograph, its scale and its pixels."""

    image_id: str
    comparison: Comparison
    mm_per_px: float | None
    image: ColorImage


@dataclass(frozen=True, eq=False)
class DamageAssessment:
    """The result for one photograph, and the means to render it.

    Attributes:
        verification: The verdict and the damage.
        model_checksum: The checksum of the crack model that was used.
        reference_checksum: The SHA-256 of the file of `verification.reference`, if it is known.
    """

    verification: Verification
    model_checksum: str
    reference_checksum: str | None
    renderer: DamageRenderer = field(repr=False)

    @classmethod
    def from_references(
        cls,
        verification: Verification,
        references: Sequence[MatchedReference],
        photo: Photo,
        source: ImageSource,
        mm_per_px: float | None,
        *,
        reference_checksum: str | None = None,
    ) -> Self:
        """Add the damage to a copy of `verification`, if the first of `references` is assessable.

        Each area is compared with the first of `references` that covers it. `photo` was decoded
        from `source`. `mm_per_px` is its scale, which takes precedence over a reference's.
        """
        aligned = [
            (item, item.comparison.alignment) for item in references if item.comparison.alignment
        ]
        scales = (
            item.mm_per_px * alignment.zoom * alignment.scale
            for item, alignment in aligned
            if item.mm_per_px
        )
        result = verification.model_copy()
        result.mm_per_px = mm_per_px or next((float(f"{scale:.4g}") for scale in scales), None)
        query = ColorImage(photo, source)
        label_map, findings = None, []
        # The caller may have overruled a match, because another work has the same surface.
        is_overruled = bool(references) and references[0].comparison.verdict != result.verdict
        if aligned and references[0].comparison.is_assessable and not is_overruled:
            label_map, aligned = _label_against_references(query, aligned, photo.model.threads)
            scale = min(alignment.scale for _, alignment in aligned)
            join_crack_segments(label_map, scale)
            findings = extract_findings(label_map, scale, result.mm_per_px)
            result.other_references = [item.image_id for item, _ in aligned[1:]]
            _set_damage_fields(result, label_map, [item.finding for item in findings])
        elif aligned:
            aligned = aligned[:1]
            result.compared = min(1, round(aligned[0][1].compared_pixel_count / photo.gray.size, 3))
        mosaic = [
            AlignedReference(item.image, alignment.overview.warp) for item, alignment in aligned
        ]
        renderer = DamageRenderer(query, mosaic, label_map, findings, result.mm_per_px)
        return cls(result, photo.model.bundle.checksum, reference_checksum, renderer)

    def render_new_crack_mask(self) -> GrayArray:
        """Return an image of the photograph's size that is 255 on new cracks and 0 elsewhere."""
        return self.renderer.render_mask([Label.NEW_CRACK])

    def render_change_mask(self) -> GrayArray:
        """Return an image of the photograph's size that is 255 on every finding and 0 elsewhere."""
        return self.renderer.render_mask(FINDING_LABELS.values())

    def render_previews(self) -> dict[str, RgbArray]:
        """Return the RGB images "before", "after" and "marked", or none if nothing was aligned."""
        return self.renderer.render_overview() if self.renderer.references else {}

    def render_close_ups(self, finding: Extent) -> dict[str, RgbArray]:
        """Return the images of `render_previews`, cropped around `finding`."""
        return self.renderer.render_close_up(finding)


def _label_against_references(
    query: ColorImage, references: list[tuple[MatchedReference, Alignment]], thread_count: int
) -> tuple[LabelMap, list[tuple[MatchedReference, Alignment]]]:
    """Return the labels of `query`, and those of `references` that covered a new area of it."""
    (first, first_alignment), *others = references
    label_map = label_photograph(query, first.image, first_alignment, thread_count)
    used_references = references[:1]
    for reference, alignment in others:
        uncovered_mask = label_map[alignment.box.slices] == Label.NO_REFERENCE
        overview = alignment.overview
        grid = cv2.resize(uncovered_mask.view(np.uint8), overview.overlap_mask.shape[::-1])
        new_mask = erode_mask((grid > 0) & overview.overlap_mask, _SEAM_WIDTH)
        if new_mask.sum() * (alignment.scale / overview.scale) ** 2 > MIN_OVERLAP_SIDE**2:
            labels = label_photograph(query, reference.image, alignment, thread_count)
            box = alignment.box.slices
            # Cracks are not detected at an overlap's edge, so the next reference covers that too.
            np.maximum(
                label_map[box],
                labels[box],
                out=label_map[box],
                where=dilate_mask(uncovered_mask, round(_SEAM_WIDTH / alignment.scale)),
            )
            used_references.append((reference, alignment))
    return label_map, used_references


def _set_damage_fields(
    result: Verification, label_map: LabelMap, findings: list[Crack | Loss]
) -> None:
    """Set the fields of `result` that describe the damage."""
    for number, finding in enumerate(findings, 1):
        finding.number = number
    cracks = [finding for finding in findings if isinstance(finding, Crack)]
    result.new_cracks = [crack for crack in cracks if crack.kind == "new-crack"]
    result.missing_cracks = [crack for crack in cracks if crack.kind == "missing-crack"]
    result.losses = [finding for finding in findings if isinstance(finding, Loss)]
    result.not_assessed = list_unassessed_areas(label_map)
    examined_mask = select_labels(label_map, [Label.UNCHANGED, *FINDING_LABELS.values()])
    examined_count = int(np.count_nonzero(examined_mask))
    result.compared = round(examined_count / label_map.size, 3)
    is_examined = examined_count > _MIN_EXAMINED_FRACTION * np.count_nonzero(label_map)
    result.damage = "found" if findings else "none" if is_examined else "not-assessed"
