"""The choice among several references of one work."""

import numpy as np
import pytest
from PIL import Image

from artauth import fingerprint_images, verify_work
from artauth.craquelure.matching.verdict import Comparison
from artauth.craquelure.registry.comparisons import select_best_comparison
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.schemas import Flag
from artauth.craquelure.simulation import camera, surfaces


def parse_comparison(description):
    """Build a reference and its comparison from "BATCH DATE VERDICT [disputed]"."""
    batch, captured, verdict, *flag_details = description.split()
    reference = Reference(
        work="W",
        image=f"{flag_details}",
        sha256="",
        width=1,
        height=1,
        enrolled_by="",
        enrolled_at=f"202{batch}-01-01T00:00Z",
        captured=captured.strip("-") or None,
        flags=[Flag(kind="contradicts", detail=detail) for detail in flag_details],
    )
    return reference, Comparison(verdict)


@pytest.mark.parametrize(
    ("descriptions", "expected_verdict"),
    [
        ("0 2019 mismatch, 1 2020 match", "inconclusive"),
        ("0 2019 match, 1 2020 mismatch", "match"),
        ("0 2020 match, 1 2019 mismatch", "inconclusive"),
        ("0 2019 match, 0 2020 mismatch", "match"),
        ("0 2019 match, 0 2019-06 mismatch", "inconclusive"),
        ("0 - match, 0 - mismatch disputed", "inconclusive"),
        ("0 - match, 1 - mismatch disputed, 2 - match", "match"),
        ("0 - mismatch, 0 - match", "match"),  # One reference, with two alignments.
    ],
)
def test_only_an_older_match_overrides_a_mismatch(descriptions, expected_verdict):
    comparisons = [*map(parse_comparison, descriptions.split(", "))]
    matched = [reference for reference, comparison in comparisons if comparison.verdict == "match"]
    best_reference, best_comparison = select_best_comparison(comparisons)
    assert (best_reference, best_comparison.verdict) == (matched[-1], expected_verdict)


@pytest.mark.slow
def test_verify_uses_the_newest_reference_and_its_scale(save_image, registry_directory, tmp_path):
    surface_2020 = surfaces.generate_cracked_surface(3, 400, 400)
    surface_2025, _ = surfaces.add_crack(surface_2020, (120, 120), (200, 150))
    surface_now, _ = surfaces.add_crack(surface_2025, (140, 260), (240, 260))
    rng = np.random.default_rng(0)
    save_image("2020.png", surface_2020)
    save_image("2025.png", camera.simulate_capture(rng, np.rot90(surface_2025), degradation=0.2))
    work_id = 'SK/"A" ../\\ 北斎 =1'
    rows = "".join(f"{year}.png\t{work_id}\t{year}-05-01\t8\n" for year in (2025, 2020))
    (tmp_path / "works.tsv").write_text("path\twork\tcaptured\twidth_cm\n" + rows)
    fingerprint_images(tmp_path / "works.tsv", registry_directory)

    query = save_image("query.png", camera.simulate_second_photo(surface_now, 1, side=300))
    result = verify_work(registry_directory, work_id, query)
    assert (result.work, result.reference) == (work_id, "2025.png")
    assert sum(crack.length_mm for crack in result.new_cracks) == pytest.approx(20, rel=0.2)


@pytest.mark.slow
def test_newer_detail_does_not_hide_damage_elsewhere(save_image, registry, registry_directory):
    scan = surfaces.generate_cracked_surface(4, 700, 700)
    detail = camera.simulate_second_photo(scan, 0, side=200)
    fingerprint_images(save_image("scan.png", scan), registry, work="W")
    fingerprint_images(save_image("detail.png", detail), registry, work="W")
    damaged, _ = surfaces.add_crack(scan, (150, 200), (230, 150))
    query = save_image("query.png", camera.simulate_second_photo(damaged, 1, side=600))
    result = verify_work(registry_directory, "W", query)
    assert (result.reference, result.damage) == ("scan.png", "found")


@pytest.mark.slow
def test_damage_across_overlapping_references_is_counted_once(
    save_image, registry_directory, tmp_path
):
    surface = surfaces.generate_cracked_surface(5, 400, 900)
    references = [
        save_image("left.png", surface[:, :520]),
        save_image("right.png", surface[:, 380:]),
    ]
    fingerprint_images(references, registry_directory, work="W")
    crack_offsets = [100, 420, 700]
    for x in crack_offsets:
        surface, _ = surfaces.add_crack(surface, (x, 150), (x + 60, 230))
    query = save_image("query.png", camera.simulate_capture(np.random.default_rng(0), surface))

    result = verify_work(registry_directory, "W", query, tmp_path / "out")
    assert {result.reference, *result.other_references} == {"left.png", "right.png"}
    assert sorted(crack.x for crack in result.new_cracks) == pytest.approx(crack_offsets, abs=12)
    assert 0.95 < result.compared <= 1
    mask = np.asarray(Image.open(tmp_path / "out" / "new-cracks.png"))
    assert [mask[:, x : x + 60].any() for x in (100, 260, 420, 700)] == [True, False, True, True]
