"""Convert a label map to findings with sizes, and to a list of the areas not assessed."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from artauth.craquelure.damage.labels import (
    FINDING_LABELS,
    UNASSESSED_LABELS,
    Label,
    LabelMap,
    select_labels,
)
from artauth.craquelure.filters import dilate_mask, erode_mask, find_components
from artauth.craquelure.schemas import Crack, Finding, FindingKind, Loss, UnassessedArea
from artauth.imaging.reader import Box

Contour = NDArray[np.int32]
"""The (x, y) of each pixel along an outline, of shape (n, 2)."""

_MIN_CRACK_DIAGONAL = 20
_MIN_PATCH_DIAGONAL = 7
_MAX_CRACK_WIDTH = 15
_TIP_ERROR = 7
_TIP_LENGTH = 18
_MIN_GAP_LIMIT = 24
_MAX_GAP_LIMIT = 96
_MIN_GAP_COSINE = 0.9
_OUTLINE_TOLERANCE = 2.5

_MAX_GRID_PIXELS = 2_000_000
_AREA_MERGE_RADIUS = 6
_MAX_BORDER_RADIUS = 4
_MIN_UNASSESSED_CELLS = 30


class OutlinedFinding(NamedTuple):
    """A finding, and its outer `contour` in the photograph's pixels."""

    finding: Finding
    contour: Contour


def join_crack_segments(label_map: LabelMap, scale: float) -> None:
    """Connect the segments of one crack in `label_map`, which was compared at `scale`.

    A crack is invisible where it crosses dark paint or follows an older crack. Two segments are
    joined if their tips are close and point at each other.
    """
    for label in Label.NEW_CRACK, Label.MISSING_CRACK:
        contours = [outer for outer, *_ in _find_outlines(label_map, label)]
        if len(contours) < 2:
            continue
        tips, directions = np.concatenate([_find_tips(item, scale) for item in contours], axis=1)
        lengths = np.repeat(np.linalg.norm(tips[::2] - tips[1::2], axis=1) * scale, 2)
        pairs = KDTree(tips).query_pairs(_MAX_GAP_LIMIT / scale)
        joined_tips: set[int] = set()
        for first, second in sorted(pairs, key=lambda pair: np.ptp(tips[[*pair]], axis=0).sum()):
            if first // 2 == second // 2 or joined_tips & {first, second}:
                continue
            gap = (tips[second] - tips[first]) * scale
            distance = np.linalg.norm(gap)
            is_close = distance < max(_MIN_GAP_LIMIT, (lengths[first] + lengths[second]) / 2)
            projection = min(gap @ directions[first], -gap @ directions[second])
            # A tip's position is uncertain, so the direction of a short gap is only noise.
            is_aligned = projection + _TIP_ERROR > _MIN_GAP_COSINE * distance
            if distance < 2 * _TIP_ERROR or (is_close and is_aligned):
                start, end = tips[[first, second]].astype(int).tolist()
                cv2.line(label_map, start, end, int(label), round(2 / scale))
                joined_tips |= {first, second}


def extract_findings(
    label_map: LabelMap, scale: float, mm_per_px: float | None
) -> list[OutlinedFinding]:
    """Return the new cracks, the missing cracks and the patches, each largest first.

    Remnants that are too small to report are erased from `label_map`.
    """
    findings = []
    for kind, label in FINDING_LABELS.items():
        for contours in _find_outlines(label_map, label):
            box = Box(*cv2.boundingRect(contours[0]))
            is_crack = label in {Label.NEW_CRACK, Label.MISSING_CRACK}
            if np.hypot(*box[2:]) * scale < (
                _MIN_CRACK_DIAGONAL if is_crack else _MIN_PATCH_DIAGONAL
            ):
                cv2.drawContours(label_map, contours, -1, int(Label.UNCHANGED), -1)
            else:
                finding = _measure_finding(kind, contours, box, scale, mm_per_px)
                findings.append(OutlinedFinding(finding, contours[0]))

    def get_sort_key(item: OutlinedFinding) -> tuple[int, float]:
        if isinstance(item.finding, Loss):
            return 2, -item.finding.area_px
        return int(item.finding.kind == "missing-crack"), -item.finding.length_px

    return sorted(findings, key=get_sort_key)


