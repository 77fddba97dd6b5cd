"""What was stored at format 1 must always open. Never regenerate `stored/`: add to it."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import requests
import torch
from PIL import Image
from pydantic import BaseModel

import artauth
from artauth.attribution.manifest import ArtistManifest
from artauth.attribution.model import ArtistModel
from artauth.attribution.training.linear import LinearHead
from artauth.attribution.training.networks import ActivationFeatures, Head
from artauth.attribution.training.recipes import Classifier
from artauth.craquelure.model import CrackManifest
from artauth.craquelure.simulation import camera, surfaces
from artauth.craquelure.training.networks import SlimAutoencoder
from artauth.craquelure.training.projection import EMBEDDING_LENGTH
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.distributed.run_record import RunRecord
from artauth.io.weights import load_weights
from artauth.models.backbones import StyleFeatures
from artauth.models.bundle import Bundle
from artauth.models.session import Session
from artauth.tiles.manifest import TileManifest
from artauth.tiles.training.networks import BackboneClassifier, FiveLayerCnn
from tests.stored import archive
from tests.support import read_json

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("stored")
MANIFEST_TYPES = {
    "artists-probe": ArtistManifest,
    "artists-finetune": ArtistManifest,
    "tiles-backbone": TileManifest,
    "tiles-cnn": TileManifest,
    "cracks": CrackManifest,
}
BATCH_RESULTS = [
    *("similarity", "tile", "attribute", "evaluate", "map"),
    *("crack-maps", "fingerprint", "survey", "wikiart"),
]
ARCHIVE_STATES = "interrupted", "finished"
RESCORED_RESULTS = {"attribute", "evaluate", "map"}
"""Their stored scores are of uncropped images, so a rerun replaces them without `overwrite`."""


@pytest.fixture
def archive_directory(tmp_path):
    shutil.unpack_archive(STORED / "format-1.tar.xz", tmp_path)
    return tmp_path


def test_registry_identifies_and_keeps_events(archive_directory):
    second_photo = camera.simulate_second_photo(
        surfaces.generate_cracked_surface(0, 200, 200), 0, side=180
    )
    Image.fromarray(second_photo).save(archive_directory / "second_photo.png")
    (result,) = artauth.identify_images(
        archive_directory / "second_photo.png", archive_directory / "registry"
    )
    assert (result.verdict, result.work) == ("match", "SK-A-1")
    assert [
        event.action
        for event in artauth.open_record_store(archive_directory / "registry")
        .read_work("SK-A-1")
        .events
    ] == ["withdrawn", "restored"]


def test_models_predict_and_keep_run_records(archive_directory):
    Image.fromarray(generate_painting(STYLES["synthetic-dusk"], 999, width=240, height=200)).save(
        file := archive_directory / "new.png"
    )
    (row,) = artauth.attribute_images(archive_directory / "artists", file, nearest=1).rows
    assert row.candidates[0].artist == row.nearest[0].artist == "synthetic-dusk"
    assert (
        artauth.map_images(archive_directory / "tiles", file, archive_directory / "map")
        .rows[0]
        .probability
        > 0.5
    )
    assert RunRecord.model_validate_json(
        (archive_directory / "tiles" / "run.json").read_text()
    ).complete


@pytest.fixture(scope="module")
def unpacked_state(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1-state")
    shutil.unpack_archive(STORED / "format-1-state.tar.xz", directory)
    return directory


@pytest.fixture
def expected(unpacked_state, tmp_path, monkeypatch):
    """`expected.json`. A fresh copy of the archive becomes the current directory."""
    monkeypatch.chdir(shutil.copytree(unpacked_state, tmp_path / "archive"))
    return archive.read_expected()


@pytest.fixture
def requested_urls(monkeypatch):
    """Answer each HTTP request as the archive's stand-in for WikiArt answered one for an image."""
    urls = []

    def send_request(adapter, request, **_):
        urls.append(request.url)
        response = requests.Response()
        response.status_code = 404 if request.url.endswith("/2.png") else 200
        response.raw = io.BytesIO(Path("inputs/paintings/Amber/0.png").read_bytes())
        return response

    monkeypatch.setattr("requests.adapters.HTTPAdapter.send", send_request)
    return urls


def serialize(value):
    """Return records as JSON values, under their stored keys."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "_asdict"):
        return {key: serialize(item) for key, item in value._asdict().items()}
    return [*map(serialize, value)] if isinstance(value, list) else value


def assert_contains(actual, expected, tolerance=0.0, path="$"):
    """`actual` has every value of `expected`, floats within `tolerance`. It may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            if key == "reason":  # A message for people, whose wording may change.
                assert type(actual[key]) is type(value), f"{path}.{key}"
            else:
                assert_contains(actual[key], value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance, rel=tolerance), path
    else:
        assert actual == expected, path


