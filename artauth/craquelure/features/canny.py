"""The paper's deterministic extractor: log scale, bilateral filter, Canny, and ORB."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.filters import GrayArray, Mask

_MAX_ORB_FEATURES = 1500


class CannyResult(NamedTuple):
    """The mask of the cracks, and ORB's (x, y) points on it with their 32-byte descriptors."""

    crack_mask: Mask
    points: NDArray[np.float32]
    descriptors: NDArray[np.uint8]


def extract_cracks(gray: GrayArray) -> CannyResult:
    """Detect the cracks of `gray` with the Canny filter, and describe them with ORB.

    The paper gives no thresholds, so they are derived from the image's median gradient. Canny marks
    both edges of a crack, and a morphological closing fills the gap between them.
    """
    log_brightness = np.log1p(gray, dtype=np.float32)
    normalized = cv2.normalize(log_brightness, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    gradients = cv2.spatialGradient(cv2.bilateralFilter(normalized, 5, 40, 40))
    high_threshold = max(20, 3 * float(np.median(np.hypot(*gradients))))
    edges = cv2.Canny(*gradients, high_threshold / 2, high_threshold, L2gradient=True)
    closed_edges = cv2.morphologyEx(edges, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    keypoints, descriptors = cv2.ORB.create(_MAX_ORB_FEATURES).detectAndCompute(closed_edges, None)
    return CannyResult(
        closed_edges > 0,
        np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2),
        np.array(descriptors if keypoints else [], np.uint8).reshape(-1, 32),
    )
