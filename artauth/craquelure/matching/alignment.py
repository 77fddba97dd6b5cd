"""Align a reference with a photograph: once as a whole, and then any area to a subpixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from artauth.craquelure.filters import GrayArray, Mask, compute_local_contrast, resize_image
from artauth.craquelure.matching.block_matching import BlockShifts, match_blocks
from artauth.craquelure.matching.registration import AffineEstimate
from artauth.craquelure.matching.warp import (
    BORDER_WIDTH,
    Warp,
    build_crop_to_image_matrix,
    compute_bounds,
    get_corners,
    transform_points,
)
from artauth.craquelure.model import Features
from artauth.craquelure.quality import detect_glare, detect_underexposure
from artauth.craquelure.sampling import MAX_UNSAMPLED_PIXELS
from artauth.craquelure.simulation.camera import Matrix
from artauth.imaging.reader import Box

MIN_OVERLAP_SIDE = 64
WELL_ALIGNED_INLIER_RATIO = 0.5

_MIN_INLIER_RATIO = 0.15
_MAX_OVERSAMPLING = 1.25
_OVERVIEW_PIXELS = 800**2
_MIN_RETRY_PIXELS = 250**2
_MIN_RETRY_INLIER_COUNT = 8
_AREA_SEARCH_RADIUS = 6
_MAX_LOCAL_PASSES = 3
_CONVERGED_SHIFT = 1.5


class ReferenceSurface(Protocol):
    """A surface that a photograph is compared with: a `Photo` or a `FingerprintFile`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def features(self) -> Features: ...

    def read_region(self, box: Box) -> GrayArray: ...


@dataclass(frozen=True)
class AlignedImages:
    """A reference and a photograph in one frame: `box` of the photograph, resized by `scale`.

    Attributes:
        reference: The warped reference.
        query: The cropped and resized photograph.
        overlap_mask: The pixels that both images cover.
        valid_mask: The overlap without glare and underexposed areas.
        underexposed_mask: The part of the overlap that is too dark in one of them.
        warp: The map from the photograph's pixels to the reference's.
        inlier_ratio: The fraction of blocks in which any detail aligned, whether cracks or paint.
        zoom: The number of reference pixels per pixel of the frame, along one axis.
    """

    reference: GrayArray
    query: GrayArray
    overlap_mask: Mask
    valid_mask: Mask
    underexposed_mask: Mask
    box: Box
    scale: float
    warp: Warp
    inlier_ratio: float
    zoom: float

    @property
    def grays(self) -> tuple[GrayArray, GrayArray]:
        """The reference and the query."""
        return self.reference, self.query

    @property
    def valid_pixel_count(self) -> int:
        """The area of `valid_mask`, in the pixels of the frame."""
        return int(np.count_nonzero(self.valid_mask))

    @property
    def glare_fraction(self) -> float:
        """The fraction of the overlap that glare hides."""
        glare_mask = self.overlap_mask & ~self.valid_mask & ~self.underexposed_mask
        return int(glare_mask.sum()) / max(1, int(self.overlap_mask.sum()))


@dataclass(frozen=True, eq=False)
class Alignment:
    """The geometry that relates a photograph to a reference.

    Attributes:
        overview: The whole overlap. It is reduced if it exceeds `MAX_UNSAMPLED_PIXELS`, or if it
            aligns only at a lower resolution.
        scale: The frame pixels per pixel of the photograph at which areas are compared. It is about
            the lower of the two images' resolutions.
    """

    query_gray: GrayArray
    reference: ReferenceSurface
    overview: AlignedImages
    scale: float

    @property
    def box(self) -> Box:
        """The bounds of the overlap in the photograph."""
        return self.overview.box

    @property
    def zoom(self) -> float:
        """The number of reference pixels per frame pixel at `scale`, along one axis."""
        return self.overview.zoom * self.overview.scale / self.scale

    @property
    def inlier_ratio(self) -> float:
        """The fraction of the overview's blocks in which any detail aligned."""
        return self.overview.inlier_ratio

    @property
    def compared_pixel_count(self) -> float:
        """The overlap without glare and underexposed areas, in the photograph's pixels."""
        return self.overview.valid_pixel_count / self.overview.scale**2

    def map_to_reference(self, points: Matrix) -> Matrix:
        """Return the reference's (x, y) for the photograph's `points`, of shape (..., 2)."""
        return self.overview.warp.map_to_reference(points)

    def refine_area(self, box: Box) -> Warp:
        """Return a warp that is accurate to a subpixel at `scale`, in `box` of the photograph."""
        if self.scale == self.overview.scale:
            return self.overview.warp
        return self._open_frame(box).refine_locally(self.overview.warp, _AREA_SEARCH_RADIUS)[0]

    def align_area(self, box: Box) -> AlignedImages:
        """Return both images for `box` of the photograph, at `scale` and aligned to a subpixel."""
        if (box, self.scale) == (self.box, self.overview.scale):
            return self.overview
        return self._open_frame(box).align_locally(self.overview.warp, _AREA_SEARCH_RADIUS)

    def _open_frame(self, box: Box) -> _Frame:
        warp = self.overview.warp
        return _Frame(self.query_gray, self.reference, warp, box, self.scale, self.zoom)


