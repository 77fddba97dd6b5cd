"""Detect SIFT keypoints, and define the records that store them."""

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.features.vocabulary import CODE_LENGTH

DEFAULT_SIGMA = 1.6
FRAME_LENGTH = 4
DESCRIPTOR_LENGTH = 128
FEATURE_DTYPE = np.dtype(
    [("frame", np.float32, FRAME_LENGTH), ("window", np.int32), ("code", np.int8, CODE_LENGTH)]
)
Frames = NDArray[np.float32]
"""One row per keypoint: x, y and size in pixels, and the angle in radians."""
Features = NDArray[np.void]
"""Records of `FEATURE_DTYPE`, sorted by window. Fingerprint files store these field names.

`frame` is a row of `Frames`, `window` is the index of the window that contains the keypoint, and
`code` is its projected descriptor.
"""


def detect_root_sift(
    gray: NDArray[np.uint8],
    max_count: int,
    output_shape: tuple[int, ...],
    sigma: float = DEFAULT_SIGMA,
) -> tuple[Frames, NDArray[np.float32]]:
    """Return the frames and RootSIFT descriptors of the `max_count` strongest keypoints.

    The frames are in the pixels of `gray` resized to the (height, width) `output_shape`. A
    smaller `sigma`, the blur of the first scale, gives more keypoints in less time for each.
    """
    sift = cv2.SIFT.create(
        max_count, contrastThreshold=0.02, sigma=sigma, enable_precise_upscale=True
    )
    points, sift_descriptors = sift.detectAndCompute(gray, None)
    frames = np.array([(*point.pt, point.size, point.angle) for point in points])
    frames = frames.reshape(-1, FRAME_LENGTH)
    frames[:, 3] = np.radians(frames[:, 3])
    descriptors = np.array(sift_descriptors if points else [], "f4").reshape(-1, DESCRIPTOR_LENGTH)
    root_descriptors = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1))
    return rescale_frames(frames.astype(np.float32), gray.shape, output_shape), root_descriptors


def rescale_frames(
    frames: Frames, source_shape: tuple[int, ...], target_shape: tuple[int, ...]
) -> Frames:
    """Convert `frames` in place from the pixels of one image size to those of another."""
    ratios = np.divide(target_shape, source_shape)[::-1]
    frames[:, :2] = (frames[:, :2] + 0.5) * ratios - 0.5
    frames[:, 2] *= ratios.mean()
    return frames
