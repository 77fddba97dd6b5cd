"""`artauth train cracks`."""

import pytest

from artauth import (
    CrackModel,
    InputError,
    RunOptions,
    fingerprint_images,
    identify_images,
    reindex_registry,
    train_cracks,
)
from artauth.craquelure.simulation import surfaces
from tests.support import create_painting, read_json


@pytest.mark.parametrize(
    ("option", "value"), [("recipe", "wide"), ("epochs", 0), ("workers", 0), ("seed", -1)]
)
def test_invalid_option_error_names_only_that_option(tmp_path, option, value):
    with pytest.raises(InputError, match=f"^--{option} .*{value}") as error:
        train_cracks(tmp_path, tmp_path / "out", **{option: value})
    assert str(error.value).count("--") == 1


@pytest.mark.slow
def test_training_keeps_duplicates_in_one_split(save_image, tmp_path):
    for name, seed in {"a.png": 0, "b.png": 1, "copy-of-a.png": 0}.items():
        save_image(f"close-ups/{name}", surfaces.generate_cracked_surface(seed, 224, 224))
    save_image("close-ups/small.png", surfaces.generate_cracked_surface(2, 64, 64))
    options = RunOptions(strict=True)  # A readable image that is too small is not an error.
    with pytest.raises(InputError, match="too small to validate"):  # Two groups, three splits.
        train_cracks(tmp_path / "close-ups", tmp_path / "out", epochs=1, options=options)


def test_reindexing_switches_to_a_newly_trained_model(save_image, run_cli, cluster, tmp_path):
    for seed in range(7):
        save_image(f"close-ups/{seed}.png", surfaces.generate_cracked_surface(seed, 450, 450))
    close_ups, model_directory = tmp_path / "close-ups", tmp_path / "model"
    negative = save_image("negative.png", create_painting(None))
    options = "--negatives", negative, "--out", model_directory, "--epochs", 2
    run_cli("train", "cracks", close_ups, *options, env=cluster.env)
    manifest = read_json(model_directory / "manifest.json")
    assert sum(band["windows"] for band in manifest["metrics"]["bands"].values()) == 4
    assert manifest["history"][1]["loss"] < manifest["history"][0]["loss"]
    assert "lines.onnx" in manifest["files"]
    losses = manifest["metrics"]["classifier"]
    assert losses["shipped_loss"] < losses["trained_loss"]

    registry_directory, reference = tmp_path / "registry", close_ups / "0.png"
    fingerprint_images(reference, registry_directory)
    with pytest.raises(InputError, match="another model"):
        fingerprint_images(reference, registry_directory, model=model_directory)
    assert reindex_registry(registry_directory, model=model_directory) == 1
    model_checksum = read_json(registry_directory / "registry.json")["model"]
    assert model_checksum == CrackModel.open(model_directory).bundle.checksum
    assert identify_images(reference, registry_directory)[0].work == "0.png"