def find_alignment(
    query_gray: GrayArray, reference: ReferenceSurface, estimate: AffineEstimate
) -> Alignment | None:
    """Refine `estimate`, or return None if the overlap is too small or too few blocks align.

    A curved surface or an inaccurate estimate exceeds the search radius, so lower resolutions are
    tried until the images align well.
    """
    corners = get_corners(Box(0, 0, *reference.shape[::-1]))
    corners = transform_points(np.linalg.inv(estimate.matrix), corners)
    box = compute_bounds(corners, query_gray.shape, 12 + 0.06 * np.ptp(corners, axis=0))
    scale = min(1, _MAX_OVERSAMPLING * estimate.zoom)
    best = None
    for overview_scale in _generate_overview_scales(box, scale, estimate):
        warp = Warp(estimate.matrix, box, np.zeros((1, 1, 2), np.float32))
        zoom = estimate.zoom / overview_scale
        frame = _Frame(query_gray, reference, warp, box, overview_scale, zoom)
        for radius in 10, 6:
            warp = warp.correct_globally(frame.measure_shifts(warp, radius), frame.to_photo)
        overview = frame.align_locally(warp, radius=5)
        if overview.inlier_ratio >= (best.inlier_ratio if best else _MIN_INLIER_RATIO):
            best = overview
        if overview.inlier_ratio > WELL_ALIGNED_INLIER_RATIO:
            break
    return Alignment(query_gray, reference, best, scale) if best else None


def _generate_overview_scales(box: Box, scale: float, estimate: AffineEstimate) -> Iterator[float]:
    """Yield the highest affordable scale of `box`, and then its halves for a credible estimate."""
    area, min_side = box.width * box.height, min(box.width, box.height)
    if scale**2 * area > MAX_UNSAMPLED_PIXELS:
        scale = min(scale, max(np.sqrt(_OVERVIEW_PIXELS / area), 2 * MIN_OVERLAP_SIDE / min_side))
    while scale * min_side >= MIN_OVERLAP_SIDE:
        yield float(scale)
        scale /= 2
        if estimate.inlier_count < _MIN_RETRY_INLIER_COUNT or scale**2 * area < _MIN_RETRY_PIXELS:
            return


class _Frame:
    """The pixels of both images for `box` of the photograph, read once for several warps."""

    def __init__(
        self,
        query_gray: GrayArray,
        reference: ReferenceSurface,
        warp: Warp,
        box: Box,
        scale: float,
        zoom: float,
    ) -> None:
        self.box, self.scale, self.zoom = box, scale, zoom
        self.query = resize_image(query_gray[box.slices], scale)
        self.query_contrast = compute_local_contrast(self.query)
        self.to_photo = build_crop_to_image_matrix(box, self.query.shape)
        self.crop = _read_crop(reference, warp, box, zoom)

    def measure_shifts(self, warp: Warp, radius: int) -> BlockShifts:
        """Return the shifts of up to `radius` frame pixels that remain after `warp`."""
        warped, overlap_mask = warp.resample(*self.crop, self.box, self.query.shape)
        return match_blocks(
            compute_local_contrast(warped), self.query_contrast, overlap_mask, radius
        )

    def refine_locally(self, warp: Warp, radius: int) -> tuple[Warp, float]:
        """Return `warp` with local shifts, and the inlier ratio. Large shifts get more passes."""
        for _ in range(_MAX_LOCAL_PASSES):
            blocks = self.measure_shifts(warp, radius)
            warp = warp.correct_locally(blocks, self.box, self.scale)
            is_large = blocks.confident_mask & (
                np.abs(blocks.shifts).max(axis=2) > _CONVERGED_SHIFT
            )
            if blocks.inlier_ratio < 0.4 or is_large.sum() < 0.1 * blocks.confident_mask.sum():
                break
        return warp, blocks.inlier_ratio

    def align_locally(self, warp: Warp, radius: int) -> AlignedImages:
        """Refine `warp`, resample the reference, and exclude what either image does not show."""
        warp, inlier_ratio = self.refine_locally(warp, radius)
        query = self.query
        reference, overlap_mask = warp.resample(*self.crop, self.box, query.shape)
        overlap_mask[:BORDER_WIDTH] = overlap_mask[-BORDER_WIDTH:] = False
        overlap_mask[:, :BORDER_WIDTH] = overlap_mask[:, -BORDER_WIDTH:] = False
        lit_mask = overlap_mask & ~detect_glare(reference, query) & ~detect_glare(query, reference)
        underexposed_mask = lit_mask & detect_underexposure(reference, query)
        return AlignedImages(
            reference=reference,
            query=query,
            overlap_mask=overlap_mask,
            valid_mask=lit_mask & ~underexposed_mask,
            underexposed_mask=underexposed_mask,
            box=self.box,
            scale=self.scale,
            warp=warp,
            inlier_ratio=inlier_ratio,
            zoom=self.zoom,
        )


def _read_crop(
    reference: ReferenceSurface, warp: Warp, box: Box, zoom: float
) -> tuple[GrayArray, Box]:
    """Return the part of `reference` that `box` of the photograph shows, and its bounds.

    The part has a margin for errors in `warp`, and is reduced by about `zoom` against aliasing.
    """
    corners = warp.map_to_reference(get_corners(box))
    margin = 12 * max(1, zoom) + 0.06 * np.ptp(corners, axis=0)
    crop_box = compute_bounds(corners, reference.shape, margin)
    if min(crop_box.width, crop_box.height) == 0:
        crop_box = Box(0, 0, 1, 1)  # There is no overlap, and one pixel has no interior.
    return resize_image(reference.read_region(crop_box), min(1, _MAX_OVERSAMPLING / zoom)), crop_box
