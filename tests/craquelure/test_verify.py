"""Identity verdicts. `test_damage.py` covers what is found once the images align."""

import json
import sys

import cv2
import numpy as np
import pytest

from artauth import CrackModel, InputError, verify_images
from artauth.cli.main import app
from artauth.craquelure.filters import apply_blur, convert_to_gray, resize_image
from artauth.craquelure.matching.verdict import compare_to_reference
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.reasons import Reason
from artauth.craquelure.simulation import camera, color_camera, drawings, surfaces
from tests.support import create_painting


@pytest.fixture(scope="module", params=["synthetic", "real"])
def surface(request):
    """A cracked surface of 520 x 520 pixels."""
    if request.param == "synthetic":
        return surfaces.generate_cracked_surface(1, 520, 520)
    scan_path = request.getfixturevalue("data_directory") / "craquelure" / "large" / "fl187.jpg"
    return read_gray_image(scan_path)[300:820, 600:1120]


@pytest.fixture(scope="module")
def reference(surface):
    """`surface` as a reference, whose features the tests share."""
    return create_photo(surface)


@pytest.fixture(scope="module")
def painting():
    return create_photo(create_painting(11))


@pytest.fixture
def run_verify_command(capfd, monkeypatch):
    """A function that runs `artauth verify` in process, and returns its exit code and JSON."""
    monkeypatch.setattr(sys, "stdout", sys.stdout)  # The command redirects it.

    def run_command(*arguments):
        exit_code = app(["verify", *map(str, arguments), "--json"], standalone_mode=False)
        return exit_code, json.loads(capfd.readouterr().out)

    return run_command


def quantize_pixels(pixels):
    return np.clip(pixels, 0, 255).round().astype(np.uint8)


def create_photo(gray):
    return Photo(quantize_pixels(gray), CrackModel.open())


def compare_images(reference, query):
    """Compare the array `query` with `reference`, which is a `Photo` or an array."""
    reference = reference if isinstance(reference, Photo) else create_photo(reference)
    return compare_to_reference(create_photo(query), reference)


def take_photo(gray, *, side=360, zoom=1.0, seed=3):
    return camera.simulate_second_photo(quantize_pixels(gray), seed, side=side, zoom=zoom)


def add_noise(pixels, seed, sigma=2):
    return quantize_pixels(pixels + np.random.default_rng(seed).normal(0, sigma, pixels.shape))


def compress_image(pixels, quality, suffix=".jpg"):
    option = cv2.IMWRITE_JPEG_QUALITY if suffix == ".jpg" else cv2.IMWRITE_WEBP_QUALITY
    _, content = cv2.imencode(suffix, quantize_pixels(pixels), [option, quality])
    return cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)


