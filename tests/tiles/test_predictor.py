import pickle
import re
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.special import logit

from artauth import InputError, InputImage, TilePredictor, UnreadableImageError, map_images
from artauth.canvas.finder import locate_canvas
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.errors import TooLargeError
from artauth.imaging.decoding import open_image
from artauth.tiles.grid import Grid
from artauth.tiles.mapping.model import TileModel
from artauth.tiles.scaled_image import ScaledImage
from artauth.tiles.selection import select_tiles

DABS, _, SWIRLS = STYLES
COARSE_STRIDE = 128
STORED_ARCHIVE = Path(__file__).parents[1] / "stored/format-1-state.tar.xz"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def predictor(tile_model):
    return TilePredictor(tile_model, threads=1, gpu=False)


@pytest.fixture
def composite_path(composite_pixels, tmp_path):
    Image.fromarray(composite_pixels).save(path := tmp_path / "composite.png")
    return path


def test_predict_accepts_every_input_type_in_order(predictor, composite_pixels, composite_path):
    blank = np.zeros_like(composite_pixels)
    images = [
        composite_path, blank, composite_path.read_bytes(), Image.fromarray(composite_pixels),
        composite_pixels,
    ]  # fmt: skip
    predictions = predictor.predict(images, stride=COARSE_STRIDE)
    assert [prediction.image for prediction in predictions] == [str(composite_path), *"1234"]
    blank_prediction = predictions.pop(1)
    assert (blank_prediction.probability, blank_prediction.heatmap) == (None, None)
    assert blank_prediction.reason == "the image is blank"
    for prediction in predictions:
        assert (prediction.reason, prediction.preview) == (None, None)
        assert prediction.probability == predictions[0].probabilities[SWIRLS]


def test_prediction_equals_the_result_of_map_images(
    predictor, tile_model, composite_pixels, composite_path, tmp_path
):
    (prediction,) = predictor.predict(composite_pixels, stride=COARSE_STRIDE, preview_size=120)
    (row,) = map_images(tile_model, composite_path, tmp_path / "out", stride=COARSE_STRIDE).rows
    assert prediction.probabilities == pytest.approx(row.probabilities)
    expected_values = tifffile.imread(tmp_path / "out" / row.values)
    values = prediction.heatmap.rasterize(480, 360)
    assert np.allclose(values, expected_values, atol=1e-5, equal_nan=True)
    expected_preview = Image.fromarray(composite_pixels).resize((120, 90), Image.Resampling.LANCZOS)
    assert np.abs(prediction.preview - np.asarray(expected_preview, float)).mean() < 2
    assert prediction.heatmap.render_overlay(prediction.preview).shape == (90, 120, 3)


def test_low_resolution_is_refused_with_a_sufficient_size(predictor, composite_pixels):
    image = Image.fromarray(composite_pixels)
    (refused,) = predictor.predict(image.resize((224, 168)), preview_size=100)
    assert (refused.probability, refused.heatmap, refused.preview.shape) == (
        None,
        None,
        (75, 100, 3),
    )
    width, height = map(
        int, re.search(r"224 x 168 .* at least (\d+) x (\d+)", refused.reason).groups()
    )
    images = image.resize((width, height)), image.resize((width - 12, height - 9))
    sufficient, smaller = predictor.predict(images, stride=COARSE_STRIDE)
    assert sufficient.reason is None
    assert "resolution is too low" in smaller.reason


def test_map_and_regions_resolve_an_area_smaller_than_a_tile(predictor):
    pixels, box = generate_painting(STYLES[DABS], 3), np.s_[150:206, 200:256]
    pixels[box] = generate_painting(STYLES[SWIRLS], 4)[box]
    regions = [(200, 150, 56, 56), (20, 20, 30, 30), (20, 20, 160, 320)]
    (prediction,) = predictor.predict(pixels, regions=regions)
    values = prediction.heatmap.rasterize(480, 360)
    assert np.mean(values[160:196, 210:246] > 0.5) > 0.9
    values[140:216, 190:266] = 0
    assert np.mean(values > 0.5) < 0.01
    inserted, small, large = prediction.regions
    assert inserted.probability > 0.5
    assert inserted.interval[0] > large.interval[1]
    assert np.ptp(logit(small.interval)) > 2 * np.ptp(logit(large.interval)) > 0


def test_visitor_photograph_is_cropped_unless_it_is_a_slide(predictor, data_directory):
    path = data_directory / "field/gallery/msk_01.jpg"
    photograph, slide = predictor.predict([path, InputImage(path, mpp=0.5)], stride=COARSE_STRIDE)
    (whole,) = predictor.predict(path, canvas="off", stride=COARSE_STRIDE)
    expected = open_image(path, locate_canvas).canvas
    assert expected is not None
    assert (photograph.canvas, slide.canvas, whole.canvas) == (expected, None, None)


