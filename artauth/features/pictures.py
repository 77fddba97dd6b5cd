"""Describe a whole picture by a small gray thumbnail and the SIFT features of its composition."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import sqrt
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from artauth.features.sift import DEFAULT_SIGMA, FEATURE_DTYPE, Features, Frames, detect_root_sift
from artauth.features.vocabulary import Codes, Vocabulary

Gray = NDArray[np.uint8]
Matrix = NDArray[np.float64]
"""A 3 x 3 homography between the pixel centers of two images."""

PICTURE_VOCABULARY_PATH = Path(__file__).parent / "picture_vocabulary.safetensors"
MIRROR_PERMUTATION = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()
"""Reorders a SIFT descriptor into that of the same keypoint in the mirror image."""

_LOG_BRIGHTNESS = np.log(np.arange(256, dtype=np.float32) + 12)
_MIN_CONTRAST = 0.015
_CONTRAST_SIGMAS = 3.75
_KEYPOINT_SPACING_SIGMAS = 5
_JPEG_QUALITY = 92


@dataclass(frozen=True, eq=False)
class Picture:
    """A `gray` thumbnail of an image, and `features` in the thumbnail's pixels."""

    gray: Gray
    features: Features

    @classmethod
    def from_gray(cls, gray: Gray, sides: Sequence[float], sigma: float = DEFAULT_SIGMA) -> Self:
        """Detect features in `gray` resized to each of `sides`, the first being the thumbnail's.

        A feature's `window` is the index of its side. See `detect_root_sift` for `sigma`.
        """
        thumbnail, levels = resize_to_side(gray, sides[0]), []
        for index, side in enumerate(sides):
            frames, descriptors = detect_picture_keypoints(
                resize_to_side(thumbnail, side) if index else thumbnail, thumbnail.shape, sigma
            )
            features = np.empty(len(frames), FEATURE_DTYPE)
            features["frame"], features["window"] = frames, index
            features["code"] = _load_vocabulary().encode_descriptors(descriptors)
            levels.append(features)
        return cls(thumbnail, np.concatenate(levels))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse the result of `to_bytes`."""
        tensors = safetensors.numpy.load(content)
        gray = np.asarray(cv2.imdecode(tensors["jpeg"], cv2.IMREAD_GRAYSCALE), np.uint8)
        return cls(gray, tensors["features"].view(FEATURE_DTYPE))

    def to_bytes(self) -> bytes:
        """Return the features, and the thumbnail as a JPEG, in safetensors format."""
        _, jpeg = cv2.imencode(".jpg", self.gray, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        return safetensors.numpy.save({"jpeg": jpeg, "features": self.features.view(np.uint8)})


def resize_to_side(gray: Gray, side: float) -> Gray:
    """Resize `gray` to the area of a square of `side`, keeping its aspect ratio."""
    scale = side / sqrt(gray.size)
    size = [max(1, round(length * scale)) for length in gray.shape[::-1]]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(gray, size, interpolation=interpolation), np.uint8)


def compute_resize_matrix(source_shape: Sequence[int], target_shape: Sequence[int]) -> Matrix:
    """Return the map from the pixels of an image to those of its resized copy."""
    y_scale, x_scale = np.divide(target_shape[:2], source_shape[:2])
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def subtract_local_mean(gray: Gray, sigma: float) -> NDArray[np.float32]:
    """Return the log brightness minus its local mean, which removes uneven lighting."""
    brightness = np.asarray(cv2.LUT(gray, _LOG_BRIGHTNESS), np.float32)
    return brightness - compute_local_mean(brightness, sigma)


def compute_local_mean(plane: NDArray[np.float32], sigma: float) -> NDArray[np.float32]:
    """Approximate a Gaussian blur of `sigma` by two box filters."""
    size = (2 * round(1.2 * sigma) + 1,) * 2
    return np.asarray(cv2.blur(cv2.blur(plane, size), size), np.float32)


def detect_picture_keypoints(
    gray: Gray, output_shape: tuple[int, ...], sigma: float = DEFAULT_SIGMA
) -> tuple[Frames, NDArray[np.float32]]:
    """Run `detect_root_sift` on the local contrast of `gray`.

    Otherwise a gilt frame takes the keypoints from a dark painting behind glass.
    """
    detail = subtract_local_mean(gray, _CONTRAST_SIGMAS * sigma)
    variance = compute_local_mean(detail**2, _CONTRAST_SIGMAS * sigma) + _MIN_CONTRAST**2
    normalized = (128 + 40 * detail / np.sqrt(variance)).clip(0, 255).astype(np.uint8)
    max_count = int(gray.size / (_KEYPOINT_SPACING_SIGMAS * sigma) ** 2) + 1
    return detect_root_sift(normalized, max_count, output_shape, sigma)


def mirror_features(features: Features) -> Features:
    """Return the features of the image after x is replaced by -x."""
    mirrored = features.copy()
    mirrored["frame"] = features["frame"] * (-1, 1, 1, -1) + (0, 0, 0, np.pi)
    mirrored["code"] *= _get_mirror_signs()
    return mirrored


@cache
def _load_vocabulary() -> Vocabulary:
    return Vocabulary.from_bytes(PICTURE_VOCABULARY_PATH.read_bytes())


@cache
def _get_mirror_signs() -> Codes:
    """Return -1 for each component of a code that mirroring negates, and 1 for the others.

    The vocabulary is fitted on descriptors and their mirror images, so it has no other components.
    """
    projection = _load_vocabulary().projection
    return np.asarray(np.sign((projection * projection[MIRROR_PERMUTATION]).sum(axis=0)), np.int8)
