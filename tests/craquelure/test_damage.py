import json
import sys
from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image

from artauth import read_image
from artauth.cli.main import app
from artauth.craquelure.damage import color_image, detection
from artauth.craquelure.damage.labels import Label
from artauth.craquelure.damage.measurement import (
    extract_findings,
    join_crack_segments,
    list_unassessed_areas,
)
from artauth.craquelure.damage.warping import ColorPair
from artauth.craquelure.filters import apply_blur, convert_to_gray, dilate_mask
from artauth.craquelure.model import CrackModel
from artauth.craquelure.photo import Photo
from artauth.craquelure.schemas import Verification
from artauth.craquelure.simulation import camera, damage, surfaces
from artauth.craquelure.verification import assess_images, verify_images
from artauth.imaging.reader import Box
from benchmarks.damage import count_losses, photograph_change

SIDE = 280
FLAKE = np.array([[120, 120], [146, 124], [142, 148], [123, 142]])
FLAKE_AREA = 560


@pytest.fixture(scope="module", params=["synthetic", "real"])
def surface(request):
    """A square of cracked paint in RGB, as floats."""
    if request.param == "synthetic":
        return tint_gray(surfaces.generate_cracked_surface(1, SIDE, SIDE))
    directory = request.getfixturevalue("data_directory") / "craquelure" / "rephotographed"
    pixels = read_image(directory / "pearl_e.jpg")[900 : 900 + SIDE, 560 : 560 + SIDE]
    return pixels * np.float32(150 / np.median(pixels))


@pytest.fixture
def assess_arrays(save_image):
    """A function that saves a reference and a query as TIFF files, and assesses them."""

    def assess_pair(reference, query):
        paths = save_image("a.tif", quantize(reference)), save_image("b.tif", quantize(query))
        return assess_images(*paths)

    return assess_pair


def tint_gray(gray):
    return gray[..., None] * np.float32([1.1, 1, 0.8])


def quantize(pixels):
    return np.clip(pixels, 0, 255).round().astype(np.uint8)


def add_noise(pixels, seed):
    return quantize(pixels + np.random.default_rng(seed).normal(0, 2, (*pixels.shape[:2], 1)))


def fill_flake(surface, gray_level):
    return cv2.fillPoly(surface.copy(), [FLAKE], (gray_level,) * 3)


