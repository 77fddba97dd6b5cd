"""Fit the projection of picture descriptors: `python -m benchmarks.picture_vocabulary DIRECTORY`.

The shipped one was fitted on generated images, which no benchmark uses as queries. Stored picture
features depend on it, so a new one also needs new names for the files that hold them.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth import read_image
from artauth.craquelure.training.projection import fit_discriminant_projection
from artauth.features import pictures
from artauth.features.homography import get_corners, transform_points
from artauth.features.vocabulary import CODE_LENGTH, Vocabulary
from benchmarks.copies import convert_to_monochrome, degrade_picture

_IMAGE_COUNT = 300
_SIDE = 128


def sample_descriptor_pairs(path: Path, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return (n, 2, 128) descriptors of the same keypoints in an image and in a warped copy."""
    pixels = read_image(path)
    original = pictures.resize_to_side(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _SIDE)
    degraded = convert_to_monochrome(degrade_picture(pixels, rng), rng)[..., 0].copy()
    copy = pictures.resize_to_side(degraded, _SIDE * rng.uniform(0.6, 1.4))
    corners = get_corners(copy.shape).astype(np.float32)
    offsets = rng.normal(0, 0.06 * len(copy), corners.shape).astype(np.float32)
    warp = cv2.getPerspectiveTransform(corners, corners + offsets)
    copy = cv2.warpPerspective(copy, warp, copy.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    matrix = warp @ pictures.compute_resize_matrix(original.shape, copy.shape)
    frames, descriptors = pictures.detect_picture_keypoints(original, original.shape)
    copy_frames, copy_descriptors = pictures.detect_picture_keypoints(copy, copy.shape)
    nearest = (descriptors @ copy_descriptors.T).argmax(axis=1)
    errors = transform_points(matrix, frames[:, :2]) - copy_frames[nearest, :2]
    pairs = np.stack([descriptors, copy_descriptors[nearest]], axis=1)
    return pairs[np.linalg.norm(errors, axis=1) < 2]


def main() -> None:
    """Fit the vocabulary on the images in the first argument, and replace the shipped one."""
    rng = np.random.default_rng(0)
    paths = sorted(Path(sys.argv[1]).glob("*.jpg"))[:_IMAGE_COUNT]
    pairs = np.concatenate([sample_descriptor_pairs(path, rng) for path in paths])
    pairs = np.concatenate([pairs, pairs[..., pictures.MIRROR_PERMUTATION]]).astype(float)
    mean, projection = fit_discriminant_projection(pairs, CODE_LENGTH)
    vocabulary = Vocabulary(mean.astype(np.float32), projection)
    pictures.PICTURE_VOCABULARY_PATH.write_bytes(vocabulary.to_bytes())


if __name__ == "__main__":
    main()
