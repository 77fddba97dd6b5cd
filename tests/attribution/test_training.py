import hashlib
import re
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from artauth import (
    InputError,
    RunOptions,
    attribute_images,
    authenticate_images,
    read_image,
    train_artists,
)
from artauth.attribution.model import ArtistModel
from artauth.attribution.training import exported_backbone, fitting, pipeline
from artauth.attribution.training.linear import LinearHead
from artauth.attribution.training.networks import ActivationFeatures, OpenSetHead
from artauth.attribution.training.recipes import Classifier
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.io.weights import serialize_weights
from artauth.models.session import Session
from tests.support import read_csv, read_json

DABS, DUSK, SWIRLS = STYLES

TEST_ROW_INTERVAL = 5


class TransformerTrainer:
    """Trains probes on a tiny transformer, from catalogues that state a test split.

    `mislabeled_path` is a training image by DUSK that is labeled DABS. All runs have the same
    backbone and pixels, so they share the first run's ONNX export.
    """

    def __init__(self, dataset, directory):
        self.paths, self._directory = sorted(dataset.glob("*/*.jpg")), directory
        self.mislabeled_path = dataset / DUSK / "37.jpg"
        self._export_graphs, self._graphs = exported_backbone._export_graphs, None
        self._weights = directory / "vit.safetensors"
        torch.manual_seed(0)
        safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), self._weights)
        self._excluded_rows = []
        for index, label in enumerate(["Attributed to Dabs", "rare"]):
            pixels = generate_painting(STYLES[DABS], index, width=96, height=96)
            Image.fromarray(pixels).save(path := directory / f"{index}.jpg")
            self._excluded_rows.append(f"{path},{label},")

    def write_catalog(self, name, test_labels):
        """Write a catalogue whose test rows have `test_labels` in place of `STYLES`."""
        test_label_by_artist = dict(zip(STYLES, test_labels, strict=True))
        rows = ["path,artist,split", *self._excluded_rows]
        for index, path in enumerate(self.paths):
            artist = DABS if path == self.mislabeled_path else path.parent.name
            is_test = index % TEST_ROW_INTERVAL == 0
            rows.append(
                f"{path},{test_label_by_artist[artist]},test" if is_test else f"{path},{artist},"
            )
        catalog = self._directory / "catalogs" / f"{name}.csv"
        catalog.parent.mkdir(exist_ok=True)
        catalog.write_text("\n".join(rows))
        return catalog

    def train_model(self, catalog, output_directory, recipe="probe"):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(exported_backbone, "_export_graphs", self._export_graphs_once)
            train_artists(
                catalog,
                output_directory,
                recipe=recipe,
                backbone="test_vit",
                weights=self._weights,
                file_names=True,
                options=RunOptions(strict=True),
            )
        return output_directory

    def _export_graphs_once(self, *arguments):
        self._graphs = self._graphs or self._export_graphs(*arguments)
        return self._graphs


@pytest.fixture(scope="module")
def trainer(three_artist_dataset, tmp_path_factory):
    return TransformerTrainer(three_artist_dataset, tmp_path_factory.mktemp("transformer"))


@pytest.fixture(scope="module")
def catalog(trainer):
    return trainer.write_catalog("original", STYLES)


@pytest.fixture(scope="module")
def transformer_model(trainer, catalog, tmp_path_factory):
    return trainer.train_model(catalog, tmp_path_factory.mktemp("transformer-model"))


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_model_card_lists_images_errors_and_checksum(artist_model, three_artist_dataset):
    card = (artist_model / "model-card.html").read_text()
    assert compute_sha256(artist_model / "manifest.json") in card
    assert compute_sha256(three_artist_dataset / DABS / "0.jpg")[:16] in card
    assert card.count("held-out works: an error of") == 3
    assert "fitted again" in card
    assert "authentic" not in card.lower()


def test_model_contains_no_images_or_absolute_paths(artist_model, three_artist_dataset):
    for path in artist_model.rglob("*"):
        if path.is_file():
            content = path.read_bytes()
            assert b"data:image/jpeg" not in content
            assert str(three_artist_dataset.parent).encode() not in content


@pytest.mark.slow
def test_qualified_and_rare_labels_are_excluded(transformer_model):
    qualified_row, rare_row = read_csv(transformer_model / "skipped.csv")
    assert "qualified" in qualified_row["reason"]
    assert "--min-works" in rare_row["reason"]


@pytest.mark.slow
def test_wrong_training_label_is_disputed_out_of_fold(trainer, catalog, transformer_model):
    (check,) = attribute_images(transformer_model, catalog).disputed
    assert (catalog.parent / check.image).resolve() == trainer.mislabeled_path
    assert (check.label, check.said, check.out_of_fold) == (DABS, DUSK, True)
    assert [row["image"] for row in read_csv(transformer_model / "disputed.csv")] == [check.image]


