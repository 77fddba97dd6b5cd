"""Options and environment variables that `cracks` and `verify` must reject or ignore."""

import pytest

import artauth
from artauth import InputError
from artauth.craquelure.model import DEFAULT_MODEL_DIRECTORY
from artauth.craquelure.simulation import surfaces


@pytest.fixture
def image_path(save_image):
    return save_image("a.png", surfaces.generate_cracked_surface(0, 100, 200))


@pytest.mark.parametrize("option", [{"codes": True}, {"model": DEFAULT_MODEL_DIRECTORY}])
def test_deterministic_extractor_rejects_model_options(image_path, tmp_path, option):
    with pytest.raises(InputError, match="--deterministic uses no model"):
        artauth.map_cracks(image_path, tmp_path / "out", deterministic=True, **option)


@pytest.mark.slow
def test_verify_does_not_connect_to_ray(image_path, tmp_path, forbid_ray):
    artauth.verify_images(image_path, image_path, tmp_path / "out")
    assert (tmp_path / "out/verification.json").exists()