def assert_verifications_agree(actual, expected):
    """The verdict and the findings are the same. Their measurements have improved since."""
    for crack in expected["new_cracks"]:
        crack |= {key: float(crack[key]) for key in ("x", "y", "width", "height")}
    assert_contains(actual, expected, 0.1)


def read_splits(model):
    return [(entry["sha256"], entry["split"]) for entry in read_json(f"{model}/works.json")]


def get_inodes(paths):
    """Every write replaces the file, and so changes its inode."""
    return {path: path.stat().st_ino for path in paths}


def test_run_records_keep_every_key(expected):
    files = [*Path().rglob("run.json")]
    assert len(files) > len(expected["calls"])
    for file in files:
        assert_contains(serialize(RunRecord.model_validate_json(file.read_text())), read_json(file))


@pytest.mark.parametrize("name", MANIFEST_TYPES)
def test_bundle_keeps_every_key(expected, name):
    directory = Path("finished", name)
    bundle = Bundle.open(directory, MANIFEST_TYPES[name])
    assert_contains(serialize(bundle.manifest), manifest := read_json(directory / "manifest.json"))
    assert all(map(bundle.read_file, manifest["files"]))
    if manifest["kind"] == "artists":
        entries = ArtistModel.open(directory).training_images
        assert_contains(serialize(entries), read_json(directory / "works.json"))


def test_registry_keeps_every_key_and_flag(expected):
    manifest, stored_works = read_json("registry/registry.json"), []
    for directory in Path("registry/works").iterdir():
        events = sorted(directory.glob("event-*.json"))
        references = [read_json(file) for file in {*directory.glob("*.json")} - {*events}]
        references.sort(key=lambda reference: reference["enrolled_at"])
        stored_works.append({"references": references, "events": [*map(read_json, events)]})

    store = artauth.open_record_store("registry")
    assert_contains(serialize(store.read_manifest()), manifest | {"format": 2, "migrating": False})
    work_records = {record["work"]: record for record in serialize(store.read_all_works())}
    flag_kinds = set()
    for records in stored_works:
        references = records["references"]
        work_record = work_records[references[0]["work"]]
        assert_contains(work_record, records)
        assert all(event["sealed_at"] for event in work_record["timeline"])
        flag_kinds |= {flag["kind"] for reference in references for flag in reference["flags"]}
    audit = artauth.check_registry("registry")
    assert (audit.problems, audit.record_count, audit.sealed_record_count) == ([], 12, 12)
    assert flag_kinds == {"amended", "contradicts", "other-work", "poor", "renamed", "unconfirmed"}
    assert [work for work, work_record in work_records.items() if work_record["withdrawn"]] == [
        "withdrawn"
    ]


def test_answers_equal_those_of_the_release(expected, subtests):
    index_files = get_inodes(Path("registry/index").rglob("*.parquet"))
    for name, answer in expected["answers"].items():
        with subtests.test(name):
            result = archive.run_call(answer)
            result = serialize(getattr(result, "rows", result))
            if answer["function"] == "verify_work":
                assert_verifications_agree(result, answer["result"])
            else:
                assert_contains(result, answer["result"], 0.01)
    assert get_inodes(Path("registry/index").rglob("*.parquet")) == index_files, "it was rebuilt"


def create_network(manifest):
    """Return today's module for a bundle's `manifest.json`, with initial weights."""
    if manifest["kind"] == "cracks":
        network = SlimAutoencoder()
        network.projection = torch.nn.Linear(96, EMBEDDING_LENGTH)  # As `fit_embedding` leaves it.
        return network
    size = manifest["input_size"]
    if manifest["backbone"] is None:
        return FiveLayerCnn(size, 1)
    if manifest["kind"] == "tiles":
        features = StyleFeatures(manifest["backbone"], size, weights=None, pretrained=False)
        return BackboneClassifier(features, torch.zeros(1, features.feature_count), torch.zeros(1))
    features = ActivationFeatures(manifest["backbone"], size, weights=None, pretrained=False)
    zeros = np.zeros((len(manifest["labels"]), features.feature_count), np.float32)
    return Classifier(
        features, Head(LinearHead.from_features(zeros, zeros, zeros[:, 0], is_standardized=True))
    )


