import numpy as np
import pytest
import torch

from artauth.attribution.settings import Hyperparameters
from artauth.attribution.training.augmentation import apply_random_affine


@pytest.mark.slow
def test_random_affine_rotates_zooms_and_mirrors():
    torch.manual_seed(0)
    pixels = torch.zeros(400, 101, 101, 3, dtype=torch.uint8)
    pixels[:, 29:32, 49:52, 0] = 255  # A red marker 20 pixels above the center.
    pixels[:, 49:52, 69:72, 1] = 255  # A green marker 20 pixels to its right.
    warped = apply_random_affine(pixels).numpy()
    y, x = np.mgrid[-50:51, -50:51]
    centroids = np.einsum("yx,nyxc->cn", x - 1j * y, warped[..., :2])
    top_marker, right_marker = centroids / warped[..., :2].sum((1, 2)).T
    degrees, zoom = np.angle(top_marker / 1j, deg=True), abs(top_marker) / 20
    assert (degrees.min(), degrees.max()) == pytest.approx((-90, 90), abs=3)
    assert (zoom.min(), zoom.max()) == pytest.approx((1, 2), abs=0.03)
    assert ((top_marker / right_marker).imag > 0).mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("recipe", "image_count", "worker_count", "on_gpu", "expected"),
    [
        ("finetune", 3000, 1, True, 32),
        ("finetune", 14_000, 1, True, 128),
        ("finetune", 500_000, 2, True, 512),
        ("finetune", 500_000, 4, False, 64),
        ("paper", 500_000, 1, True, 128),
    ],
)
def test_default_batch_size(recipe, image_count, worker_count, on_gpu, expected):
    hyperparameters = Hyperparameters.from_options(recipe)
    assert hyperparameters.select_batch_size(image_count, worker_count, on_gpu=on_gpu) == expected
