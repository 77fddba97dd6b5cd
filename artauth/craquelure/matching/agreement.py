"""Measure how well the cracks of two aligned images agree, ignoring the paint between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from artauth.craquelure.filters import (
    FloatArray,
    GrayArray,
    Mask,
    apply_band_pass,
    apply_blur,
    compute_correlation,
    compute_local_contrast,
    dilate_mask,
)
from artauth.craquelure.matching.alignment import AlignedImages
from artauth.craquelure.model import CrackModel
from artauth.craquelure.quality import threshold_crack_map

_LOCAL_SIGMA = 14
_MIN_CRACKED_RMS = 30
_MIN_TEXTURE_RMS = 0.8
_MIN_LOCAL_CORRELATION = 0.25
_CLOSE_LOCAL_CORRELATION = 0.8
_MIN_RETAINED_CONTRAST = 0.2
_BASELINE_SHIFTS = ((5, 0), (5, 2), (4, 4), (2, 5), (0, 5), (-2, 5), (-4, 4), (-5, 2))


@dataclass(frozen=True)
class CrackMapPair:
    """Two aligned images and the cracks of each. Every tuple is (reference, query).

    Neither image is blurred to match the other, since that would erase the cracks of a replica.
    """

    aligned: AlignedImages
    crack_maps: tuple[GrayArray, GrayArray]
    crack_masks: tuple[Mask, Mask]
    model: CrackModel

    @classmethod
    def from_aligned_images(cls, aligned: AlignedImages, model: CrackModel) -> Self:
        """Run `model` on both images."""
        reference_map, query_map = (
            model.predict_cracks(gray).cracks * aligned.valid_mask for gray in aligned.grays
        )
        masks = threshold_crack_map(reference_map), threshold_crack_map(query_map)
        return cls(aligned, (reference_map, query_map), masks, model)

    @cached_property
    def log_odds(self) -> list[FloatArray]:
        """The shipped model's log-odds of craquelure in each cell of each image."""
        model = self.model
        shipped_model = CrackModel(CrackModel.open().bundle, 1, model.gpu, model.run_batch)
        outputs = map(shipped_model.predict_cracks, self.aligned.grays)
        return [output.code[0].astype(np.float32) for output in outputs]

    @cached_property
    def details(self) -> tuple[FloatArray, FloatArray]:
        """The local contrast at the scale of a crack's edges, which no copyist reproduces."""
        reference, query = (compute_local_contrast(gray, 0.7, 2.2) for gray in self.aligned.grays)
        return reference, query

    @property
    def union_mask(self) -> Mask:
        """The pixels that are cracks in either image."""
        return self.crack_masks[0] | self.crack_masks[1]

    @property
    def intersection_mask(self) -> Mask:
        """The pixels that are cracks in both images."""
        return self.crack_masks[0] & self.crack_masks[1]


class Agreement(NamedTuple):
    """The evidence for and against two images showing the same surface.

    Attributes:
        score: The correlation of the fine detail along the cracks of either image, from -1 to 1.
        reference_score: The same along the reference's cracks only. New cracks do not lower it.
        baseline_score: The best score with one image shifted by about 5 pixels. Straight lines or
            a canvas weave keep it high.
        map_correlation: The correlation of the two crack maps, which shared paint hardly raises.
        disagreement_ratio: The fraction of all cracks in areas where both images have cracks, but
            different ones.
        missing_ratio: The fraction of the reference's cracks in areas where the query has no trace
            of them.
        different_area_ratio: The fraction of the textured area where the textures differ. It
            counts each area equally, however faint or sparse its cracks are.
        same_area_ratio: The fraction of the textured area where they agree closely.
        relative_sharpness: The query's ratio of fine to coarse contrast, over the reference's.
        reference_pixel_count: The number of crack pixels in the reference.
        query_pixel_count: The number of crack pixels in the query.
    """

    score: float
    reference_score: float
    baseline_score: float
    map_correlation: float
    disagreement_ratio: float
    missing_ratio: float
    different_area_ratio: float
    same_area_ratio: float
    relative_sharpness: float
    reference_pixel_count: int
    query_pixel_count: int


class _Samples(NamedTuple):
    """Values that can be concatenated across areas. The last axis is the pixel.

    Attributes:
        reference_detail: The reference's fine detail, along the cracks of either image.
        query_details: The query's, unshifted and then at each of `_BASELINE_SHIFTS`.
        is_reference_crack: Which of those pixels are on the reference's cracks.
        is_different: Which are in areas where both images have cracks, but different ones.
        is_missing: Which of the reference's crack pixels have left no trace in the query.
        crack_maps: Both band-passed crack maps, on a grid.
        texture_correlations: The local correlation at each textured point of a grid.
        band_energies: Of shape (2, 2, 1): each image's energy in a fine and in a coarse band.
    """

    reference_detail: FloatArray
    query_details: FloatArray
    is_reference_crack: Mask
    is_different: Mask
    is_missing: Mask
    crack_maps: FloatArray
    texture_correlations: FloatArray
    band_energies: FloatArray


