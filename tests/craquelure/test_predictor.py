import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import artauth
from artauth import CrackPredictor, CrackVerifier, InputError, InputImage, UnreadableImageError
from artauth.craquelure.model import DEFAULT_MODEL_DIRECTORY
from artauth.craquelure.simulation import camera, surfaces
from artauth.errors import CorruptArtifactError, NoSuchWorkError, WithdrawnError

WORK_ID = "W-1"
LIST_IMPORTS_SCRIPT = """
import sys, artauth
registry, image, work_id = sys.argv[1:]
artauth.CrackPredictor().predict(image)
artauth.CrackVerifier(registry).predict(image, work_id=work_id)
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def predictor():
    return CrackPredictor(threads=1, gpu=False)


@pytest.fixture(scope="module")
def surface():
    return surfaces.generate_cracked_surface(0, 320, 320)


@pytest.fixture(scope="module")
def unchanged_photo(surface):
    return camera.simulate_second_photo(surface, 1, side=224)


@pytest.fixture(scope="module")
def damaged_photo(surface):
    damaged_surface, _ = surfaces.add_crack(surface, (120, 190), (200, 130))
    return camera.simulate_second_photo(damaged_surface, 1, side=224)


@pytest.fixture(scope="module")
def registry_directory(surface, tmp_path_factory):
    """A shared, read-only registry in which `surface` is the only reference of `WORK_ID`."""
    directory = tmp_path_factory.mktemp("verifier")
    Image.fromarray(surface).save(directory / "reference.png")
    artauth.fingerprint_images(directory / "reference.png", directory / "registry", work=WORK_ID)
    return directory / "registry"


@pytest.fixture
def registry_copy(registry_directory, tmp_path):
    return shutil.copytree(registry_directory, tmp_path / "registry")


class RecordingBatchRunner:
    """A `run_batch` that records the shape of each input."""

    def __init__(self):
        self.input_shapes = []

    def __call__(self, session, inputs):
        self.input_shapes.append(inputs.shape)
        return session(inputs)


def test_predictor_accepts_every_input_type(predictor, surface, save_image):
    gray = surface[:64, :96]
    path = save_image("surface.png", gray)
    rgb = np.dstack([gray] * 3)
    inputs = [path, path.read_bytes(), Image.fromarray(gray), rgb, InputImage(gray, id="named")]
    predictions = predictor.predict(inputs)
    assert [prediction.image for prediction in predictions] == [str(path), "1", "2", "3", "named"]
    expected = predictor.model.predict_cracks(gray)
    for prediction in predictions:
        np.testing.assert_array_equal(prediction.cracks, expected.cracks)
        np.testing.assert_array_equal(prediction.embedding, expected.embedding)
        assert prediction.code is None


def test_predictor_returns_one_result_per_input_in_order(predictor, surface, save_image):
    wide_path, tall_path = (
        save_image("b.png", surface[:40, :72]),
        save_image("a.png", surface[:72, :40]),
    )
    predictions = predictor.predict([wide_path, tall_path, wide_path])
    assert [prediction.cracks.shape for prediction in predictions] == [(40, 72), (72, 40), (40, 72)]
    assert predictor.predict([]) == []


def test_predictor_error_names_the_unreadable_input(predictor, surface):
    with pytest.raises(UnreadableImageError) as error:
        predictor.predict([surface[:32, :32], InputImage(b"not an image", id="upload")])
    assert error.value.__notes__ == ["image: upload"]


def test_predictor_pickles_without_its_graph(predictor, surface):
    (expected,) = predictor.predict(surface[:64, :64])
    content = pickle.dumps(predictor)
    assert len(content) < (DEFAULT_MODEL_DIRECTORY / "model.onnx").stat().st_size / 4
    (actual,) = pickle.loads(content).predict(surface[:64, :64])
    np.testing.assert_array_equal(actual.cracks, expected.cracks)


def test_predictor_calls_run_batch_except_to_warm_up(surface):
    run_batch = RecordingBatchRunner()
    predictor = CrackPredictor(threads=1, run_batch=run_batch)
    predictor.warm_up()
    predictor.predict(surface[:40, :72])
    assert run_batch.input_shapes == [(1, 40, 72)]


@pytest.mark.slow
def test_map_cracks_writes_the_predictor_results(predictor, surface, save_image, tmp_path):
    path, output_directory = save_image("surface.png", surface[:96, :96]), tmp_path / "out"
    (row,) = artauth.map_cracks(path, output_directory, codes=True).rows
    (prediction,) = predictor.predict(path, with_code=True)
    assert (row.cracked, row.embedding) == (
        prediction.crack_fraction,
        prediction.embedding.tolist(),
    )
    np.testing.assert_array_equal(Image.open(output_directory / row.map), prediction.cracks)
    np.testing.assert_array_equal(np.load(output_directory / row.code)["code"], prediction.code)


def test_deterministic_error_names_only_the_options_passed(tmp_path):
    with pytest.raises(InputError, match=r"uses no model; remove --codes$"):
        artauth.map_cracks(tmp_path, tmp_path / "out", codes=True, deterministic=True)


@pytest.mark.slow
class TestCrackVerifier:
    def test_results_are_in_input_order_and_use_the_input_scale(
        self, registry_directory, damaged_photo, unchanged_photo
    ):
        inputs = [InputImage(damaged_photo, id="z", mpp=100), InputImage(unchanged_photo, id="a")]
        assessments = CrackVerifier(registry_directory).predict(inputs, work_id=WORK_ID)
        damaged, unchanged = (assessment.verification for assessment in assessments)
        assert (damaged.image, damaged.verdict, damaged.damage) == ("z", "match", "found")
        assert (unchanged.image, unchanged.verdict, unchanged.damage) == ("a", "match", "none")
        assert sum(crack.length_mm for crack in damaged.new_cracks) == pytest.approx(10, rel=0.15)
        masks = [assessment.render_new_crack_mask() for assessment in assessments]
        assert [(mask.shape, mask.any()) for mask in masks] == [
            (damaged_photo.shape, True),
            (unchanged_photo.shape, False),
        ]

    def test_threads_and_pickled_copy_agree_with_verify_work(
        self, registry_directory, damaged_photo, save_image
    ):
        path = save_image("query.png", damaged_photo)
        expected = artauth.verify_work(registry_directory, WORK_ID, path)
        verifier = CrackVerifier(registry_directory, threads=1)
        verifier.warm_up()
        image = InputImage(path, id=expected.image)
        with ThreadPoolExecutor(3) as pool:
            futures = [
                pool.submit(instance.predict, image, work_id=WORK_ID)
                for instance in (verifier, verifier, pickle.loads(pickle.dumps(verifier)))
            ]
        assert [future.result()[0].verification for future in futures] == [expected] * 3

    def test_verifier_follows_the_model_after_a_reindex(
        self, registry_copy, unchanged_photo, tmp_path
    ):
        run_batch = RecordingBatchRunner()
        verifier = CrackVerifier(registry_copy, threads=1, run_batch=run_batch)
        old_model = verifier.model
        assert verifier.model is old_model

        model_directory = shutil.copytree(DEFAULT_MODEL_DIRECTORY, tmp_path / "model")
        manifest_path = model_directory / "manifest.json"
        manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text())))
        new_checksum = artauth.CrackModel.open(model_directory).bundle.checksum
        assert new_checksum != old_model.bundle.checksum  # The whitespace differs.
        artauth.reindex_registry(registry_copy, model=model_directory)

        (assessment,) = verifier.predict(unchanged_photo, work_id=WORK_ID)
        assert (assessment.verification.verdict, assessment.model_checksum) == (
            "match",
            new_checksum,
        )
        model = verifier.predictor.model
        assert (model.bundle.checksum, model.threads, model.run_batch) == (
            new_checksum,
            1,
            run_batch,
        )
        assert run_batch.input_shapes

    def test_error_names_a_corrupt_original(self, registry_copy, unchanged_photo):
        verifier = CrackVerifier(registry_copy)
        (reference,) = verifier.store.read_work(WORK_ID).references
        verifier.store.get_original_path(reference.key).write(b"not an image")
        with pytest.raises(CorruptArtifactError, match=reference.key):
            verifier.predict(unchanged_photo, work_id=WORK_ID)

    def test_verifier_rejects_invalid_inputs(self, registry_copy, unchanged_photo, tmp_path):
        with pytest.raises(InputError, match="not a registry"):
            CrackVerifier(tmp_path / "missing")
        verifier = CrackVerifier(registry_copy)
        with pytest.raises(UnreadableImageError) as error:
            verifier.predict(InputImage(b"not an image", id="upload"), work_id=WORK_ID)
        assert error.value.__notes__ == ["image: upload"]
        with pytest.raises(NoSuchWorkError):
            verifier.predict(unchanged_photo, work_id="unknown")
        verifier.store.set_withdrawn(WORK_ID, True, "registrar")
        with pytest.raises(WithdrawnError):
            verifier.predict(unchanged_photo, work_id=WORK_ID)

    def test_predictors_import_no_framework_and_write_no_files(
        self, registry_copy, unchanged_photo, save_image, tmp_path
    ):
        arguments = registry_copy, save_image("query.png", unchanged_photo), WORK_ID
        original_paths = set(tmp_path.rglob("*"))
        command = [sys.executable, "-c", LIST_IMPORTS_SCRIPT, *arguments]
        modules = set(subprocess.check_output(command, cwd=tmp_path, text=True).split())
        assert "onnxruntime" in modules
        assert not modules & {"ray", "torch", "fastapi", "pymilvus"}
        assert set(tmp_path.rglob("*")) == original_paths