def rotate_image(gray, degrees):
    matrix = cv2.getRotationMatrix2D((len(gray) / 2, len(gray) / 2), degrees, 1)
    return cv2.warpAffine(gray, matrix, gray.shape, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def remove_cracks(gray):
    return apply_blur(cv2.medianBlur(gray, 21), 4)


class TestGenuineSurface:
    @pytest.mark.parametrize("zoom", [0.6, 1, 2.5])
    def test_second_photo_matches(self, reference, zoom, request):
        if zoom == 2.5 and request.node.callspec.params["surface"] == "real":
            reason = "144 pixels of contrast-stretched cracks are classified as drawn lines"
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
        query = take_photo(reference.gray, zoom=zoom, side=min(360, int(360 * zoom)))
        comparison = compare_images(reference, query)
        assert comparison.verdict == "match"
        assert comparison.compared_pixel_count > 0.8 * query.size

    @pytest.mark.parametrize("seed", range(2))
    def test_photo_with_lens_distortion_and_a_moved_light_matches(self, surface, seed):
        rng, pixels = np.random.default_rng(seed), np.dstack([quantize_pixels(0.8 * surface)] * 3)
        relief = color_camera.estimate_relief(rng, pixels)
        photos = (
            color_camera.photograph_surface(rng, pixels, relief, side=360, degrees=degrees)
            for degrees in (0, 90 + 90 * seed)
        )
        assert compare_images(*map(convert_to_gray, photos)).verdict == "match"

    def test_photo_in_raking_light_matches(self, surface, reference):
        relief = apply_blur(surface, 0.8) - apply_blur(surface, 5)
        query = take_photo(surface + 2 * np.gradient(relief, axis=1))
        assert compare_images(reference, query).verdict == "match"

    @pytest.mark.slow
    def test_cracks_too_wide_for_the_model_match_at_a_lower_scale(self):
        macro = resize_image(surfaces.generate_cracked_surface(4, 150, 150), 6)
        comparison = compare_images(add_noise(macro, 0), take_photo(macro, side=760))
        assert comparison.verdict == "match"
        assert comparison.alignment.scale <= 0.5

    @pytest.mark.slow
    @pytest.mark.parametrize("names", [("pearl_a", "pearl_e"), ("mona_c2rmf", "mona_b")])
    def test_real_second_photo_matches(self, data_directory, names):
        paths = (data_directory / "craquelure" / "rephotographed" / f"{name}.jpg" for name in names)
        assert compare_images(*map(read_gray_image, paths)).verdict == "match"


@pytest.mark.slow
class TestLargeImage:
    def test_identity_is_decided_on_samples_that_notice_a_replaced_half(self):
        scan = surfaces.generate_cracked_surface(2, 1200, 1200)
        reference, forgery = create_photo(scan), scan.copy()
        forgery[:, 600:] = scan[::-1, :600]
        query = create_photo(take_photo(scan, side=1190))
        assert compare_to_reference(query, reference).verdict == "match"
        assert "model_output" not in vars(query)
        assert "features" not in vars(reference)
        comparison = compare_images(reference, take_photo(forgery, side=1190))
        assert comparison.reason_code is Reason.PARTLY_DIFFERENT

    def test_side_of_32767_pixels_or_more_gets_a_verdict(self):
        strip = surfaces.generate_cracked_surface(5, 136, 33_000)
        comparison = compare_images(add_noise(strip, 0), add_noise(strip, 1))
        assert comparison.verdict == "match"


EDITS = {
    "none": lambda gray: gray,
    "jpeg": lambda gray: compress_image(gray, 60),
    "webp": lambda gray: compress_image(gray, 80, ".webp"),
    "resize": lambda gray: compress_image(resize_image(gray, 0.75), 60),
    "resize with aliasing": lambda gray: cv2.resize(gray, None, fx=0.7, fy=0.7),
    "crop and turn": lambda gray: compress_image(np.rot90(gray[37:290, 51:]), 60),
    "rotate slightly": lambda gray: compress_image(rotate_image(gray, 0.3), 95),
    "gamma": lambda gray: 255 * (gray / 255) ** 0.8,
    "sharpen": lambda gray: 1.5 * gray - 0.5 * apply_blur(gray, 1),
    "gradient": lambda gray: gray * np.linspace(0.7, 1, len(gray)),
}


@pytest.fixture(scope="module")
def exposure(surface):
    return create_photo(add_noise(0.8 * surface[:320, :320], 0))


class TestCapture:
    @pytest.mark.parametrize("edit", EDITS)
    def test_edited_reference_file_is_no_new_capture(self, exposure, edit):
        comparison = compare_images(exposure, EDITS[edit](exposure.gray))
        assert (comparison.verdict, comparison.reason_code) == ("inconclusive", Reason.SAME_CAPTURE)
        assert not comparison.is_assessable

    def test_strip_too_narrow_to_measure_noise_is_no_new_capture(self):
        gray = surfaces.generate_cracked_surface(1, 300, 700)
        assert compare_images(gray, gray[100:170].copy()).reason_code is Reason.SAME_CAPTURE

    def test_changed_white_balance_is_no_new_capture(self, data_directory):
        path = data_directory / "craquelure" / "rephotographed" / "pearl_e.jpg"
        pixels = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)[640:960, 480:800]
        grays = (convert_to_gray(quantize_pixels(pixels * gain)) for gain in (1, [1.1, 1, 0.9]))
        assert compare_images(*grays).reason_code is Reason.SAME_CAPTURE

    @pytest.mark.parametrize(("sigma", "quality"), [(1, 100), (1, 95), (2, 80)])
    def test_second_exposure_on_a_fixed_rig_matches(self, surface, sigma, quality):
        exposures = (add_noise(0.8 * surface[:320, :320], seed, sigma) for seed in (0, 1))
        comparison = compare_images(*(compress_image(gray, quality) for gray in exposures))
        assert comparison.verdict == "match"


