"""Areas, overviews and damage at enrolment, and their effect on later checks."""

import numpy as np
import pytest

from artauth import fingerprint_images, read_image, verify_work
from artauth.craquelure.filters import apply_blur, convert_to_gray, resize_image
from artauth.craquelure.registry import selection
from artauth.craquelure.simulation import camera, surfaces
from tests.craquelure.registry.support import get_surface

pytestmark = pytest.mark.slow


@pytest.fixture
def enrol_rows(save_image, registry, tmp_path):
    """A function that enrols a batch of (name, pixels, work, area), and returns its references."""

    def enrol(*rows):
        for name, pixels, *_ in rows:
            save_image(name, pixels)
        lines = [",".join((name, *cells)) for name, _, *cells in rows]
        (tmp_path / "batch.csv").write_text("\n".join(["path,work,area", *lines]))
        return fingerprint_images(tmp_path / "batch.csv", registry).references

    return enrol


def list_flags(references):
    return {
        name: [flag.kind for flag in item.flags] for name, item in references.items() if item.flags
    }


def photograph(gray, seed=1, side=220):
    return camera.simulate_second_photo(gray, seed, side=side)


def test_areas_are_placed_and_only_the_misfiled_one_is_flagged(
    data_directory, enrol_rows, registry_directory, save_image
):
    first, second = (
        convert_to_gray(read_image(path))[:900, :900]
        for path in sorted((data_directory / "craquelure" / "large").glob("*.*g"))
    )

    def photograph_at(gray, x, y, seed=0):
        return camera.simulate_second_photo(gray, seed, side=256, center=(x, y))

    references = enrol_rows(
        ("0-misfiled.png", photograph_at(second, 650, 250), "A", "hand"),
        ("a-left.png", photograph_at(first, 250, 300), "A", "left"),
        ("a-right.png", photograph_at(first, 650, 600), "A", "right"),
        ("a.png", resize_image(first, 0.3), "A", "Overview"),
        ("b-left.png", photograph_at(second, 250, 600), "B", "left"),
        ("b.png", resize_image(second, 0.5), "B", "overview"),
    )
    assert list_flags(references) == {"0-misfiled.png": ["other-work"]}
    outline = references["a-right.png"].placement.outline
    assert np.mean(outline, axis=0) == pytest.approx((0.3 * 650, 0.3 * 600), abs=3)

    def verify(work_id, gray):
        return verify_work(registry_directory, work_id, save_image("query.png", gray))

    result = verify("A", photograph_at(first, 650, 600, seed=1))
    assert (result.verdict, result.area, result.since_first) == ("match", "right", None)
    blurred = apply_blur(photograph_at(first, 650, 600, seed=1), 6).astype(np.uint8)
    assert verify("A", blurred).verdict == "inconclusive"
    assert verify("A", photograph_at(second, 650, 250, seed=1)).verdict != "match"
    assert verify("B", photograph_at(second, 650, 650)).verdict != "mismatch"
    assert verify("A", photograph(get_surface(9))).verdict == "inconclusive"  # It is too coarse.
    stranger = verify("B", photograph(get_surface(9)))
    assert (stranger.verdict, stranger.reference) == ("mismatch", None)


def test_stranger_is_a_mismatch_unless_other_areas_may_exist(
    enrol_rows, registry_directory, save_query, save_image
):
    enrol_rows(("0.png", get_surface(0), "A", ""), ("1.png", get_surface(1), "B", "sky"))
    assert verify_work(registry_directory, "A", save_query(9)).verdict == "mismatch"
    result = verify_work(registry_directory, "B", save_query(9))
    assert result.verdict == "inconclusive"
    assert result.reason.endswith("the enrolled areas are sky")
    blurred = save_image("blurred.png", apply_blur(get_surface(9), 4).astype(np.uint8))
    assert verify_work(registry_directory, "A", blurred).verdict == "inconclusive"


