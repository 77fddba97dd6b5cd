import shutil

import pytest

import artauth
from tests.craquelure.loans.support import (
    SEEDS,
    UNENROLLED_SEED,
    save_photograph,
    save_tinted,
    write_catalog,
)
from tests.craquelure.registry.support import get_surface


@pytest.fixture(scope="session")
def enrolled_registry(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outgoing")
    rows = []
    for (work, area), seed in SEEDS.items():
        save_tinted(directory / f"{seed}.png", get_surface(seed))
        details = f"Title of {work}", "Jan_Steen", "2026-03-14", 2.6, "Museum X", "=1+1"
        rows.append([f"{seed}.png", work, area, *details])
    header = "path work area title artist captured width_cm lender value"
    registry = tmp_path_factory.mktemp("enrolled") / "registry"
    artauth.fingerprint_images(write_catalog(directory / "outgoing.csv", header, rows), registry)
    return registry


@pytest.fixture(scope="session")
def returned_catalog(tmp_path_factory):
    """A shipment with each outcome. No photograph shows the hand of B-2."""
    directory = tmp_path_factory.mktemp("returned")
    save_photograph(directory / "intact.png", 0)
    save_photograph(directory / "damaged.png", 1, has_new_crack=True)
    save_photograph(directory / "unlabelled.png", 2)
    save_photograph(directory / "swapped.png", 4)
    save_photograph(directory / "stranger.png", UNENROLLED_SEED)
    save_photograph(directory / "misspelt.png", 4)
    save_tinted(directory / "blank.png", get_surface(0) * 0 + 128)
    (directory / "corrupt.png").write_bytes(b"not an image")
    works = {"intact": "A-1", "damaged": "A-1", "swapped": "B-2", "blank": "..", "corrupt": "A-1"}
    works |= {"unlabelled": "", "stranger": "", "misspelt": "Z-9", "absent": "A-1"}
    rows = [[f"{name}.png", work, "2027-01-07"] for name, work in works.items()]
    return write_catalog(directory / "returned.csv", "path work captured", rows)


@pytest.fixture(scope="session")
def checked_shipment(enrolled_registry, returned_catalog, tmp_path_factory):
    """A directory with `registry` and `out` after the check of the shipment, and its result."""
    directory = tmp_path_factory.mktemp("checked")
    registry = shutil.copytree(enrolled_registry, directory / "registry")
    result = artauth.verify_shipment(returned_catalog, registry, directory / "out", actor="Ana")
    return directory, result


@pytest.fixture
def registry(enrolled_registry, tmp_path):
    """A writable registry without checks."""
    return shutil.copytree(enrolled_registry, tmp_path / "registry")


@pytest.fixture
def checked_registry(checked_shipment, tmp_path):
    """A writable registry with the checks of the shipment."""
    return shutil.copytree(checked_shipment[0] / "registry", tmp_path / "registry")