def draw_disk(radius, edge_sigma):
    disk = cv2.circle(np.zeros((SIDE, SIDE), np.float32), (SIDE // 2,) * 2, radius, 1, -1)
    return apply_blur(disk, edge_sigma)[..., None]


def label_exposures(before, after):
    """Return the labels of two aligned exposures, of which the second is slightly softer."""
    query = add_noise(apply_blur(after.clip(0, 255), 0.5), 1)
    return detection.label_pair(
        ColorPair(add_noise(before, 0), query, np.ones(after.shape[:2], bool))
    )


def find_damage(before, after):
    label_map = label_exposures(before, after)
    join_crack_segments(label_map, 1)
    return [item.finding for item in extract_findings(label_map, 1, None)]


def list_kinds(findings):
    return [finding.kind for finding in findings]


class TestLosses:
    @pytest.mark.parametrize("gray_level", [20, 255])
    def test_flake_is_reported_with_its_area(self, surface, gray_level):
        (loss,) = find_damage(surface, fill_flake(surface, gray_level))
        assert (loss.kind, loss.area_px) == ("loss", pytest.approx(FLAKE_AREA, rel=0.2))

    @pytest.mark.parametrize("has_dark_detail", [False, True])
    def test_white_flake_on_pale_paint_is_not_glare(self, surface, has_dark_detail):
        pale = 255 * (surface / surface.max()) ** 0.3 * 0.88
        before = fill_flake(pale, 60) if has_dark_detail else pale
        (loss,) = find_damage(before, fill_flake(pale, 255))
        assert (loss.kind, loss.area_px) == ("loss", pytest.approx(FLAKE_AREA, rel=0.2))

    def test_dark_flake_on_saturated_white_paint_is_found(self, surface):
        white = surface * 2.4
        assert list_kinds(find_damage(white, fill_flake(white, 30))) == ["loss"]

    @pytest.mark.parametrize(("radius", "gray_level"), [(30, 3), (60, 3), (60, 45)])
    def test_large_dark_loss_is_one_patch(self, surface, radius, gray_level):
        (loss,) = find_damage(surface, surface + draw_disk(radius, 0.5) * (gray_level - surface))
        assert (loss.kind, loss.area_px) == ("loss", pytest.approx(np.pi * radius**2, rel=0.1))

    def test_pale_flake_on_the_border_is_not_a_shadow(self, surface):
        before, after = surface[130:], fill_flake(surface, 245)[130:]
        assert list_kinds(find_damage(before, after)) == ["loss"]

    def test_flake_inside_a_shadow_is_found(self, surface):
        shadowed = fill_flake(surface, 245)
        shadowed[:, :190] *= 0.6
        assert list_kinds(find_damage(surface, shadowed)) == ["loss"]


class TestColorChanges:
    @pytest.mark.parametrize("add_stain", [damage.add_brown_stain, damage.add_blue_stain])
    @pytest.mark.parametrize("light", [(1, 1, 1), (0.9, 0.75, 0.6)])
    def test_soft_stain_is_found_under_any_light(self, surface, add_stain, light):
        stained, opacity = add_stain(np.random.default_rng(1), surface)
        label_map = label_exposures(surface, stained * np.float32(light))
        assert (label_map[opacity > 0.6] == Label.STAIN).mean() > 0.9
        assert (label_map[opacity < 0.01] == Label.UNCHANGED).mean() > 0.9

    @pytest.mark.parametrize("order", [1, -1])
    def test_colors_that_a_monochrome_image_lacks_are_not_stains(self, surface, order):
        hues = [
            surfaces.generate_smooth_noise(np.random.default_rng(seed), SIDE, SIDE, 140)
            for seed in range(3)
        ]
        painting = surface * np.exp(0.05 * np.dstack(hues) + draw_disk(30, 4) * [-0.6, 0, 0.4])
        monochrome = np.dstack([painting @ [0.3, 0.59, 0.11]] * 3)
        assert find_damage(*(monochrome, painting)[::order]) == []

    def test_stain_on_gray_paint_is_found(self, surface):
        gray = np.dstack([surface[..., 1]] * 3)
        stained, _ = damage.add_brown_stain(np.random.default_rng(1), gray)
        assert list_kinds(find_damage(gray, stained)) == ["stain"]

    def test_crack_does_not_divide_a_stain(self, surface):
        stained = surface * (1 + draw_disk(40, 6) * np.float32([-0.2, -0.05, 0.3]))
        cracked = cv2.line(stained, (60, 200), (220, 80), (40,) * 3, 1, cv2.LINE_AA)
        assert list_kinds(find_damage(surface, cracked)) == ["new-crack", "stain"]

    def test_lighter_patch_of_another_hue_is_discolouration(self, surface):
        faded = surface * (1 + draw_disk(35, 5) * np.float32([-0.05, 0.2, 0.1]))
        assert list_kinds(find_damage(surface, faded)) == ["discolouration"]


class TestCracks:
    @pytest.mark.parametrize("seed", range(3))
    def test_long_crack_is_one_finding_with_its_length(self, surface, seed):
        cracked, _ = damage.add_crack(np.random.default_rng(seed), surface)
        (crack,) = find_damage(surface, cracked)
        assert (crack.kind, crack.length_px) == ("new-crack", pytest.approx(156, rel=0.1))

    @pytest.mark.parametrize("width", [5, 12])
    def test_wide_crack_is_one_finding_with_its_length(self, surface, width):
        (crack,) = find_damage(
            surface, cv2.line(surface.copy(), (60, 200), (220, 80), (30,) * 3, width)
        )
        assert (crack.kind, crack.length_px) == ("new-crack", pytest.approx(200, rel=0.1))

    def test_sharp_crack_on_soft_paint_is_not_blur(self, surface):
        soft = apply_blur(surface, 1.6)
        cracked = cv2.line(soft.copy(), (60, 200), (220, 80), (40,) * 3, 1, cv2.LINE_AA)
        assert list_kinds(find_damage(soft, cracked)) == ["new-crack"]

    def test_retouching_is_reported_as_missing_cracks(self):
        gray = surfaces.generate_cracked_surface(1, SIDE, SIDE)
        surface, smooth = tint_gray(gray), tint_gray(apply_blur(cv2.medianBlur(gray, 21), 4))
        findings = find_damage(surface, surface + draw_disk(55, 0.5) * (smooth - surface))
        assert set(list_kinds(findings)) == {"missing-crack"}

    @pytest.mark.parametrize(
        ("second_segment", "expected_lengths"),
        [
            ([(130, 50), (250, 50)], [240]),
            ([(99, 58), (190, 58)], [190]),
            ([(10, 70), (130, 70)], [120, 90]),
        ],
    )
    def test_only_collinear_segments_are_joined(self, second_segment, expected_lengths):
        label_map = np.ones((100, 300), np.uint8)
        for segment in [(10, 50), (100, 50)], second_segment:
            cv2.line(label_map, *segment, int(Label.NEW_CRACK), 2)
        join_crack_segments(label_map, 1)
        lengths = [item.finding.length_px for item in extract_findings(label_map, 1, None)]
        assert lengths == pytest.approx(expected_lengths, abs=4)


class TestLight:
    @pytest.mark.parametrize("is_in_reference", [False, True])
    @pytest.mark.parametrize(
        ("change_light", "cause"),
        [(damage.add_shadow, "shadow"), (damage.add_glare, "glare"), (damage.add_blur, "blur")],
    )
    def test_hidden_area_is_listed_and_is_not_damage(
        self, surface, change_light, cause, is_in_reference
    ):
        changed, _ = change_light(np.random.default_rng(2), surface)
        label_map = label_exposures(*(surface, changed)[:: -1 if is_in_reference else 1])
        assert extract_findings(label_map, 1, None) == []
        assert cause in {area.cause for area in list_unassessed_areas(label_map)}

    @pytest.mark.parametrize(
        "change_light",
        [
            partial(damage.change_exposure, stops=1),
            partial(damage.change_exposure, stops=-2),
            lambda surface: 1.1 * surface.mean() * (surface / surface.mean()) ** 1.4,
            lambda surface: surface * (1 - 0.45 * draw_disk(60, 14)),
        ],
        ids=["overexposed", "underexposed", "varnish removed", "soft shadow"],
    )
    def test_change_of_light_is_not_damage(self, surface, change_light):
        assert find_damage(surface, change_light(surface)) == []

    def test_cracks_below_the_reference_resolution_are_not_new(self, surface):
        assert find_damage(apply_blur(surface, 1.5), surface) == []

    def test_unchanged_surface_is_examined_throughout(self, surface):
        assert (label_exposures(surface, surface) == Label.UNCHANGED).mean() > 0.98


@pytest.mark.slow
class TestVerification:
    def test_command_measures_masks_and_reports_each_finding(
        self, save_image, capfd, monkeypatch, tmp_path
    ):
        gray = surfaces.generate_cracked_surface(1, 520, 520)
        cracked, crack = surfaces.add_crack(gray, (190, 350), (310, 260))
        view = camera.sample_view_matrix(np.random.default_rng(0), (260, 260), 400, 1.3)
        flake = cv2.circle(np.zeros_like(gray), (250, 200), 12, 1, -1)
        query = add_noise(tint_gray(camera.render_view(np.where(flake, 20, cracked), view, 400)), 0)
        paths = save_image("a.png", quantize(tint_gray(gray))), save_image("b.png", query)
        monkeypatch.setattr(sys, "stdout", sys.stdout)  # The command redirects it.
        arguments = [*map(str, paths), "--px-per-cm", "100", "--out", str(tmp_path / "out")]

        assert app(["verify", *arguments, "--json"], standalone_mode=False) == 4

        row = json.loads(capfd.readouterr().out)
        (new_crack,), (loss,) = row["new_cracks"], row["losses"]
        assert (new_crack["number"], new_crack["length_mm"]) == (1, pytest.approx(15, rel=0.05))
        assert (loss["number"], loss["area_mm2"]) == (2, pytest.approx(4.5, rel=0.2))
        assert row["mm_per_px"] == pytest.approx(0.1 / 1.3, rel=0.04)
        for name, opacity in {"new-cracks.png": crack, "changes.png": crack + flake}.items():
            actual_mask = np.asarray(Image.open(tmp_path / "out" / name)) > 0
            expected_mask = camera.render_view(opacity, view, 400) > 0.3
            assert dilate_mask(actual_mask, 2)[expected_mask].mean() > 0.9
            assert dilate_mask(expected_mask, 4)[actual_mask].mean() > 0.9
        report = (tmp_path / "out" / "report.html").read_text()
        assert "1. New crack, 1" in report
        assert "2. Loss, 4." in report

    def test_flake_is_found_in_the_second_exposure_of_a_fixed_rig(self, surface, assess_arrays):
        assessment = assess_arrays(add_noise(surface, 0), add_noise(fill_flake(surface, 20), 1))
        result = assessment.verification
        assert (result.verdict, list_kinds(result.findings)) == ("match", ["loss"])

    def test_stain_is_found_through_another_camera_and_shown_in_color(self, surface, assess_arrays):
        rng = np.random.default_rng(0)
        change = damage.add_blue_stain(rng, surface)
        assessment = assess_arrays(surface, photograph_change(rng, quantize(surface), *change)[0])
        (stain,) = assessment.verification.findings
        previews = assessment.render_close_ups(stain)
        before, after = (previews[name][180, 180] / 1 for name in ("before", "after"))
        assert stain.kind == "stain"
        assert after[2] / after[0] > 1.3 * before[2] / before[0]
        assert (previews["marked"] != previews["after"]).any()

    def test_area_outside_the_reference_is_not_assessed(self, surface, assess_arrays):
        result = assess_arrays(add_noise(surface[:, :200], 0), add_noise(surface, 1)).verification
        (area,) = result.not_assessed
        assert (result.damage, area.cause) == ("none", "no-reference")
        assert result.compared == pytest.approx(200 / SIDE, abs=0.05)
        assert area.area_px == pytest.approx(80 * SIDE, rel=0.15)

    def test_tiles_report_each_finding_once_across_their_seams(self, assess_arrays, monkeypatch):
        monkeypatch.setattr(detection, "_TILE_SIDE", 300)
        monkeypatch.setattr(color_image, "_MAX_CHROMA_PIXELS", 200**2)
        gray = surfaces.generate_cracked_surface(3, 600, 900)
        damaged, _ = surfaces.add_crack(gray, (100, 60), (800, 90))
        for center, radius in ((300, 300), 20), ((620, 330), 150):
            cv2.circle(damaged, center, radius, 20, -1)
        assessment = assess_arrays(add_noise(tint_gray(gray), 0), add_noise(tint_gray(damaged), 1))
        crack, *losses = assessment.verification.findings
        assert crack.length_px == pytest.approx(700, rel=0.03)
        assert [loss.area_px for loss in losses] == pytest.approx([70_700, 1257], rel=0.1)

    def test_real_losses_are_found_without_craquelure(self, data_directory):
        counts = count_losses(
            [data_directory / "field" / "paint-loss" / name for name in ("Db-2", "Db-3")]
        )
        assert counts["found"] >= 0.8 * counts["losses"] > 0

    @pytest.mark.parametrize("letters", ["ab", "bc", "df"])
    def test_real_moved_light_is_not_damage(self, data_directory, letters):
        directory = data_directory / "field" / "relit" / "door"
        result = verify_images(*(next(directory.glob(f"{letter}_*")) for letter in letters))
        assert result.damage == "none"


def test_color_is_read_beyond_the_side_limit_of_opencv():
    pixels = np.full((8, 33_000, 3), (200, 60, 40), np.uint8)
    pixels[:, 32_900:] = 40, 60, 200
    image = color_image.ColorImage(Photo(convert_to_gray(pixels), CrackModel.open()), pixels)
    region = image.read_region(Box(32_880, 0, 40, 8))
    np.testing.assert_allclose(region[:, [0, -1]], pixels[:, [0, -1]], atol=2)


def test_stored_findings_without_numbers_are_numbered_in_order():
    box = {"x": 0, "y": 0, "width": 9, "height": 9}
    result = Verification(
        image="a.jpg",
        verdict="match",
        missing_cracks=[box | {"length_px": 30, "length_mm": None}],
        losses=[box | {"area_px": 50, "area_mm2": 0.5}],
    )
    rows = [(item.number, item.kind, item.format_size()) for item in result.findings]
    assert rows == [(1, "missing-crack", "30 px"), (2, "loss", "0.50 mm²")]