def test_max_tiles_is_checked_before_inference(tile_model, composite_pixels):
    batch_sizes = []

    def run_batch(session, batch):
        batch_sizes.append(len(batch))
        return session(batch)

    predictor = TilePredictor(tile_model, threads=1, gpu=False, run_batch=run_batch)
    (prediction,) = predictor.predict(composite_pixels, stride=COARSE_STRIDE)
    tile_count = len(prediction.tile_probabilities)
    assert sum(batch_sizes) == tile_count
    with pytest.raises(TooLargeError, match=f"{tile_count} tiles.* limit of {tile_count - 1}"):
        predictor.predict(composite_pixels, stride=COARSE_STRIDE, max_tiles=tile_count - 1)
    assert sum(batch_sizes) == tile_count
    (at_limit,) = predictor.predict(composite_pixels, stride=COARSE_STRIDE, max_tiles=tile_count)
    assert at_limit.probability == prediction.probability


@pytest.mark.parametrize("name", ["stride", "max_tiles", "preview_size"])
def test_nonpositive_argument_is_rejected(predictor, name):
    with pytest.raises(InputError, match=f"{name}=0"):
        predictor.predict([], **{name: 0})


def test_error_names_the_unreadable_input(predictor):
    with pytest.raises(UnreadableImageError) as error:
        predictor.predict([np.zeros((100, 100, 3), np.uint8), b"not an image"])
    assert error.value.__notes__ == ["image: 1"]


def test_predictor_is_picklable_and_thread_safe(predictor):
    predictor.warm_up()
    serialized = pickle.dumps(predictor)
    assert len(serialized) < 20_000
    images = [generate_painting(STYLES[style], 1) for style in (DABS, SWIRLS)] * 2
    expected = [result.probability for result in predictor.predict(images, stride=COARSE_STRIDE)]
    copy = pickle.loads(serialized)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda image: copy.predict(image, stride=COARSE_STRIDE), images)
        assert [prediction.probability for (prediction,) in results] == expected


def test_inference_imports_neither_torch_nor_ray_nor_fastapi(tile_model, composite_path, tmp_path):
    code = (
        "import sys, artauth; model, image, out = sys.argv[1:]; "
        "artauth.TilePredictor(model).predict(image, stride=128); "
        "artauth.map_images(model, image, out, stride=128); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, tile_model, composite_path, tmp_path / "out"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "onnxruntime" in modules
    assert modules.isdisjoint({"torch", "ray", "fastapi"})


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(STORED_ARCHIVE) as archive:
        members = (member for member in archive if re.search("tiles-cnn/|questions/", member.name))
        archive.extractall(directory, members, filter="data")
    return directory


@pytest.fixture
def cnn_model(stored_directory):
    """A stored CNN bundle for 112 px tiles, since training one requires Ray."""
    return stored_directory / "finished/tiles-cnn"


def test_released_model_refuses_low_resolution_and_scores_regions(cnn_model, stored_directory):
    image = Image.open(stored_directory / "inputs/questions/Amber/0.png")
    images = image, image.resize((64, 64))
    prediction, refused = TilePredictor(cnn_model).predict(images, regions="0,0,0.5,0.5")
    (region,) = prediction.regions
    assert 0.5 < region.interval[0] < region.probability < region.interval[1]
    assert "resolution is too low" in refused.reason


def test_cnn_scores_are_unchanged_by_gpu_padding(cnn_model, monkeypatch):
    """The GPU code path runs on a CPU session. The grid spans several shared areas."""
    cpu_model = TilePredictor(cnn_model, threads=1, gpu=False).model
    cpu_session, input_shapes = cpu_model.load_session(), []

    def run_batch(session, batch):
        input_shapes.append(batch.shape)
        return session(batch)

    monkeypatch.setattr(TileModel, "load_session", lambda *_: cpu_session)
    gpu_model = TilePredictor(cnn_model, threads=1, gpu=True, run_batch=run_batch).model
    pixels = generate_painting(STYLES[SWIRLS], 0, width=930, height=190)
    grid = Grid(930, 190, size=112, stride=32, include_edge_tiles=True)
    selection = open_image(pixels, lambda reader: select_tiles(ScaledImage(reader, grid), 0))

    expected = cpu_model.score_tiles(selection, selection.tiles)
    scores = gpu_model.score_tiles(selection, selection.tiles)
    assert len(input_shapes) > 4
    assert set(input_shapes) == {(1, 768 + 112, 768 + 112, 3)}
    assert np.ptp(expected.outputs) > 1e-3
    np.testing.assert_allclose(scores.outputs, expected.outputs, atol=1e-6)
    np.testing.assert_allclose(scores.novelty_scores, expected.novelty_scores, rtol=1e-4)

    logits, _ = cpu_session(np.stack([*selection.read_tiles(selection.tiles, 112)]))
    np.testing.assert_allclose(scores.outputs, 1 / (1 + np.exp(-logits[..., 0, 0])), atol=1e-6)
