from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from artauth import compare_images
from tests.similarity.reference import (
    WINDOWS,
    assert_matches_reference,
    compute_reference_ssim,
    create_difficult_images,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("size", [11, 12, 29, 95, 96, 101, 224, 333])
def test_scores_match_scikit_image(window, size):
    assert_matches_reference(create_difficult_images(size), window, device="gpu")


def test_largest_size_matches_scikit_image():
    assert_matches_reference(create_difficult_images(2048)[[0, 3]], "gaussian", device="gpu")


def test_concurrent_blocks_with_partial_tiles_match_scikit_image():
    rng = np.random.default_rng(0)
    base = create_difficult_images(97)[0] // 2
    images = base + rng.integers(0, rng.integers(2, 128, (700, 1, 1, 1)), (700, 97, 97, 3), "u1")
    blocks = [(images[:300], None), (images[:129], images[129:]), (images[5:], images[:5])] * 4
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda block: compare_images(*block, device="gpu"), blocks)
    for (a, b), (ssim, mse) in zip(blocks, results, strict=True):
        b = a if b is None else b
        for i, j in [*rng.integers(ssim.shape, size=(10, 2)), (-1, -1), (0, -1), (-1, 0)]:
            expected_ssim = compute_reference_ssim(a[i], b[j], "gaussian")
            assert ssim[i, j] == pytest.approx(expected_ssim, abs=1e-5)
            assert mse[i, j] == np.mean((a[i].astype(float) - b[j]) ** 2)