@pytest.mark.parametrize("name", MANIFEST_TYPES)
def test_weights_load_and_agree_with_stored_graph(expected, name):
    directory = Path("finished", name)
    network = create_network(manifest := read_json(directory / "manifest.json")).eval()
    load_weights(network, (directory / "weights.safetensors").read_bytes())
    source = "surfaces/0.jpg" if name == "cracks" else "questions/Amber/0.png"
    size = manifest.get("input_size", 224)
    pixels = np.array(Image.open(f"inputs/{source}").resize((size, size)))[None]
    graph_outputs = Session((directory / "model.onnx").read_bytes(), threads=1, gpu=False)(pixels)
    with torch.no_grad():
        outputs = network(torch.from_numpy(pixels))
    for output, graph_output in zip(outputs, graph_outputs, strict=True):
        np.testing.assert_allclose(output, graph_output, atol=0.01)


@pytest.mark.parametrize("name", [*BATCH_RESULTS, *MANIFEST_TYPES])
def test_finished_result_is_reused(expected, requested_urls, name):
    stored_record = read_json(f"finished/{name}/run.json")
    record = archive.rerun_stored_call(f"finished/{name}")
    assert (record["complete"], requested_urls) == (True, [])
    counts = record["computed"], record["reused"]
    unit_count = stored_record["computed"]
    assert counts == ((unit_count, 0) if name in RESCORED_RESULTS else (0, unit_count)) != (0, 0)
    assert_contains(record["summary"], stored_record["summary"], 0.01)


def test_finished_verification_is_repeated_without_overwrite(expected):
    stored_answer = read_json("finished/verify/verification.json")
    assert archive.rerun_stored_call("finished/verify")["complete"]
    assert_verifications_agree(read_json("finished/verify/verification.json"), stored_answer)


@pytest.mark.parametrize("name", BATCH_RESULTS)
def test_interrupted_result_resumes(expected, requested_urls, name):
    assert not read_json(f"interrupted/{name}/run.json")["complete"]
    record = archive.rerun_stored_call(f"interrupted/{name}")
    assert record["complete"]
    assert (record["reused"] == 0) == (name in RESCORED_RESULTS)
    if name not in RESCORED_RESULTS:
        assert_contains(record, expected["resumed"][name])
    assert_contains(record["summary"], read_json(f"finished/{name}/run.json")["summary"], 0.01)


class StagesCompleteError(Exception):
    """Ends a run before it trains."""


def test_interrupted_probe_completes_without_overwrite(expected):
    """Its stored features are of another preprocessing, so they are computed again."""
    record = archive.rerun_stored_call("interrupted/artists-probe")
    assert record["complete"]
    splits, expected_splits = (read_splits(f"{name}/artists-probe") for name in ARCHIVE_STATES)
    assert splits == expected_splits


@pytest.mark.parametrize(("name", "image_count"), [("tiles-backbone", 16), ("cracks", 3)])
def test_interrupted_training_completes_its_stored_stages(expected, name, image_count):
    """A training run counts no reused units, and deletes its state when it ends."""
    stages = [*Path(f"interrupted/{name}/.artauth/state").glob("stage-*")]
    stored_parts = get_inodes(part for stage in stages for part in stage.glob("[!.]*"))

    def count_results(stage):
        return sum(len(read_json(part)) for part in stage.glob("[!.]*"))

    def stop_when_complete(*_):
        if min(map(count_results, stages)) >= image_count:
            raise StagesCompleteError

    assert 0 < min(map(count_results, stages)) < image_count
    with pytest.raises(StagesCompleteError):
        archive.rerun_stored_call(
            f"interrupted/{name}", options=artauth.RunOptions(progress=stop_when_complete)
        )
    assert get_inodes(stored_parts) == stored_parts


def test_interrupted_training_resumes_from_its_checkpoint(expected, cluster):
    """The stored loss is replaced, because a seeded run that restarted would repeat it."""
    directory, marker_loss = Path("interrupted/artists-finetune"), 1234.5
    (file,) = directory.rglob("state.pt")
    checkpoint = torch.load(file)
    checkpoint["history"][0]["loss"] = marker_loss
    torch.save(checkpoint, file)
    subprocess.run([sys.executable, archive.__file__, directory], env=cluster.env, check=True)
    history = read_json(directory / "manifest.json")["history"]
    assert ([check["epoch"] for check in history], history[0]["loss"]) == ([1, 2, 3], marker_loss)
    splits, expected_splits = (read_splits(f"{name}/artists-finetune") for name in ARCHIVE_STATES)
    assert splits == expected_splits, "the checkpoint was trained on another split"