@pytest.mark.slow
def test_transformer_graphs_agree_with_torch(trainer, transformer_model):
    state = safetensors.torch.load_file(transformer_model / "weights.safetensors")
    arrays = (state[f"head.{name}"].numpy() for name in ("centre", "spread", "weight", "bias"))
    backbone = ActivationFeatures("test_vit", 224, weights=None, pretrained=False)
    network = Classifier(backbone, OpenSetHead(LinearHead(*arrays, is_standardized=True))).eval()
    network.load_state_dict(state)
    pixels = np.stack([read_image(path, size=224) for path in trainer.paths[::4]])
    expected = network(torch.from_numpy(pixels))[0].detach().numpy()
    for name, tolerance in ("model.onnx", 1e-3), ("model-int8.onnx", 0.1):
        session = Session((transformer_model / name).read_bytes(), threads=1, gpu=False)
        assert session(pixels)[0] == pytest.approx(expected, abs=tolerance)


@pytest.mark.slow
def test_stated_test_split_is_never_trained_on(
    trainer, transformer_model, three_artist_dataset, tmp_path
):
    model = trainer.train_model(trainer.write_catalog("permuted", (DUSK, SWIRLS, DABS)), tmp_path)
    expected_checksum = compute_sha256(transformer_model / "weights.safetensors")
    assert compute_sha256(model / "weights.safetensors") == expected_checksum
    is_matched = [bool(row.learnt) for row in attribute_images(model, trainer.paths).rows]
    assert is_matched == [index % TEST_ROW_INTERVAL != 0 for index in range(len(trainer.paths))]
    card = (model / "model-card.html").read_text()
    assert "fitted again" not in card
    assert three_artist_dataset.name not in card
    assert f"{DABS} predicted as {SWIRLS}" in (model / "report.html").read_text()


@pytest.mark.slow
def test_deleted_feature_part_is_recomputed(
    trainer, catalog, transformer_model, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise InterruptedError

    with monkeypatch.context() as patches:
        patches.setattr(pipeline, "_select_test_predictions", interrupt)
        with pytest.raises(InterruptedError):
            trainer.train_model(catalog, tmp_path)
    min(tmp_path.glob(".artauth/state/features-*/[0-9a-f]*")).unlink()
    trainer.train_model(catalog, tmp_path)
    assert read_json(tmp_path / "works.json") == read_json(transformer_model / "works.json")


@pytest.mark.slow
def test_trained_backbone_is_calibrated_on_the_validation_split(
    trainer, catalog, unseen_dataset, tmp_path, monkeypatch
):
    def skip_training(_run, _dataset, backbone, *_):
        return serialize_weights(Classifier(backbone, torch.nn.Identity())), []

    monkeypatch.setattr(fitting, "_log_expected_duration", lambda *_: None)
    monkeypatch.setattr(fitting, "_train_backbone", skip_training)
    model = trainer.train_model(catalog, tmp_path, recipe="finetune")
    works = read_json(model / "works.json")
    (row,) = authenticate_images(model, unseen_dataset / DABS / "0.jpg", artist=SWIRLS)
    splits = [work["split"] for work in works if work["artist"] == SWIRLS]
    assert (row.verdict, row.genuine_count) == ("inconsistent", splits.count("validation"))
    assert row.impostor_count == len(works) - len(splits)
    with pytest.raises(InputError, match="--update needs a probe model"):
        train_artists(unseen_dataset, tmp_path / "updated", update=model)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"recipe": "probe", "workers": 2}, ["--workers"]),
        ({"recipe": "probe", "epochs": 2}, ["--epochs"]),
        ({"recipe": "probe", "batch_size": 8}, ["--batch-size"]),
        ({"recipe": "paper", "imitations": "fakes"}, ["--imitations"]),
        ({"canvas": "0,0,1,0,1,1,0,1"}, ["--canvas"]),
        ({"workers": 0}, ["--workers"]),
        ({"weights": "weights.safetensors", "from_scratch": True}, ["--weights", "--from-scratch"]),
    ],
)
def test_error_names_only_the_invalid_options(options, expected, tmp_path):
    with pytest.raises(InputError) as error:
        train_artists(tmp_path / "missing", tmp_path / "model", **options)
    assert re.findall(r"(?<=\s)--[\w-]+", f" {error.value}") == expected


def test_invalid_backbone_keeps_the_previous_model(artist_model, three_artist_dataset, tmp_path):
    model, options = shutil.copytree(artist_model, tmp_path / "model"), RunOptions(overwrite=True)
    with pytest.raises(InputError, match="--backbone"):
        train_artists(three_artist_dataset, model, backbone="typo", options=options)
    bundle = ArtistModel.open(model).bundle
    assert all(map(bundle.read_file, bundle.manifest.files))


@pytest.mark.slow
def test_failed_download_names_the_weights_option(three_artist_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(InputError, match=r"resnet101.*--weights"):
        train_artists(three_artist_dataset, tmp_path / "model")
