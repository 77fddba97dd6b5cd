"""Independent SSIM values and difficult images. Imports nothing that a GPU image lacks."""

from itertools import combinations

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity

from artauth import compare_images

WINDOWS = ["gaussian", "uniform"]


def compute_reference_ssim(a, b, window):
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return structural_similarity(a, b, channel_axis=2, **(wang if window == "gaussian" else {}))


def create_difficult_images(size):
    """Return smooth, noisy, periodic and flat images, whose rounding errors differ in kind."""
    noise = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
    smooth = (8 * gaussian_filter(noise - 128.0, (2, 2, 0)) + 128).clip(0, 255).astype(np.uint8)
    rows, columns, _ = np.indices(noise.shape)
    halves, checks = (255 * m.astype(np.uint8) for m in (rows < size // 2, (rows + columns) % 2))
    flat = [np.full_like(noise, gray) for gray in (0, 1, 100, 254, 255)]
    textured = [smooth, 255 - smooth, noise, noise // 128 * 255, halves, halves | 3]
    return np.stack([*textured, checks, checks // 3, *flat])


def assert_matches_reference(images, window, **options):
    ssim, mse = compare_images(images, window=window, **options)
    for i, j in combinations(range(len(images)), 2):
        expected_ssim = compute_reference_ssim(images[i], images[j], window)
        assert ssim[i, j] == pytest.approx(expected_ssim, abs=1e-5)
        assert mse[i, j] == np.mean((images[i].astype(float) - images[j]) ** 2)
    assert np.array_equal(ssim, ssim.T)
    assert (np.diag(ssim) == 1).all()
