import pytest

from artauth.datasets.synthetic import STYLES, generate_painting


@pytest.fixture(scope="session")
def composite_pixels():
    """A 480 x 360 image whose right half has the style of `tile_model`'s target."""
    pixels = generate_painting(STYLES["synthetic-dabs"], 7)
    pixels[:, 240:] = generate_painting(STYLES["synthetic-swirls"], 8)[:, 240:]
    return pixels