def measure_agreement(pairs: Sequence[CrackMapPair]) -> Agreement:
    """Compare the cracks of two images over all the areas in `pairs`."""
    columns = zip(*map(_collect_samples, pairs), strict=True)
    samples = _Samples(*(np.concatenate(column, axis=-1) for column in columns))
    reference_detail, is_reference_crack = samples.reference_detail, samples.is_reference_crack
    scores = [compute_correlation(reference_detail, detail) for detail in samples.query_details]
    fine_energies, coarse_energies = samples.band_energies.sum(axis=-1).T + 1
    sharpnesses = np.sqrt(fine_energies / coarse_energies)
    return Agreement(
        score=scores[0],
        reference_score=compute_correlation(
            reference_detail[is_reference_crack], samples.query_details[0][is_reference_crack]
        ),
        baseline_score=max(scores[1:]),
        map_correlation=compute_correlation(*samples.crack_maps),
        disagreement_ratio=_compute_fraction(samples.is_different),
        missing_ratio=_compute_fraction(samples.is_missing),
        different_area_ratio=_compute_fraction(
            samples.texture_correlations < _MIN_LOCAL_CORRELATION
        ),
        same_area_ratio=_compute_fraction(samples.texture_correlations > _CLOSE_LOCAL_CORRELATION),
        relative_sharpness=float(sharpnesses[1] / sharpnesses[0]),
        reference_pixel_count=sum(int(pair.crack_masks[0].sum()) for pair in pairs),
        query_pixel_count=sum(int(pair.crack_masks[1].sum()) for pair in pairs),
    )


def _collect_samples(pair: CrackMapPair) -> _Samples:
    valid_mask = pair.aligned.valid_mask
    height, width = valid_mask.shape
    crack_mask = dilate_mask(pair.union_mask, 1) & valid_mask
    reference_mask = dilate_mask(pair.crack_masks[0], 1) & crack_mask
    y, x = np.nonzero(crack_mask)
    reference_detail, query_detail = pair.details
    query_details = [
        query_detail[(y + shift_y) % height, (x + shift_x) % width]
        for shift_x, shift_y in [(0, 0), *_BASELINE_SHIFTS]
    ]
    reference_map, query_map = (
        apply_band_pass(crack_map.astype(np.float32), 1, 12) * valid_mask
        for crack_map in pair.crack_maps
    )
    correlation, min_rms = _correlate_locally(reference_map, query_map)
    is_different = (min_rms[y, x] > _MIN_CRACKED_RMS) & (correlation[y, x] < _MIN_LOCAL_CORRELATION)
    retained_contrast, reference_contrast = (
        apply_blur(reference_detail * detail * reference_mask, _LOCAL_SIGMA)[reference_mask]
        for detail in (query_detail, reference_detail)
    )
    fine_bands, coarse_bands = (
        [
            apply_band_pass(gray.astype(np.float32), *sigmas) * valid_mask
            for gray in pair.aligned.grays
        ]
        for sigmas in [(1, 2.5), (4, 8)]
    )
    texture_correlation, texture_rms = (
        plane[::4, ::4] for plane in _correlate_locally(*fine_bands)
    )
    is_textured = (texture_rms > _MIN_TEXTURE_RMS) & valid_mask[::4, ::4]
    energies = [[np.vdot(band, band) for band in bands] for bands in (fine_bands, coarse_bands)]
    return _Samples(
        reference_detail=reference_detail[y, x],
        query_details=np.stack(query_details),
        is_reference_crack=reference_mask[y, x],
        is_different=is_different,
        is_missing=retained_contrast < _MIN_RETAINED_CONTRAST * reference_contrast,
        crack_maps=np.stack([reference_map[::2, ::2].ravel(), query_map[::2, ::2].ravel()]),
        texture_correlations=texture_correlation[is_textured],
        band_energies=np.transpose(energies)[..., None],
    )


def _correlate_locally(first: FloatArray, second: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the local correlation of two zero-mean planes, and the smaller of their local RMS."""
    first_rms, second_rms = (
        np.sqrt(apply_blur(plane**2, _LOCAL_SIGMA)) for plane in (first, second)
    )
    correlation = apply_blur(first * second, _LOCAL_SIGMA) / (first_rms * second_rms + 1e-6)
    return correlation, np.minimum(first_rms, second_rms)


def _compute_fraction(mask: Mask) -> float:
    return float(np.count_nonzero(mask) / max(1, mask.size))
