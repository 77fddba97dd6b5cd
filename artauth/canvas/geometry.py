"""Quadrilaterals and homographies. The pixel in column x and row y spans (x, y) to (x+1, y+1)."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from artauth.canvas.schemas import Corners

type Points = NDArray[np.float64]
"""(x, y) coordinates, of shape (n, 2)."""

type Homography = NDArray[np.float64]
type Size = tuple[int, int]

UNIT_SQUARE: Points = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])

_FOCAL_LENGTHS = np.geomspace(0.5, 5, 64)
_TYPICAL_FOCAL_LENGTH = 0.85
"""Focal lengths are multiples of the image's long side. This one is a phone's main camera."""
_FOCAL_PRIOR_WEIGHT = 0.03


def compute_homography(source: ArrayLike, target: ArrayLike) -> Homography:
    """Return the homography that maps the four points of `source` to those of `target`."""
    points = np.asarray(source, np.float32), np.asarray(target, np.float32)
    return np.asarray(cv2.getPerspectiveTransform(*points), np.float64)


def transform_points(homography: Homography, points: ArrayLike) -> Points:
    """Return `points` of shape (n, 2), mapped by `homography`."""
    transformed = cv2.perspectiveTransform(np.asarray(points, np.float64)[None], homography)
    return np.asarray(transformed[0], np.float64)


def create_scaling(scale: ArrayLike, offset: ArrayLike = (0, 0)) -> Homography:
    """Return the homography of `point * scale + offset`."""
    homography = np.eye(3)
    homography[[0, 1], [0, 1]], homography[:2, 2] = scale, offset
    return homography


def warp_pixels(
    pixels: NDArray[np.uint8],
    to_source: Homography,
    size: Size,
    *,
    interpolation: int = cv2.INTER_LINEAR,
    fill: int | None = None,
) -> NDArray[np.uint8]:
    """Return an image of `size`, whose coordinates `to_source` maps into `pixels`.

    Outside `pixels` it has the gray level `fill`, or else repeats the edge.
    """
    between_centers = create_scaling(1, -0.5) @ to_source @ create_scaling(1, 0.5)
    warped = cv2.warpPerspective(
        pixels,
        between_centers,
        size,
        flags=interpolation | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT,
        borderValue=(fill or 0,) * 4,
    )
    return np.asarray(warped, np.uint8)


def compute_area(polygon: ArrayLike) -> float:
    """Return the area of `polygon`."""
    return cv2.contourArea(np.asarray(polygon, np.float32))


def compute_iou(first: ArrayLike, second: ArrayLike) -> float:
    """Return the intersection over union of two convex polygons."""
    polygons = np.asarray(first, np.float32), np.asarray(second, np.float32)
    intersection, _ = cv2.intersectConvexConvex(*polygons)
    return intersection / max(compute_area(first) + compute_area(second) - intersection, 1e-12)


def compute_side_lengths(quadrilateral: Points) -> NDArray[np.float64]:
    """Return the lengths of the top, right, bottom and left sides."""
    return np.asarray(np.linalg.norm(np.roll(quadrilateral, -1, axis=0) - quadrilateral, axis=1))


def order_corners(quadrilateral: Points) -> Points:
    """Return the corners clockwise, starting with the side that points most nearly right."""
    offsets = quadrilateral - quadrilateral.mean(axis=0)
    clockwise = quadrilateral[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))]
    sides = (np.roll(clockwise, -1, axis=0) - clockwise)[:, 0] / compute_side_lengths(clockwise)
    return np.roll(clockwise, -int(np.argmax(sides - np.roll(sides, 2))), axis=0)


def round_corners(quadrilateral: Points) -> Corners:
    """Return `quadrilateral` as tuples, rounded to a tenth of a pixel."""
    first, second, third, fourth = ((x, y) for x, y in (quadrilateral.round(1) + 0.0).tolist())
    return first, second, third, fourth


def estimate_canvas_size(corners: Corners, image_size: Size) -> Size:
    """Return the rectified size, with the canvas's true aspect ratio and its area in the image.

    The camera is a pinhole at the image's center. Its focal length is the one that makes the sides
    perpendicular, with a prior for the views that do not determine it.
    """
    normalized = (np.array(corners) - np.divide(image_size, 2)) / max(image_size)
    axes = np.tile(compute_homography(UNIT_SQUARE, normalized)[:, :2], (len(_FOCAL_LENGTHS), 1, 1))
    axes[:, 2] *= _FOCAL_LENGTHS[:, None]
    lengths = np.linalg.norm(axes, axis=1)
    cosines = axes.prod(axis=2).sum(axis=1) / lengths.prod(axis=1)
    prior = _FOCAL_PRIOR_WEIGHT * np.log(_FOCAL_LENGTHS / _TYPICAL_FOCAL_LENGTH)
    relative_size = lengths[np.argmin(cosines**2 + prior**2)]
    width, height = relative_size * np.sqrt(compute_area(corners) / relative_size.prod())
    return max(1, round(width)), max(1, round(height))
