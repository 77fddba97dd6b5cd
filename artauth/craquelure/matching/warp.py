"""A smooth map from a photograph's pixels to a reference's, and resampling through it."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from artauth.craquelure.filters import FloatArray, GrayArray, Mask
from artauth.craquelure.matching.block_matching import (
    BlockShifts,
    fit_global_correction,
    smooth_shifts,
)
from artauth.craquelure.simulation.camera import Matrix
from artauth.imaging.reader import Box

BORDER_WIDTH = 3
"""Interpolation is inaccurate this close to an image's edge."""

_LATTICE_STEP = 8
"""The map is evaluated at this spacing, and interpolated linearly in between."""
_TILE_SIZE = 1024
"""OpenCV's `remap` rejects a source or a destination with a side of 32,767 pixels or more."""


@dataclass(frozen=True)
class Warp:
    """Adds a local shift to a point of the photograph, and then applies the homography `matrix`.

    `shifts` has the (x, y) shift, in the photograph's pixels, at the center of each cell of a
    (rows, columns) grid over `box`. It corrects lens distortion and a sagging canvas.
    """

    matrix: Matrix
    box: Box
    shifts: FloatArray

    def map_to_reference(self, points: Matrix) -> Matrix:
        """Return the reference's (x, y) for the photograph's `points`, of shape (..., 2)."""
        return transform_points(self.matrix, points + self.interpolate_shifts(points))

    def correct_globally(self, blocks: BlockShifts, frame_to_photo: Matrix) -> Self:
        """Return this warp with a homography that is fitted to `blocks` of a frame."""
        correction = frame_to_photo @ fit_global_correction(blocks) @ np.linalg.inv(frame_to_photo)
        return replace(self, matrix=self.matrix @ correction)

    def correct_locally(self, blocks: BlockShifts, box: Box, scale: float) -> Self:
        """Return the warp of `box`, with the shifts of `blocks`, measured at `scale`, added."""
        grid_shape = blocks.correlations.shape
        cells = np.indices(grid_shape, float)[::-1].transpose(1, 2, 0)
        centers = transform_points(build_crop_to_image_matrix(box, grid_shape), cells)
        shifts = self.interpolate_shifts(centers) + smooth_shifts(blocks) / scale
        return replace(self, box=box, shifts=shifts.astype(np.float32))

    def resample(
        self, crop: GrayArray, crop_box: Box, frame_box: Box, frame_shape: tuple[int, ...]
    ) -> tuple[GrayArray, Mask]:
        """Return the reference in a frame, and the mask of the frame's pixels that it covers.

        `crop` is `crop_box` of the reference at any size, in gray or color. The frame is
        `frame_box` of the photograph, resized to the (height, width) `frame_shape`.
        """
        frame_to_photo = build_crop_to_image_matrix(frame_box, frame_shape)
        reference_to_crop = np.linalg.inv(build_crop_to_image_matrix(crop_box, crop.shape))
        warped = np.zeros((*frame_shape, *crop.shape[2:]), np.uint8)
        overlap_mask = np.zeros(frame_shape, bool)
        crop_size = np.array(crop.shape[1::-1])
        for top, left in product(*(range(0, side, _TILE_SIZE) for side in frame_shape)):
            tile = np.s_[top : top + _TILE_SIZE, left : left + _TILE_SIZE]
            height, width = overlap_mask[tile].shape
            lattice_shape = height // _LATTICE_STEP + 2, width // _LATTICE_STEP + 2
            lattice = _LATTICE_STEP * np.indices(lattice_shape, float)[::-1].transpose(1, 2, 0)
            points = self.map_to_reference(
                transform_points(frame_to_photo, lattice + np.array([left, top]))
            )
            points = transform_points(reference_to_crop, points)
            start = (points.min(axis=(0, 1)) - BORDER_WIDTH).clip(0, crop_size - 1).astype(int)
            stop = (points.max(axis=(0, 1)) + BORDER_WIDTH + 1).clip(1, crop_size).astype(int)
            upsampling = np.eye(2, 3) * _LATTICE_STEP
            field = cv2.warpAffine((points - start).astype(np.float32), upsampling, (width, height))
            source = crop[start[1] : stop[1], start[0] : stop[0]]
            warped[tile] = cv2.remap(
                source, field, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE
            )
            bounds = BORDER_WIDTH - 0.5 - start, crop_size - BORDER_WIDTH - 0.5 - start
            overlap_mask[tile] = cv2.inRange(field, *bounds) > 0
        return warped, overlap_mask

    def interpolate_shifts(self, points: Matrix) -> Matrix:
        """Return the local shift at each of the photograph's `points`, of shape (..., 2)."""
        photo_to_grid = np.linalg.inv(build_crop_to_image_matrix(self.box, self.shifts.shape))
        coordinates = transform_points(photo_to_grid, points).reshape(-1, 2).T[::-1]
        components = [
            map_coordinates(self.shifts[..., axis], coordinates, order=1, mode="nearest")
            for axis in (0, 1)
        ]
        return np.stack(components, axis=-1).reshape(points.shape)


def transform_points(matrix: Matrix, points: Matrix) -> Matrix:
    """Apply the 3 x 3 `matrix` to `points`, of shape (..., 2)."""
    flat_points = np.asarray(points, float).reshape(1, -1, 2)
    return np.asarray(cv2.perspectiveTransform(flat_points, matrix), float).reshape(points.shape)


def build_crop_to_image_matrix(box: Box, crop_shape: tuple[int, ...]) -> Matrix:
    """Return the map from the pixels of `box`, resized to `crop_shape`, to the whole image's."""
    scale_x, scale_y = box.width / crop_shape[1], box.height / crop_shape[0]
    offset_x, offset_y = box.x + (scale_x - 1) / 2, box.y + (scale_y - 1) / 2
    return np.array([[scale_x, 0, offset_x], [0, scale_y, offset_y], [0, 0, 1]])


def get_corners(box: Box) -> Matrix:
    """Return the (4, 2) corners of `box`, in order around it."""
    return np.asarray(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * box[2:] + box[:2], float)


def compute_bounds(points: Matrix, shape: tuple[int, ...], margin: float | Matrix) -> Box:
    """Return the bounding box of (n, 2) `points` plus `margin`, clipped to an image of `shape`."""
    bounds = [points.min(axis=0) - margin, points.max(axis=0) + margin]
    top_left, bottom_right = np.clip(bounds, 0, shape[1::-1]).astype(int)
    return Box(*top_left.tolist(), *(bottom_right - top_left).tolist())
