"""A rerun rebuilds what is missing and keeps what is finished."""

import shutil

import pytest
from PIL import Image

import artauth
from artauth import InputError, RunOptions
from artauth.attribution.training import pipeline
from artauth.craquelure.simulation import surfaces
from artauth.datasets.records import Skipped
from tests.support import read_json

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for seed in range(2):
        Image.fromarray(surfaces.generate_cracked_surface(seed, 160, 160)).save(
            directory / f"{seed}.png"
        )
    return directory


def assert_outputs_are_rebuilt(run_job, directory, patterns):
    run_job()
    for pattern in patterns:
        path = min(directory.glob(pattern))
        expected = path.read_bytes()
        path.unlink()
        assert run_job().computed > 0
        assert path.read_bytes() == expected
    assert run_job().computed == 0


def test_tile_rebuilds_deleted_outputs(image_directory, tmp_path):
    def run_job():
        return artauth.tile_images(
            image_directory, tmp_path / "out", size=50, export=True, geojson=True
        )

    assert_outputs_are_rebuilt(run_job, tmp_path / "out", ["tiles/*", "kept/*/*", "geojson/*"])


def test_cracks_rebuilds_deleted_outputs(image_directory, tmp_path):
    def run_job():
        return artauth.map_cracks(image_directory / "0.png", tmp_path / "out", codes=True).record

    assert_outputs_are_rebuilt(run_job, tmp_path / "out", ["cracks/*.png", "cracks/*.npz"])


def test_map_rebuilds_deleted_outputs(tile_model, two_style_dataset, tmp_path):
    def run_job():
        return artauth.map_images(tile_model, min(two_style_dataset.glob("*/*")), tmp_path).record

    assert_outputs_are_rebuilt(run_job, tmp_path, ["maps/*.png", "maps/*.tif", "tiles/*"])


class TrainingStartedError(Exception):
    pass


@pytest.fixture
def interrupt_training(monkeypatch):
    """Interrupt `train_artists` once it has stored some state."""

    def interrupt(*_args, **_kwargs):
        raise TrainingStartedError

    monkeypatch.setattr(pipeline, "fit_recipe", interrupt)


@pytest.mark.parametrize("name", ["model.onnx", "model-int8.onnx", "metrics.json"])
def test_model_with_a_deleted_file_is_trained_again(
    artist_model, three_artist_dataset, small_backbone, tmp_path, interrupt_training, name
):
    model = shutil.copytree(artist_model, tmp_path / "model")
    record = artauth.train_artists(three_artist_dataset, model, recipe="probe", **small_backbone)
    assert record.computed == 0
    (model / name).unlink()
    with pytest.raises(TrainingStartedError):
        artauth.train_artists(three_artist_dataset, model, recipe="probe", **small_backbone)
    assert not read_json(model / "run.json")["complete"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_failed_strict_rerun_keeps_a_finished_model(
    artist_model, three_artist_dataset, small_backbone, tmp_path, overwrite
):
    model = shutil.copytree(artist_model, tmp_path / "model")
    expected = {path: path.read_bytes() for path in model.glob("[!.]*.*")}
    missing = Skipped("missing.jpg", "no such file")
    collection = artauth.Collection(
        "works", artauth.open_collection(three_artist_dataset).images, (missing,)
    )
    options = RunOptions(strict=True, overwrite=overwrite)
    with pytest.raises(InputError, match=r"missing\.jpg.*--strict"):
        artauth.train_artists(collection, model, recipe="probe", options=options, **small_backbone)
    assert {path: path.read_bytes() for path in model.glob("[!.]*.*")} == expected


def test_interrupted_survey_restarts_training_for_a_changed_collection(
    three_artist_dataset, small_backbone, tmp_path, interrupt_training
):
    collection = artauth.open_collection(three_artist_dataset)
    for images in collection.images, collection.images[1:]:
        with pytest.raises(TrainingStartedError):
            artauth.survey_collection(
                artauth.Collection("works", images), tmp_path, max_pairs=1, **small_backbone
            )
