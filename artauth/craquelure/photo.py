"""Read a photograph in grayscale, and compute its crack map and features on demand."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from artauth.craquelure.filters import GrayArray, convert_to_gray
from artauth.craquelure.line_classifier import LineArea
from artauth.craquelure.model import CrackModel, CrackModelOutput, Features
from artauth.craquelure.quality import diagnose_image_quality, threshold_crack_map
from artauth.craquelure.reasons import Reason
from artauth.craquelure.sampling import MAX_UNSAMPLED_PIXELS, sample_areas, sample_windows
from artauth.craquelure.settings import MAX_PIXELS
from artauth.datasets.inputs import InputImage, normalize_inputs
from artauth.datasets.records import ImageRecord
from artauth.datasets.scale import resolve_mpp
from artauth.imaging.decoding import ImageSource, open_image
from artauth.imaging.reader import Box, ImageReader

_STRIP_HEIGHT = 512
_MIN_SEARCH_SIDE = 140
_COMPOSITION_MAX_SIDE = 640
_SEARCH_SCALES = (1.0, 0.5, 0.35, 0.7, *(0.5**exponent for exponent in range(2, 8)))


def read_gray_image(source: ImageSource) -> GrayArray:
    """Decode `source` at full resolution. Raise `TooLargeError` if it exceeds `MAX_PIXELS`."""
    return open_image(source, _read_gray_strips)


def read_gray_image_with_scale(image: ImageRecord | InputImage) -> tuple[GrayArray, float | None]:
    """Return the gray image, and its millimetres per pixel if `image` or its file states them."""
    (input_image,) = normalize_inputs([image])

    def read_with_scale(reader: ImageReader) -> tuple[GrayArray, float | None]:
        mm_per_px = resolve_mm_per_px(input_image, reader.width, reader.height, reader.mpp)
        return _read_gray_strips(reader), mm_per_px

    return open_image(input_image.source, read_with_scale)


def resolve_mm_per_px(
    image: ImageRecord | InputImage, width: int, height: int, file_mpp: float | None = None
) -> float | None:
    """Return the result of `resolve_mpp` in millimetres per pixel."""
    mpp = resolve_mpp(image, width, height, file_mpp)
    return mpp and mpp / 1000


def estimate_core_seconds(image: ImageRecord) -> float:
    """Estimate the CPU time to map the cracks of `image`, from its file size and format."""
    seconds_per_byte = 2e-6 if image.file.suffix in {".jpg", ".jpeg"} else 2e-7
    return 0.02 + image.byte_count * seconds_per_byte


def _read_gray_strips(reader: ImageReader) -> GrayArray:
    """Convert to gray strip by strip, so that the whole RGB image is never in memory."""
    width, height = reader.width, reader.height
    reader.check_pixel_limit(MAX_PIXELS, "split it into smaller images")
    read_box = reader.create_box_reader(width, height)
    strips = (
        Box(0, top, width, min(_STRIP_HEIGHT, height - top))
        for top in range(0, height, _STRIP_HEIGHT)
    )
    return np.concatenate([convert_to_gray(read_box(strip)) for strip in strips])


@dataclass(frozen=True, eq=False)
class Photo:
    """A decoded image with its cached crack map and features. It is also a `ReferenceSurface`."""

    gray: GrayArray
    model: CrackModel
    _features_by_scale: dict[tuple[float, bool], Features] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.gray.shape

    @property
    def cracks(self) -> GrayArray:
        """The probability of a crack at each pixel, from 0 to 255."""
        return self.model_output.cracks

    @cached_property
    def model_output(self) -> CrackModelOutput:
        """The crack map and the embedding."""
        return self.model.predict_cracks(self.gray)

    @cached_property
    def features(self) -> Features:
        """The features of every pyramid level, as a reference needs them."""
        return self.model.extract_pyramid_features(self.gray)

    @property
    def scales(self) -> list[float]:
        """The scales at which to search for this image in a reference, most probable first."""
        return [
            scale
            for scale in _SEARCH_SCALES
            if scale == 1 or scale * min(self.shape) >= _MIN_SEARCH_SIDE
        ]

    @cached_property
    def quality_issue(self) -> Reason | None:
        """The defect that makes a failure to match uninformative, judged on sampled areas."""
        areas = []
        for box in sample_areas(Box(0, 0, *self.shape[::-1])):
            gray = self.read_region(box)
            is_whole = gray.shape == self.shape
            cracks = self.cracks if is_whole else self.model.predict_cracks(gray).cracks
            areas.append(LineArea([gray], threshold_crack_map(cracks), box))
        return diagnose_image_quality(self.gray, areas, self.model)

    @cached_property
    def composition_features(self) -> Features:
        """The features of the picture, which a replica shares, and not of its cracks."""
        scale = min(1, _COMPOSITION_MAX_SIDE / max(self.shape))
        return self.model.extract_features(self.gray, scale, enhance_cracks=False)

    def get_features_at_scale(self, scale: float, *, sample: bool = False) -> Features:
        """Return the features of the image resized by `scale`, extracting them on first use.

        With `sample`, a large image gives only those of a few windows that are spread over it.
        """
        key = scale, sample and scale**2 * self.gray.size > MAX_UNSAMPLED_PIXELS
        if key not in self._features_by_scale:
            self._features_by_scale[key] = self.model.extract_features(
                self.gray, scale, select_windows=sample_windows if key[1] else list
            )
        return self._features_by_scale[key]

    def read_region(self, box: Box) -> GrayArray:
        """Return the gray pixels in `box`."""
        return self.gray[box.slices]