def list_unassessed_areas(label_map: LabelMap) -> list[UnassessedArea]:
    """Return the areas that could hide damage, largest first. Nearby specks form one area."""
    step = int(np.sqrt(label_map.size / _MAX_GRID_PIXELS)) + 1
    grid = np.ascontiguousarray(label_map[::step, ::step])
    height, width = label_map.shape
    areas = []
    for cause, label in UNASSESSED_LABELS.items():
        mask = select_labels(grid, [label])
        if label is Label.NO_REFERENCE:  # Two views never coincide to the last row of pixels.
            padded = erode_mask(np.pad(mask, 1), _MAX_BORDER_RADIUS)
            mask &= dilate_mask(padded, 2 * _MAX_BORDER_RADIUS)[1:-1, 1:-1]
        for box, component in find_components(dilate_mask(mask, _AREA_MERGE_RADIUS), 1):
            area_mask = component & mask[box]
            if (cell_count := int(area_mask.sum())) >= _MIN_UNASSESSED_CELLS:
                bounds = np.add(
                    cv2.boundingRect(area_mask.view(np.uint8)), (box[1].start, box[0].start, 0, 0)
                )
                x, y, area_width, area_height = (step * bounds).tolist()
                clipped = Box(x, y, min(area_width, width - x), min(area_height, height - y))
                areas.append(
                    UnassessedArea(**clipped._asdict(), cause=cause, area_px=cell_count * step**2)
                )
    return sorted(areas, key=lambda area: -area.area_px)


def _find_outlines(label_map: LabelMap, label: Label) -> Iterator[list[Contour]]:
    """Yield the outer contour and then the holes of each connected component of `label`.

    Unlike a labeling of components, it needs no array of 4 bytes per pixel.
    """
    mask = select_labels(label_map, [label]).view(np.uint8)
    if label in {Label.STAIN, Label.DISCOLORATION} and mask.any():  # A crack does not divide it.
        closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((_MAX_CRACK_WIDTH,) * 2))
        mask |= (closed > 0) & select_labels(label_map, [Label.NEW_CRACK, Label.MISSING_CRACK])
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    if contours:
        parents = hierarchy[0, :, 3]
        for index in np.flatnonzero(parents < 0):
            members = [int(index), *np.flatnonzero(parents == index).tolist()]
            yield [np.asarray(contours[member], np.int32).reshape(-1, 2) for member in members]


def _find_tips(contour: Contour, scale: float) -> NDArray[np.float64]:
    """Return the two ends of a crack and the outward direction of each, of shape (2, 2, 2)."""
    first = contour[np.linalg.norm(contour - contour.mean(axis=0), axis=1).argmax()]
    tips = np.array([first, contour[np.linalg.norm(contour - first, axis=1).argmax()]])
    directions = np.array(
        [
            tip - contour[np.linalg.norm(contour - tip, axis=1) < _TIP_LENGTH / scale].mean(axis=0)
            for tip in tips
        ]
    )
    return np.array([tips, directions / (np.linalg.norm(directions, axis=1)[:, None] + 1e-9)])


def _measure_finding(
    kind: FindingKind, contours: list[Contour], box: Box, scale: float, mm_per_px: float | None
) -> Finding:
    mask = np.zeros((box.height, box.width), np.uint8)
    area = cv2.countNonZero(cv2.drawContours(mask, contours, -1, 1, -1, offset=(-box.x, -box.y)))
    if kind == "new-crack" or kind == "missing-crack":
        polygons = (cv2.approxPolyDP(item, _OUTLINE_TOLERANCE / scale, True) for item in contours)
        half_perimeter = sum(cv2.arcLength(polygon, True) for polygon in polygons) / 2
        length = half_perimeter - area / half_perimeter
        length_mm = round(length * mm_per_px, 2) if mm_per_px else None
        return Crack(**box._asdict(), kind=kind, length_px=round(length, 1), length_mm=length_mm)
    area_mm2 = round(area * mm_per_px**2, 2) if mm_per_px else None
    return Loss(**box._asdict(), kind=kind, area_px=area, area_mm2=area_mm2)
