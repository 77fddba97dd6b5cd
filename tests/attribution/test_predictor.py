import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from artauth import (
    ArtistPredictor,
    InputError,
    InputImage,
    UnreadableImageError,
    attribute_images,
    read_image,
)
from artauth.attribution import predictor as predictor_module
from artauth.datasets.synthetic import STYLES

DABS, DUSK, SWIRLS = STYLES

UNPICKLE_AND_PREDICT = """
import pickle, sys
predictor, pixels = pickle.load(sys.stdin.buffer)
predictor.warm_up()
print(predictor.predict(pixels)[0].candidates[0].artist)
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def predictor(artist_model):
    return ArtistPredictor(artist_model, threads=2)


@pytest.fixture(scope="module")
def unsorted_paths(unseen_dataset):
    names = f"{SWIRLS}/2.jpg", f"{DABS}/0.jpg", f"{DUSK}/1.jpg", f"{DABS}/0.jpg", f"{DABS}/3.jpg"
    return [unseen_dataset / name for name in names]


def get_probabilities(results):
    return np.array([[row.probability for row in result.candidates] for result in results])


def test_every_input_type_gives_the_same_prediction(predictor, unseen_dataset, tmp_path):
    pixels, path = read_image(unseen_dataset / DUSK / "1.jpg"), tmp_path / "image.png"
    Image.fromarray(pixels).save(path)
    with Image.open(path) as image:
        inputs = [path, path.read_bytes(), image, image, pixels, InputImage(pixels, id="named")]
        results = predictor.predict(inputs, neighbor_count=2)
    assert [result.image for result in results] == [str(path), "1", "2", "3", "4", "named"]
    expected = results[0].model_dump(exclude={"image"})
    assert all(result.model_dump(exclude={"image"}) == expected for result in results)
    assert [neighbor.artist for neighbor in results[0].nearest] == [DUSK, DUSK]
    assert len(predictor.predict(pixels)) == 1
    assert len(predictor.predict(np.stack([pixels] * 3))) == 3
    assert predictor.predict([]) == []


def test_results_are_in_input_order_across_batches(artist_model, unsorted_paths, monkeypatch):
    monkeypatch.setattr(predictor_module, "_BATCH_SIZE", 2)
    batch_sizes = []

    def run_and_record(session, inputs):
        batch_sizes.append(len(inputs))
        return session(inputs)

    results = ArtistPredictor(artist_model, run_batch=run_and_record).predict(unsorted_paths)
    assert batch_sizes == [2, 2, 1]
    assert [row.candidates[0].artist for row in results] == [SWIRLS, DABS, DUSK, DABS, DABS]
    expected = get_probabilities(attribute_images(artist_model, unsorted_paths).rows)
    assert get_probabilities(results) == pytest.approx(expected, abs=1e-4)


def test_concurrent_calls_equal_serial_calls(predictor, unsorted_paths):
    expected = [predictor.predict(path) for path in unsorted_paths]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(predictor.predict, unsorted_paths)] == expected


def test_invalid_inputs_are_named_in_errors(predictor, unsorted_paths):
    with pytest.raises(UnreadableImageError, match="image: 1"):
        predictor.predict([unsorted_paths[0], b"not an image"])
    with pytest.raises(InputError, match="neighbor_count=-1"):
        predictor.predict(unsorted_paths[0], neighbor_count=-1)


def test_unpickled_predictor_imports_no_framework(predictor, artist_model, unseen_dataset):
    predictor.warm_up()
    assert len(pickle.dumps(predictor)) < (artist_model / "model-int8.onnx").stat().st_size / 100
    arguments = pickle.dumps((predictor, read_image(unseen_dataset / DUSK / "1.jpg")))
    output = subprocess.check_output([sys.executable, "-c", UNPICKLE_AND_PREDICT], input=arguments)
    artist, *modules = output.decode().split()
    assert artist == DUSK
    assert "onnxruntime" in modules
    assert {"ray", "torch", "fastapi", "sklearn"}.isdisjoint(modules)


def test_ray_data_example_of_the_manual(predictor, artist_model, unseen_dataset, cluster, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "attribution.md").read_text()
    (example,) = re.findall(r"(?ms)^```py\n(.*?)^```", manual)
    (tmp_path / "artists-model").symlink_to(artist_model)
    (tmp_path / "paintings").symlink_to(unseen_dataset)
    output = subprocess.check_output(
        [sys.executable, "-c", example], cwd=tmp_path, env=cluster.env, text=True, timeout=300
    )
    rows = sorted(re.findall(r"(?m)^(.+\.jpg) (\S+) (\S+)$", output))
    expected = predictor.predict(sorted(map(str, unseen_dataset.resolve().glob("*/*.jpg"))))
    assert [row[:2] for row in rows] == [(row.image, row.artist or "unknown") for row in expected]
    expected_probabilities = get_probabilities(expected)[:, 0]
    assert [float(row[2]) for row in rows] == pytest.approx(expected_probabilities, abs=1e-4)


ATTRIBUTE_IN_MAP_BATCHES = """
import sys
import artauth, ray

def attribute_batch(batch):
    (row,) = artauth.attribute_images(model, batch["item"][0]).rows
    return {"artist": [row.artist]}

model = sys.argv[1]
dataset = ray.data.from_items(sys.argv[2:]).map_batches(attribute_batch, batch_size=1, num_cpus=1)
print(*(row["artist"] for row in dataset.take_all()), file=open("artists", "w"))
"""


def test_attribute_images_inside_map_batches_does_not_deadlock(
    artist_model, unseen_dataset, cluster, tmp_path
):
    paths = sorted((unseen_dataset / DUSK).glob("*.jpg"))[:1] * 2  # One task for each CPU.
    command = [sys.executable, "-c", ATTRIBUTE_IN_MAP_BATCHES, artist_model, *paths]
    subprocess.run(command, cwd=tmp_path, env=cluster.env, check=True, timeout=120)
    (expected,) = ArtistPredictor(artist_model).predict(paths[0])
    assert (tmp_path / "artists").read_text().split() == [str(expected.artist)] * 2