class TestAdvice:
    @pytest.mark.slow
    def test_blur_is_named(self):
        surface = create_painting(1)
        query = take_photo(apply_blur(surface, 3.5))
        assert compare_images(surface, query).reason_code is Reason.BLURRED

    def test_low_resolution_is_named(self, reference):
        comparison = compare_images(reference, take_photo(reference.gray, side=60))
        assert comparison.reason_code is Reason.LOW_RESOLUTION

    def test_underexposure_is_named(self, reference):
        query = add_noise(0.05 * take_photo(reference.gray), 0, 0.3)
        assert compare_images(reference, query).reason_code is Reason.UNDEREXPOSED

    def test_glare_is_named(self, reference):
        query = take_photo(reference.gray, seed=0)
        query[:, 25:] = 255
        assert compare_images(reference, query).reason_code is Reason.GLARE

    @pytest.mark.slow
    def test_moved_light_is_not_called_blur(self, data_directory):
        directory = data_directory / "field" / "relit" / "canvas-fattori"
        paths = sorted(directory.glob("*.jpg"))
        comparison = compare_images(read_gray_image(paths[0]), read_gray_image(paths[-1]))
        assert comparison.reason_code in {Reason.OTHER_LIGHTING, Reason.NO_CRAQUELURE}
        assert comparison.is_assessable

    @pytest.mark.slow
    def test_curved_glaze_aligns_and_its_viewpoint_is_named(self, data_directory):
        paths = sorted((data_directory / "field" / "glaze").glob("*.jpg"))
        comparison = compare_images(*map(read_gray_image, paths))
        assert comparison.reason_code is Reason.OTHER_VIEWPOINT
        assert comparison.is_assessable

    def test_each_reason_has_a_distinct_message(self):
        messages = {reason.format_message(work_id="W-1", areas="sky") for reason in Reason}
        assert len(messages) == len(Reason)
        assert "enrolled as W-1 too" in Reason.DUPLICATE_SURFACE.format_message(work_id="W-1")


