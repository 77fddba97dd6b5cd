"""The default crack model, and the crack maps that `artauth cracks` writes."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from artauth import CrackModel, map_cracks
from artauth.craquelure import model as model_module
from artauth.craquelure.filters import apply_blur, dilate_mask
from artauth.craquelure.simulation import camera, surfaces
from artauth.craquelure.training.networks import SlimAutoencoder
from artauth.craquelure.training.projection import EMBEDDING_LENGTH
from artauth.io.weights import load_weights
from benchmarks.patches import split_patches


@pytest.fixture(scope="module")
def model():
    return CrackModel.open()


def test_default_model_is_small_and_agrees_with_torch(model):
    model_files = model_module.DEFAULT_MODEL_DIRECTORY.iterdir()
    assert sum(path.stat().st_size for path in model_files) <= 6.5e6
    network, gray = SlimAutoencoder().eval(), surfaces.generate_cracked_surface(0, 160, 240)
    network.projection = torch.nn.Linear(
        96, EMBEDDING_LENGTH
    )  # The head that `fit_embedding_head` sets.
    load_weights(network, model.bundle.read_file("weights.safetensors"))
    with torch.no_grad():
        expected_cracks, _, expected_embedding = network(torch.from_numpy(gray)[None])
    output = model.predict_cracks(gray)
    np.testing.assert_allclose(output.cracks / 255, expected_cracks[0], rtol=0, atol=0.004)
    np.testing.assert_allclose(output.embedding, expected_embedding[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize("contrast", [-0.6, 0.6])
def test_model_detects_dark_and_light_cracks_but_not_brushwork(model, contrast):
    rng = np.random.default_rng(1000)
    paint = 100 * np.exp(0.6 * surfaces.generate_brushwork(rng, 400))
    crack_map = apply_blur(surfaces.generate_crack_network(rng, 400, 400, spacing=40), 0.5)
    gray = camera.simulate_capture(rng, paint * np.exp(contrast * crack_map), degradation=0.3)
    predicted_mask, true_mask = model.predict_cracks(gray).cracks > 127, crack_map > 0.3
    assert dilate_mask(predicted_mask, 2)[true_mask].mean() > 0.8  # Recall.
    assert dilate_mask(true_mask, 2)[predicted_mask].mean() > 0.9  # Precision.


@pytest.mark.slow
def test_embedding_retrieves_a_second_photo_of_real_surfaces(model, data_directory):
    def compute_embeddings(images):
        return np.stack([model.predict_cracks(gray).embedding for gray in images])

    splits_by_path = split_patches(data_directory / "craquelure" / "patches")
    paths = [path for path, split in splits_by_path.items() if split == "test"][::15]
    references = [np.asarray(Image.open(path).convert("L")) for path in paths]
    queries = [
        camera.simulate_second_photo(gray, seed, side=176, zoom=1.1)
        for seed, gray in enumerate(references)
    ]
    similarities = compute_embeddings(queries) @ compute_embeddings(references).T
    assert (similarities.argmax(axis=1) == np.arange(len(paths))).mean() > 0.7


def test_tiled_inference_has_no_seams(model, monkeypatch):
    gray = surfaces.generate_cracked_surface(2, 333, 701)
    untiled = model.predict_cracks(gray).cracks
    monkeypatch.setattr(model_module, "_TILE_SIZE", 200)
    tiled = model.predict_cracks(gray).cracks
    assert tiled.shape == gray.shape
    assert np.abs(tiled - untiled.astype(int)).max() <= 12


@pytest.mark.slow
def test_decoder_rebuilds_the_map_from_a_stored_code(model, save_image, run_main, tmp_path):
    shape = 296, 1240  # Two tiles.
    image_path = save_image("a.png", surfaces.generate_cracked_surface(3, *shape))
    process = run_main("cracks", image_path, "--out", tmp_path / "out", "--codes", "--json")
    row = json.loads(process.stdout)
    stored_map = np.asarray(Image.open(row["map"])).astype(int)
    assert stored_map.shape == shape
    assert np.abs(model.rebuild(np.load(row["code"])["code"]) - stored_map).max() <= 3
    assert np.linalg.norm(row["embedding"]) == pytest.approx(1)


def test_deterministic_extractor_detects_cracks(save_image, tmp_path):
    network = surfaces.generate_crack_network(np.random.default_rng(0), 300, 300, spacing=40)
    crack_map = apply_blur(network, 0.6)
    gray = camera.simulate_capture(
        np.random.default_rng(0), 170 * np.exp(-crack_map), degradation=0.2
    )
    (row,) = map_cracks(save_image("a.png", gray), tmp_path / "out", deterministic=True).rows
    predicted_mask = np.asarray(Image.open(tmp_path / "out" / row.map)) > 0
    assert dilate_mask(predicted_mask, 2)[crack_map > 0.3].mean() > 0.9  # Recall.
    assert dilate_mask(crack_map > 0.2, 3)[predicted_mask].mean() > 0.9  # Precision.
    assert np.load(tmp_path / "out" / row.orb)["descriptors"].shape[0] > 100
