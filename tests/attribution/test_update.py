"""Updates of the shared three-artist model. They export no backbone, so they are cheap."""

import dataclasses
import hashlib
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from artauth import ArtistPredictor, InputError, train_artists
from artauth.attribution.decision import Reason
from artauth.attribution.training.feature_worker import FeatureExtractor
from artauth.datasets.synthetic import STYLES, generate_painting
from tests.support import read_csv, read_json

DABS, DUSK, SWIRLS = STYLES


def paint_new_artist(seed):
    return 255 - generate_painting(STYLES[SWIRLS], seed, width=160, height=120)


def paint_imitation(seed):
    """Return a painting by DABS with a tint and stripes, which the genuine ones lack."""
    pixels = generate_painting(STYLES[DABS], seed, width=160, height=120) * [1, 0.9, 0.8]
    pixels[np.arange(120) % 10 < 2] *= 0.6
    return pixels.astype(np.uint8)


@dataclasses.dataclass
class Update:
    model: object
    record: object
    clean_count: int


@pytest.fixture(scope="module")
def update(artist_model, three_artist_dataset, tmp_path_factory):
    """Adds an artist, a work by DUSK, and imitations from both a catalogue and a directory."""
    directory = tmp_path_factory.mktemp("update")
    (directory / "fakes").mkdir()
    images = {f"secret-{seed}.png": ("Negative", paint_new_artist(seed)) for seed in range(10)}
    images |= {f"secret-w{n}.png": ("After Dabs", paint_imitation(n)) for n in range(20, 24)}
    images["secret-dusk.png"] = DUSK.upper(), generate_painting(STYLES[DUSK], 30)
    images["secret-rare.png"] = "Rare", generate_painting(STYLES[DUSK], 31)
    rows = ["path,artist", f"{three_artist_dataset / DABS / '0.jpg'},{DABS}"]
    for name, (label, pixels) in images.items():
        Image.fromarray(pixels).save(directory / name)
        rows.append(f"{name},{label}")
    for seed in range(40, 44):
        Image.fromarray(paint_imitation(seed)).save(directory / "fakes" / f"secret-{seed}.png")
    (catalog := directory / "works.csv").write_text("\n".join(rows))

    clean_counts, extract_features = [], FeatureExtractor.__call__

    def count_images(extractor, part_name, images):
        clean_counts.append(0 if extractor.degrade else len(images))
        return extract_features(extractor, part_name, images)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(FeatureExtractor, "__call__", count_images)
        model = directory / "model"
        record = train_artists(
            catalog, model, update=artist_model, imitations=directory / "fakes", pictures=True
        )
    return Update(model, record, sum(clean_counts))


def test_only_new_images_are_computed(update):
    assert (update.clean_count, update.record.computed, update.record.reused) == (19, 19, 42)
    manifest = read_json(update.model / "manifest.json")
    counts = dict(zip(manifest["labels"], manifest["learnt"], strict=True))
    assert counts == {"Negative": 10, DABS: 14, DUSK: 15, SWIRLS: 14}
    assert "--min-works" in read_csv(update.model / "skipped.csv")[0]["reason"]


def test_stored_works_keep_their_splits(update, artist_model):
    old_splits, new_splits = (
        {row["sha256"]: row["split"] for row in read_json(model / "works.json")}
        for model in (artist_model, update.model)
    )
    assert old_splits.items() < new_splits.items()


def test_old_and_new_artists_are_predicted(update, unseen_dataset):
    images = [
        paint_new_artist(99),
        unseen_dataset / DUSK / "1.jpg",
        unseen_dataset / DABS / "0.jpg",
    ]
    rows = ArtistPredictor(update.model).predict(images)
    assert [row.candidates[0].artist for row in rows] == ["Negative", DUSK, DABS]


def test_imitation_gets_a_reason_and_no_name(update, artist_model):
    predictor, imitation = ArtistPredictor(update.model), paint_imitation(99)
    (row,) = predictor.predict(imitation, neighbor_count=99)
    assert (row.artist, row.reason, row.notes) == (None, Reason.IMITATION, [])
    assert row.unknown_probability > 0.5
    assert len(row.nearest) == 53, "an imitation is not a neighbor"
    (result,) = predictor.authenticate(imitation, DABS)
    assert (result.verdict, result.imitation_count) == ("inconsistent", 8)
    assert "trained on 8 imitations" in (update.model / "model-card.html").read_text()

    assert (
        "no imitations were tested" in ArtistPredictor(artist_model).predict(imitation)[0].notes[0]
    )
    assert "No imitations were tested" in (artist_model / "model-card.html").read_text()


def test_bundle_names_no_file(update):
    for path in filter(lambda path: path.is_file(), update.model.rglob("*")):
        content = path.read_bytes()
        assert b"secret-" not in content, path
        assert b"/0.jpg" not in content, path


def test_pictures_are_stored_only_on_request_and_survive_an_update(update, artist_model, tmp_path):
    image_id = hashlib.sha256((update.model.parent / "secret-3.png").read_bytes()).hexdigest()[:12]
    jpeg = ArtistPredictor(update.model).model.read_picture(image_id)
    assert np.abs(np.array(Image.open(io.BytesIO(jpeg)), int) - paint_new_artist(3)).mean() < 12
    old_model = ArtistPredictor(artist_model).model
    assert old_model.read_picture(old_model.training_images[0].image) is None

    (tmp_path / "works" / DUSK).mkdir(parents=True)
    shutil.copy(update.model.parent / "secret-4.png", tmp_path / "works" / DUSK)
    model = tmp_path / "model"
    train_artists(tmp_path / "works", model, update=update.model, pictures=True, file_names=True)
    assert ArtistPredictor(model).model.read_picture(image_id) == jpeg
    named_rows = [row for row in read_json(model / "works.json") if "secret" in row["image"]]
    assert [row["artist"] for row in named_rows] == [DUSK], "the new label replaces the stored one"


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"recipe": "paper"}, "drop --recipe"), ({"backbone": "resnet18"}, "drop --backbone")],
)
def test_update_keeps_the_backbone(artist_model, unseen_dataset, tmp_path, options, expected):
    with pytest.raises(InputError, match=expected):
        train_artists(unseen_dataset, tmp_path, update=artist_model, **options)


def test_update_never_overwrites_its_model(artist_model, unseen_dataset):
    with pytest.raises(InputError, match="another --out"):
        train_artists(unseen_dataset, artist_model, update=artist_model)
