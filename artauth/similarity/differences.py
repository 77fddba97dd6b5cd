"""Group duplicates, choose each group's best copy, and say how the copies differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import log, sqrt
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from artauth.canvas.geometry import compute_area
from artauth.features.homography import (
    Registration,
    compute_overlap_fraction,
    get_corners,
    project_points,
    transform_points,
)
from artauth.features.pictures import Matrix
from artauth.similarity.duplicates import Duplicate
from artauth.similarity.sketches import Sketch

_MIN_WHOLE_FRACTION = 0.92
_MAX_DETAIL_FRACTION = 0.5
_MIN_ROTATION_DEGREES = 3
_MIN_SIZE_RATIO = 1.1
_MIN_STRETCH_RATIO = 1.15
_MAX_FINALIST_SIZE_RATIO = 1.5
_MIN_FRAME_FRACTION = 0.015
_EDGE_OFFSETS = np.arange(-7, 4)
_MIN_EDGE_RATIO = 1.8


class Copy(NamedTuple):
    """An image in a group. `canvas` is the outline of its painting, if that has a frame."""

    sketch: Sketch
    byte_count: int
    canvas: NDArray[np.float64] | None = None

    @property
    def content(self) -> NDArray[np.float64]:
        """The outline of the picture, without a frame or a border."""
        return self.sketch.content if self.canvas is None else self.canvas


class Member(NamedTuple):
    """The index of an image, and how it differs from the best copy in its group."""

    image_index: int
    difference: str


def find_framed_outline(inner: Sketch, outer: Sketch, matrix: Matrix) -> NDArray[np.float64] | None:
    """Return the outline of `inner` in `outer`, onto which `matrix` maps it, if it has a frame.

    A frame has an edge along that outline. The outline of a crop passes through the picture.
    """
    registration = _create_registration(inner, matrix)
    box = transform_points(inner.matrix, get_corners(inner.picture.gray.shape))
    corners = project_points(registration, box)
    content = outer.content.astype(np.float32)
    margin = min(cv2.pointPolygonTest(content, corner, True) for corner in corners.tolist())
    if margin < _MIN_FRAME_FRACTION * sqrt(compute_area(content)):
        return None
    starts = transform_points(np.asarray(np.linalg.inv(outer.matrix), float), corners)
    edges = np.roll(starts, -1, axis=0) - starts
    normals = edges[:, ::-1] * (1, -1) / np.linalg.norm(edges, axis=1, keepdims=True)
    normals *= -1 if registration.is_mirrored else 1
    # The axes are the side, the outward offset, the position along the side, and (x, y).
    points = (starts[:, None] + np.linspace(0.1, 0.9, 32)[:, None] * edges[:, None])[:, None]
    points = points + _EDGE_OFFSETS[:, None, None] * normals[:, None, None]
    samples = map_coordinates(outer.picture.gray, points.T[::-1], float, 1, "nearest").T
    brightness = np.log(samples + 24)
    steps = np.median(np.abs(brightness[:, 2:] - brightness[:, :-2]), axis=2)
    is_outside = _EDGE_OFFSETS[1:-1] >= -1
    ratios = steps[:, is_outside].max(axis=1) / (steps[:, ~is_outside].mean(axis=1) + 0.02)
    return corners if np.sort(ratios)[1] > _MIN_EDGE_RATIO else None


def describe_difference(copy: Copy, other: Copy, matrix: Matrix) -> str:
    """Return how `copy` differs from `other`, onto which `matrix` maps it, as a short list."""
    registration = _create_registration(copy.sketch, matrix)
    terms = _describe_orientation(registration)
    shown_fraction = _compute_shown_fraction(copy, other, matrix)
    if shown_fraction < _MIN_WHOLE_FRACTION:
        term = "detail" if shown_fraction < _MAX_DETAIL_FRACTION else "cropped"
        terms.append(f"{term} ({shown_fraction:.0%} of the area)")
    if _compute_shown_fraction(other, copy, np.linalg.inv(matrix)) < _MIN_WHOLE_FRACTION:
        terms.append("shows more")
    if surround := _describe_surround(copy, other, matrix):
        terms.append(surround)
    elif surround := _describe_surround(other, copy, np.linalg.inv(matrix)):
        terms.append(f"not {surround}")
    if copy.sketch.is_monochrome != other.sketch.is_monochrome:
        terms.append("monochrome" if copy.sketch.is_monochrome else "in colour")
    if np.linalg.cond(registration.jacobian) > _MIN_STRETCH_RATIO:
        terms.append("stretched")
    if max(registration.zoom, 1 / registration.zoom) > _MIN_SIZE_RATIO:
        terms.append(f"{1 / registration.zoom:.0%} of the resolution")
    return ", ".join(terms) or "same view"


def build_groups(duplicates: Sequence[Duplicate], copies: Mapping[int, Copy]) -> list[list[Member]]:
    """Return the connected components of `duplicates`, each with its best copy first."""
    links = defaultdict[int, dict[int, Matrix]](dict)
    for a, b, _, matrix in duplicates:
        links[a][b], links[b][a] = matrix, np.asarray(np.linalg.inv(matrix), float)
    groups, grouped_indices = [], set[int]()
    for index in sorted(links):
        if index not in grouped_indices:
            indices = sorted(_compose_matrices(index, links))
            grouped_indices.update(indices)
            best = _select_best_copy(indices, links, copies)
            matrices = _compose_matrices(best, links)
            others = [
                Member(other, describe_difference(copies[other], copies[best], matrices[other]))
                for other in indices
                if other != best
            ]
            groups.append([Member(best, ""), *others])
    return groups


def _compose_matrices(root: int, links: Mapping[int, Mapping[int, Matrix]]) -> dict[int, Matrix]:
    """Return the map onto `root` from each image that is linked to it, by breadth-first search."""
    matrices, queue = {root: np.eye(3)}, [root]
    for index in queue:
        for neighbor in sorted(links[index].keys() - matrices.keys()):
            matrices[neighbor] = matrices[index] @ links[neighbor][index]
            queue.append(neighbor)
    return matrices


def _select_best_copy(
    indices: list[int], links: Mapping[int, Mapping[int, Matrix]], copies: Mapping[int, Copy]
) -> int:
    """Prefer a whole picture, then color, resolution, no surround, and the usual orientation."""
    sides = {index: sqrt(compute_area(copies[index].content)) for index in indices}

    to_first = _compose_matrices(indices[0], links)

    def compute_extent(index: int) -> float:
        return sides[index] * _create_registration(copies[index].sketch, to_first[index]).zoom

    widest = max(indices, key=compute_extent)
    to_widest = _compose_matrices(widest, links)

    def rank_by_content(index: int) -> tuple[bool, bool]:
        shown_fraction = _compute_shown_fraction(copies[index], copies[widest], to_widest[index])
        return shown_fraction >= _MIN_WHOLE_FRACTION, not copies[index].sketch.is_monochrome

    def rank_by_presentation(index: int) -> tuple[bool, float, int, int]:
        copy, neighbors = copies[index], links[index].items()
        has_surround = any(_describe_surround(copy, copies[i], matrix) for i, matrix in neighbors)
        reoriented_count = sum(
            bool(_describe_orientation(_create_registration(copy.sketch, matrix)))
            for _, matrix in neighbors
        )
        size_class = round(log(sides[index], _MIN_SIZE_RATIO))
        return not has_surround, -reoriented_count / len(neighbors), size_class, copy.byte_count

    ranks = {index: rank_by_content(index) for index in indices}
    best_rank = max(ranks.values())
    finalists = [index for index in indices if ranks[index] == best_rank]
    min_side = max(sides[index] for index in finalists) / _MAX_FINALIST_SIZE_RATIO
    return max((index for index in finalists if sides[index] >= min_side), key=rank_by_presentation)


def _create_registration(sketch: Sketch, matrix: Matrix) -> Registration:
    return Registration(matrix, 0, sketch.content.mean(axis=0))


def _project_sketch_corners(sketch: Sketch, matrix: Matrix) -> NDArray[np.float64]:
    return project_points(_create_registration(sketch, matrix), get_corners(sketch.shape))


def _compute_shown_fraction(copy: Copy, other: Copy, matrix: Matrix) -> float:
    """Return the fraction of the content of `other` that `copy` shows."""
    return compute_overlap_fraction(other.content, _project_sketch_corners(copy.sketch, matrix))


def _describe_surround(copy: Copy, other: Copy, matrix: Matrix) -> str | None:
    """Return "framed" or "bordered" if `copy` has a surround that `other` lacks."""
    corners = get_corners(copy.sketch.shape)
    other_outline = _project_sketch_corners(other.sketch, np.asarray(np.linalg.inv(matrix), float))
    surround_area = compute_area(corners) - compute_area(copy.content)
    shared_area = compute_overlap_fraction(corners, other_outline) * compute_area(
        corners
    ) - compute_overlap_fraction(copy.content, other_outline) * compute_area(copy.content)
    if surround_area - shared_area < (1 - _MIN_WHOLE_FRACTION) * compute_area(corners):
        return None
    return "bordered" if copy.canvas is None else "framed"


def _describe_orientation(registration: Registration) -> list[str]:
    """Describe the query as a horizontal mirror image, and then a clockwise rotation."""
    to_query = np.linalg.inv(registration.jacobian)
    (a, b), (c, d) = to_query * (-1, 1) if registration.is_mirrored else to_query
    degrees = round(np.degrees(np.arctan2(c - b, a + d))) % 360
    terms = ["mirrored"] if registration.is_mirrored else []
    if min(degrees, 360 - degrees) >= _MIN_ROTATION_DEGREES:
        terms.append(f"rotated {degrees}°")
    return terms
