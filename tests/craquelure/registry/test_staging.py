"""Catalogue values and unusable images during enrolment."""

import shutil
from datetime import date, timedelta

import pytest

from artauth import InputError, fingerprint_images
from artauth.craquelure.registry.dates import normalize_capture_date
from artauth.craquelure.simulation import surfaces
from artauth.io.storage import StoragePath
from tests.support import read_csv


@pytest.fixture
def image_path(save_image):
    return save_image("a.png", surfaces.generate_cracked_surface(0, 100, 200))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2019", "2019"),
        ("February 2020", "2020-02"),
        ("14.03.2020", "2020-03-14"),
        ("2020-01-02", "2020-01-02"),
        ("2020-12-31 00:00:00", "2020-12-31"),
        ("2021:03:14 17:05:00", "2021-03-14T17:05:00"),
    ],
)
def test_capture_date_keeps_its_precision(text, expected):
    assert normalize_capture_date(text) == expected


@pytest.mark.parametrize(
    "text", ["02/01/2025", "14/03/70", "soon", f"{date.today() + timedelta(3)}"]
)
def test_ambiguous_or_future_capture_date_is_rejected(text):
    with pytest.raises(InputError, match="not an unambiguous past date"):
        normalize_capture_date(text)


@pytest.mark.slow
def test_corrected_catalog_amends_the_record(reference_directory, registry, registry_directory):
    def enrol_catalog(captured, width_cm):
        catalog = reference_directory / "works.csv"
        catalog.write_text(
            f"path;captured;width_cm\n0.png;{captured};{width_cm}\n"
            "1.png;02/01/2025;\n2.png;14/03/70;\n3.png;February 2020;\n"
        )
        return fingerprint_images(catalog, registry)

    result = enrol_catalog("n/a", 26)
    assert (result.record.skipped, result.references["3.png"].captured) == (2, "2020-02")
    assert "not an unambiguous past date" in (registry_directory / "skipped.csv").read_text()
    enrol_catalog("14.03.2020", "2,6")
    (reference,) = registry.store.read_work("0.png").references
    assert (reference.captured, reference.mm_per_px) == ("2020-03-14", 0.1)
    assert "mm_per_px was 1.0" in reference.flags[0].detail


@pytest.mark.slow
def test_scale_is_amended_only_if_the_catalog_contradicts_it(image_path, registry, tmp_path):
    catalog = tmp_path / "list.csv"
    for size, expected_scale, expected_count in ("2,", 0.1, 0), ("2,1.05", 0.1, 0), ("4,2", 0.2, 1):
        catalog.write_text(f"path,width_cm,height_cm\n{image_path.name},{size}\n")
        reference = fingerprint_images(catalog, registry).references["a.png"]
        assert reference.mm_per_px == expected_scale
        assert sum(flag.kind == "amended" for flag in reference.flags) == expected_count


@pytest.mark.slow
def test_image_with_swapped_size_is_skipped(image_path, registry, registry_directory, tmp_path):
    shutil.copy(image_path, tmp_path / "swapped.png")
    catalog = tmp_path / "list.csv"
    catalog.write_text("path,width_cm,height_cm\na.png,2,1\nswapped.png,1,2\n")
    references = fingerprint_images(catalog, registry).references
    assert {name: reference.mm_per_px for name, reference in references.items()} == {"a.png": 0.1}
    (skipped,) = read_csv(registry_directory / "skipped.csv")
    assert "1 x 2 cm is not the shape of its 200 x 100 pixels" in skipped["reason"]


@pytest.mark.slow
def test_image_without_read_permission_is_skipped(
    image_path, registry, registry_directory, tmp_path, monkeypatch
):
    def open_unless_denied(path):  # File modes do not restrict root.
        if path.name == "denied.png":
            raise PermissionError(path.path)
        return open_file(path)

    open_file, denied_path = StoragePath.open, shutil.copy(image_path, tmp_path / "denied.png")
    monkeypatch.setattr(StoragePath, "open", open_unless_denied)
    assert [*fingerprint_images([image_path, denied_path], registry).references] == ["a.png"]
    expected = [{"path": "denied.png", "reason": "permission denied"}]
    assert read_csv(registry_directory / "skipped.csv") == expected