def test_other_surface_or_blank_under_an_area_name_gives_no_match(
    enrol_rows, registry, registry_directory, save_query
):
    rows = ("0.png", get_surface(0), "A", "sky"), ("1.png", get_surface(1), "A", "Sky")
    assert list_flags(enrol_rows(*rows)) == {"0.png": ["contradicts"], "1.png": ["contradicts"]}
    assert verify_work(registry_directory, "A", save_query(0)).verdict == "inconclusive"
    registry.store.set_withdrawn("A", True, reference="0.png", reason="another painting")
    assert verify_work(registry_directory, "A", save_query(1)).verdict == "match"

    blank = np.full((260, 260), 128, np.uint8)
    assert list_flags(enrol_rows(("blank.png", blank, "A", ""))) == {"blank.png": ["poor"]}
    rows = ("2.png", get_surface(2), "B", "sky"), ("blank.png", blank, "B", "sky")
    assert list_flags(enrol_rows(*rows)) == {"blank.png": ["poor", "contradicts"]}
    assert verify_work(registry_directory, "A", save_query(1)).reference == "1.png"


@pytest.mark.parametrize("is_new_capture", [True, False])
def test_damage_in_a_new_reference_counts_until_it_is_reviewed(
    enrol_rows, registry, registry_directory, save_image, is_new_capture
):
    damaged, _ = surfaces.add_crack(get_surface(0), (90, 100), (170, 150))
    enrol_rows(("old.png", get_surface(0), "A", "sky"))
    new = camera.simulate_capture(np.random.default_rng(0), damaged) if is_new_capture else damaged
    assert list_flags(enrol_rows(("new.png", new, "A", "sky"))) == {"new.png": ["damaged"]}
    (check,) = registry.store.read_work("A").checks
    assert (check.kind, len(check.verification.new_cracks)) == ("enrolment", 1)

    query = save_image("query.png", photograph(damaged))
    result = verify_work(registry_directory, "A", query)
    assert (result.reference, result.findings, result.damage) == ("new.png", [], "found")
    assert (result.since_first.reference, len(result.since_first.new_cracks)) == ("old.png", 1)

    numbers = [finding.number for finding in check.verification.findings]
    registry.store.review_findings("A", check.number, numbers, "confirmed", "from the last loan")
    result = verify_work(registry_directory, "A", query)
    assert (result.damage, result.since_first.damage, result.flags) == ("none", "found", [])


@pytest.mark.parametrize(("area", "is_withdrawn"), [("sky", True), ("sky retake", False)])
def test_replacing_a_reference_does_not_absorb_damage(
    enrol_rows, registry, registry_directory, save_image, area, is_withdrawn
):
    damaged, _ = surfaces.add_crack(get_surface(0), (90, 100), (170, 150))
    enrol_rows(("old.png", get_surface(0), "A", "sky"))
    registry.store.set_withdrawn("A", is_withdrawn, reference="old.png", reason="to be replaced")
    new = camera.simulate_capture(np.random.default_rng(0), damaged)
    assert list_flags(enrol_rows(("new.png", new, "A", area))) == {"new.png": ["damaged"]}
    query = save_image("query.png", photograph(damaged))
    assert verify_work(registry_directory, "A", query).damage == "found"
    registry.store.resolve_flags("A", "new.png", "from the last loan")
    assert verify_work(registry_directory, "A", query).damage == "none"


def test_many_references_need_few_comparisons(
    enrol_rows, registry_directory, save_query, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    repeats = [camera.simulate_capture(rng, get_surface(0)) for _ in range(5)]
    enrol_rows(
        *[(f"sky-{index}.png", gray, "A", "sky") for index, gray in enumerate(repeats)],
        *[(f"{seed}.png", get_surface(seed), "A", f"area {seed}") for seed in (1, 2, 3)],
    )
    calls, compare = [], selection.compare_at_estimate
    monkeypatch.setattr(
        selection, "compare_at_estimate", lambda *values: calls.append(1) or compare(*values)
    )
    assert (verify_work(registry_directory, "A", save_query(2)).area, len(calls)) == ("area 2", 1)
    result = verify_work(registry_directory, "A", save_query(0))
    assert (result.reference, result.since_first.reference) == ("sky-4.png", "sky-0.png")
    assert len(calls) == 2
    assert "own capture" in verify_work(registry_directory, "A", tmp_path / "sky-2.png").reason