class TestOtherSurface:
    @pytest.mark.slow
    def test_replica_exits_with_mismatch(self, save_image, run_verify_command):
        query = take_photo(create_painting(2), side=340, seed=0)
        paths = save_image("reference.png", create_painting(1)), save_image("query.png", query)
        exit_code, row = run_verify_command(*paths)
        assert (exit_code, row["verdict"], row["damage"]) == (3, "mismatch", "not-assessed")

    @pytest.mark.slow
    @pytest.mark.parametrize("seed", range(12, 20))
    def test_replica_is_a_mismatch_at_any_sharpness(self, painting, seed):
        query = take_photo(create_painting(seed), side=340, seed=seed)
        assert compare_images(painting, query).verdict == "mismatch"

    def test_only_a_sharp_cracked_stranger_is_another_surface(self, painting):
        stranger = surfaces.generate_cracked_surface(9, 340, 340)
        assert compare_images(painting, stranger).is_other_surface
        assert not compare_images(painting, apply_blur(stranger, 4)).is_other_surface

    @pytest.mark.slow
    @pytest.mark.parametrize("contrast", [0.15, 1])
    def test_replaced_half_does_not_match_however_faint_its_cracks(self, surface, contrast):
        original = surface.astype(np.float32)
        original[:, 260:] = surface.mean() + contrast * (original[:, 260:] - surface.mean())
        forgery = original.copy()
        forgery[:, 260:] = original[::-1, 260:]
        comparison = compare_images(original, take_photo(forgery))
        assert comparison.verdict != "match"
        assert not comparison.is_assessable

    @pytest.mark.slow
    def test_replica_with_the_original_border_does_not_match(self, painting):
        forgery, interior = painting.gray.copy(), np.s_[110:370, 110:370]
        forgery[interior] = create_painting(2)[interior]
        assert compare_images(painting, take_photo(forgery, side=460, zoom=0.95)).verdict != "match"

    @pytest.mark.slow
    def test_crackless_copy_with_the_original_border_does_not_match(self, surface, reference):
        forgery, interior = surface.copy(), np.s_[115:405, 115:405]
        forgery[interior] = remove_cracks(surface)[interior]
        comparison = compare_images(reference, take_photo(forgery, side=400))
        assert comparison.reason_code in {Reason.MISSING_CRACKS, Reason.PARTLY_DIFFERENT}

    def test_cracked_frame_does_not_identify_a_crackless_picture(self):
        framed, interior = surfaces.generate_cracked_surface(1, 420, 420), np.s_[70:350, 70:350]
        framed[interior] = create_painting(None)[interior]
        comparison = compare_images(add_noise(0.8 * framed, 0), add_noise(0.8 * framed, 1))
        assert comparison.reason_code is Reason.BORDER_ONLY


@pytest.mark.slow
class TestLinesThatAreNotCracks:
    @pytest.mark.parametrize("kind", drawings.DRAWING_GENERATORS)
    def test_generated_lines_never_match(self, kind, request):
        if kind == "figures":
            reason = "contours that end on each other can be classified as cracks"
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
        ink = drawings.DRAWING_GENERATORS[kind](np.random.default_rng(1000), 420)
        picture = resize_image(220 - 150 * ink, 2 / 3)
        comparison = compare_images(picture, take_photo(picture, side=240))
        assert comparison.reason_code is Reason.NO_CRAQUELURE

    @pytest.mark.parametrize(("design", "width"), [("entombment", 300), ("flagellation", 520)])
    def test_two_impressions_never_match(self, data_directory, design, width):
        directory = data_directory / "field" / "impressions" / ("300" if width == 300 else "800")
        grays = (read_gray_image(path) for path in sorted(directory.glob(f"{design}*")))
        comparison = compare_images(*(resize_image(gray, width / gray.shape[1]) for gray in grays))
        assert comparison.reason_code is Reason.NO_CRAQUELURE

    def test_drawings_and_crackless_paintings_never_match(self, data_directory):
        paths = sorted((data_directory / "field" / "drawings").glob("*.png"))
        paths += sorted((data_directory / "other-artists").rglob("*.jpg"))[::16]
        for name in "rubens_189.jpg", "rembrandt_21.jpg":  # Large, with folds and pen strokes.
            paths.append(next((data_directory / "two-hands").rglob(name)))
        for gray in [create_painting(None), *map(read_gray_image, paths)]:
            query = take_photo(gray, side=min(gray.shape) * 7 // 8)
            assert compare_images(gray, query).verdict == "inconclusive"


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (300, 300), (2, 33_000)])
def test_blank_image_of_any_size_is_inconclusive(shape):
    blank, cracked = np.full(shape, 90, np.uint8), surfaces.generate_cracked_surface(0, 200, 200)
    assert compare_images(blank, cracked).verdict == "inconclusive"
    assert compare_images(cracked, blank).verdict == "inconclusive"


def test_error_names_the_unreadable_query(save_image, tmp_path):
    reference_path = save_image("reference.png", np.zeros((8, 8), np.uint8))
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(InputError, match=r"empty\.jpg: the file is empty"):
        verify_images(reference_path, tmp_path / "empty.jpg")
