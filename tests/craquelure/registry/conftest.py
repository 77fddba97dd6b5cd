import shutil

import pytest
from PIL import Image

from artauth import fingerprint_images, open_record_store, open_registry, verify_work
from artauth.craquelure.simulation import camera, surfaces
from tests.craquelure.registry.support import get_surface


@pytest.fixture
def registry_directory(tmp_path):
    return tmp_path / "registry"


@pytest.fixture
def registry(registry_directory):
    """An empty, open registry. Passing it avoids restarting Milvus Lite for each call."""
    with open_registry(registry_directory, create=True) as opened_registry:
        yield opened_registry


@pytest.fixture
def reference_directory(save_image, tmp_path):
    """A directory with the surfaces of seeds 0 to 3, as `SEED.png`."""
    for seed in range(4):
        save_image(f"references/{seed}.png", get_surface(seed))
    return tmp_path / "references"


@pytest.fixture
def save_query(save_image):
    """A function that saves a second photograph of the surface of `seed`, and returns its path."""
    return lambda seed: save_image(
        f"queries/{seed}.jpg", camera.simulate_second_photo(get_surface(seed), 5, side=208)
    )


@pytest.fixture(scope="session")
def loan_template(tmp_path_factory):
    """A `registry` of the works SK-A-1 and SK-B-2, and `intact.png` and `damaged.png` of one sky.

    SK-A-1 has one check, of `damaged.png`, and the reference `misfiled.png`, of SK-B-2's sea.
    """
    directory = tmp_path_factory.mktemp("loan")
    damaged, _ = surfaces.add_crack(get_surface(0), (90, 100), (170, 150))
    for name, gray in {
        "sky": get_surface(0),
        "sea": get_surface(1),
        "misfiled": camera.simulate_second_photo(get_surface(1), 1, side=220),
        "intact": camera.simulate_second_photo(get_surface(0), 5, side=208),
        "damaged": camera.simulate_second_photo(damaged, 5, side=208),
    }.items():
        Image.fromarray(gray).save(directory / f"{name}.png")
    header = "path,work,area,title,artist,captured,width_cm,Lender,Notes\n"
    (directory / "first.csv").write_text(
        f"{header}sky.png,SK-A-1,sky,Harbour,Émile Bernard,2020-03-14,2.6,Musée X,\n"
        "sea.png,SK-B-2,sea,Dunes,Jan Toorop,2020-03-15,2.6,Museum Y,Pendant of SK-A-1\n"
    )
    (directory / "second.csv").write_text(f"{header}misfiled.png,SK-A-1,sea,,,2021-05-01,,,\n")
    with open_registry(directory / "registry", create=True) as registry:
        for name in "first.csv", "second.csv":
            fingerprint_images(directory / name, registry)
    verify_work(directory / "registry", "SK-A-1", directory / "damaged.png")
    return directory


@pytest.fixture
def loan(loan_template, tmp_path):
    """A writable copy of `loan_template`."""
    return shutil.copytree(loan_template, tmp_path / "loan")


@pytest.fixture
def store(loan):
    return open_record_store(loan / "registry")
