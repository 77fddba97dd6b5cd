"""Render the masks and the before-and-after images of a damage report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from artauth.craquelure.damage.color_image import ColorImage
from artauth.craquelure.damage.labels import UNASSESSED_LABELS, Label, LabelMap, select_labels
from artauth.craquelure.damage.measurement import OutlinedFinding
from artauth.craquelure.damage.warping import compute_scaled_size, warp_reference
from artauth.craquelure.filters import GrayArray, dilate_mask
from artauth.craquelure.matching.warp import Warp
from artauth.craquelure.schemas import Extent, FindingKind
from artauth.imaging.reader import Box, RgbArray

Color = tuple[int, int, int]

FINDING_COLORS: dict[FindingKind, Color] = {
    "new-crack": (255, 70, 70),
    "missing-crack": (70, 170, 255),
    "loss": (255, 200, 0),
    "stain": (255, 110, 230),
    "discolouration": (60, 225, 150),
}

_MIN_OVERVIEW_SIDE = 600
_MAX_OVERVIEW_SIDE = 1600
_CLOSE_UP_SIDE = 360
_MIN_CLOSE_UP_MARGIN = 40
_MAX_NUMBER_COUNT = 200
_BLACK, _WHITE, _BACKGROUND = (0, 0, 0), (255, 255, 255), (226, 222, 216)
_FONT = cv2.FontFace("sans")


class AlignedReference(NamedTuple):
    """A reference, and the map to it from the photograph."""

    image: ColorImage
    warp: Warp


@dataclass(frozen=True, eq=False)
class DamageRenderer:
    """Renders any part of a photograph. `label_map` is None if damage was not assessed.

    Its images are "before", a mosaic of `references`; "after", the photograph; and "marked", which
    adds numbered outlines, hatching over the areas not assessed, and a scale bar.
    """

    query: ColorImage
    references: Sequence[AlignedReference]
    label_map: LabelMap | None
    findings: Sequence[OutlinedFinding]
    mm_per_px: float | None

    def render_mask(self, labels: Iterable[Label]) -> GrayArray:
        """Return an image of the photograph's size that is 255 on `labels` and 0 elsewhere."""
        if self.label_map is None:
            return np.zeros(self.query.surface.shape, np.uint8)
        return select_labels(self.label_map, labels) * np.uint8(255)

    def render_overview(self) -> dict[str, RgbArray]:
        """Render the whole photograph."""
        height, width = self.query.surface.shape
        side = min(max(width, height, _MIN_OVERVIEW_SIDE), _MAX_OVERVIEW_SIDE)
        return self._render_box(Box(0, 0, width, height), side)

    def render_close_up(self, extent: Extent) -> dict[str, RgbArray]:
        """Render a square around `extent`."""
        height, width = self.query.surface.shape
        length = max(extent.width, extent.height)
        side = length + 2 * max(_MIN_CLOSE_UP_MARGIN, length // 6)
        size = np.minimum(side, (width, height))
        center = np.array([extent.x + extent.width // 2, extent.y + extent.height // 2])
        origin = (center - size // 2).clip(0, (width, height) - size)
        return self._render_box(Box(*origin.tolist(), *size.tolist()), _CLOSE_UP_SIDE)

    def _render_box(self, box: Box, side: int) -> dict[str, RgbArray]:
        scale = side / max(box.width, box.height)
        size = compute_scaled_size(box, scale)
        after = self.query.read_region(box, size)
        before = np.full_like(after, _BACKGROUND)
        for reference in reversed(self.references):
            warped, overlap_mask = warp_reference(*reference, box, scale)
            before[overlap_mask] = warped[overlap_mask]
        marked, font_size = after.copy(), max(15, side // 45)
        if self.label_map is not None:
            labels = cv2.resize(self.label_map[box.slices], size, None, 0, 0, cv2.INTER_NEAREST)
            _draw_hatching(marked, np.asarray(labels, np.uint8), font_size)
        self._draw_findings(marked, box, scale, font_size)
        if self.mm_per_px:
            _draw_scale_bar(marked, self.mm_per_px / scale, font_size)
        return {"before": before, "after": after, "marked": marked}

    def _draw_findings(self, image: RgbArray, box: Box, scale: float, font_size: int) -> None:
        """Outline each finding from outside, so that the outline does not cover it."""
        gap, masks, tags = font_size // 3, {}, []
        for finding, contour in self.findings:
            points = ((contour - box[:2] + 0.5) * scale).astype(np.int32)
            visible = points[((points >= 0) & (points < image.shape[1::-1])).all(axis=1)]
            if len(visible):
                if finding.kind not in masks:
                    masks[finding.kind] = np.zeros(image.shape[:2], np.uint8)
                cv2.fillPoly(masks[finding.kind], [points], 1)
                x, y = visible[visible[:, 1].argmin()].tolist()
                tags.append((str(finding.number), (x, y - gap), FINDING_COLORS[finding.kind]))
        for kind, mask in masks.items():
            dilated = dilate_mask(mask > 0, gap).view(np.uint8)
            contours, _ = cv2.findContours(dilated, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            thickness = max(2, font_size // 10)
            for color, width in (_BLACK, thickness + 2), (FINDING_COLORS[kind], thickness):
                cv2.drawContours(image, contours, -1, color, width, cv2.LINE_AA)
        for tag in tags[:_MAX_NUMBER_COUNT]:
            _draw_tag(image, *tag, font_size)


def _draw_hatching(image: RgbArray, labels: LabelMap, spacing: int) -> None:
    """Draw diagonal lines, light beside dark, over the areas that were not assessed."""
    mask = select_labels(labels, UNASSESSED_LABELS.values())
    phase = np.add.outer(*map(np.arange, labels.shape)) % spacing * 8 // spacing
    for line_phase, color in enumerate((_WHITE, _BLACK)):
        line_mask = mask & (phase == line_phase)
        image[line_mask] = (image[line_mask] + np.array(color)) // 2


def _draw_scale_bar(image: RgbArray, mm_per_px: float, font_size: int) -> None:
    """Draw the longest bar of 1, 2 or 5 times a power of ten that fits a quarter of the width."""
    height, width = image.shape[:2]
    max_length = width * mm_per_px / 4
    power = 10 ** np.floor(np.log10(max_length))
    length_mm = max(step * power for step in (1, 2, 5) if step * power <= max_length * 1.001)
    left, top = font_size, height - font_size
    right = left + round(length_mm / mm_per_px)
    cv2.rectangle(image, (left - 1, top - 1), (right + 1, top + font_size // 3 + 1), _BLACK, -1)
    cv2.rectangle(image, (left, top), (right, top + font_size // 3), _WHITE, -1)
    _draw_tag(image, f"{length_mm:g} mm", ((left + right) // 2, top - 3), _WHITE, font_size)


def _draw_tag(
    image: RgbArray, text: str, anchor: tuple[int, int], color: Color, font_size: int
) -> None:
    """Draw `text` on a rectangle of `color` that is centered above `anchor`, within `image`."""
    width = cv2.getTextSize((0, 0), text, (0, 0), _FONT, font_size, 600)[2] + font_size // 2
    height = font_size * 5 // 4
    x = max(0, min(anchor[0] - width // 2, image.shape[1] - width))
    y = max(0, anchor[1] - height)
    cv2.rectangle(image, (x, y, width, height), color, -1)
    cv2.putText(image, text, (x + font_size // 4, y + font_size), _BLACK, _FONT, font_size, 600)
