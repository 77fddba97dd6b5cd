import os

import pytest
from PIL import Image

from artauth.craquelure.simulation import camera, surfaces
from tests.support import ARTAUTH_COMMAND, ServiceProcess


@pytest.fixture(scope="package")
def service(artist_model, tile_model, tmp_path_factory):
    """Run `artauth serve` with every model, the write key `w-key` and the read key `r-key`."""
    directory = tmp_path_factory.mktemp("service")
    (directory / "artists").symlink_to(artist_model)
    command = [
        *ARTAUTH_COMMAND, "serve", "--artists", directory / "artists", "--tiles", tile_model,
        "--registry", directory / "registry", "--state", directory / "state",
    ]  # fmt: skip
    environment = os.environ | {"ARTAUTH_API_KEYS": "registrar:write:w-key visitor:read:r-key"}
    with ServiceProcess(command, environment, "w-key") as service:
        service.directory, service.registry_directory = directory, directory / "registry"
        yield service


@pytest.fixture
def create_image_pair(tmp_path):
    """Return a function that writes a surface, and a second photo with a new 100-pixel crack."""

    def write_images(seed):
        before = surfaces.generate_cracked_surface(seed, 420, 420)
        damaged, _ = surfaces.add_crack(before, (160, 200), (240, 260))
        after = camera.simulate_second_photo(damaged, 1, side=320)
        paths = tmp_path / f"before-{seed}.png", tmp_path / f"after-{seed}.png"
        for path, gray in zip(paths, (before, after), strict=True):
            Image.fromarray(gray).save(path)
        return paths

    return write_images
