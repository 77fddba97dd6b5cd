"""Every command sees the same artists in a catalogue with variant and qualified labels."""

import json
import shutil

import pytest

import artauth
from tests.support import read_csv, read_json

ARTISTS = ["Cézanne", "Rembrandt"]
CREDITS = [
    ["Cézanne,artist"] * 8 + ["Cezanne,artist"] * 6,
    ["Rembrandt,artist"] * 8 + ["Rembrandt.,artist"] * 6,
    ["Rembrandt,manner of"] * 10 + ["American 19th Century,artist"] * 4,
]
IMAGE_COUNTS = {
    "American 19th Century": 4,
    "Cézanne": 14,
    "Rembrandt": 14,
    "Rembrandt (manner of)": 10,
}


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def catalog(three_artist_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("labels")
    shutil.copytree(three_artist_dataset, directory / "images")
    lines = ["path,artist,artistRole"]
    for style, credits in zip(sorted((directory / "images").iterdir()), CREDITS, strict=True):
        for image, credit in zip(sorted(style.iterdir()), credits, strict=True):
            lines.append(f"{image.relative_to(directory)},{credit}")
    (directory / "works.csv").write_text("\n".join(lines), encoding="utf-8")
    return directory / "works.csv"


@pytest.fixture(scope="module")
def survey_directory(catalog, small_backbone):
    artauth.survey_collection(catalog, catalog.parent / "survey", **small_backbone)
    return catalog.parent / "survey"


def count_exclusions(output_directory):
    reasons = [row["reason"] for row in read_csv(output_directory / "skipped.csv")]
    return [sum(word in reason for reason in reasons) for word in ("qualified", "anonymous")]


def test_similarity_labels(survey_directory):
    rows = read_csv(survey_directory / "similarity" / "artists.csv")
    assert {row["artist"]: int(row["count"]) for row in rows} == IMAGE_COUNTS


def test_train_artists_labels(survey_directory):
    assert read_json(survey_directory / "artists" / "manifest.json")["labels"] == ARTISTS
    assert count_exclusions(survey_directory / "artists") == [0, 4]
    assert read_json(survey_directory / "artists" / "metrics.json")["imitations"] == 10


def test_evaluate_labels(catalog, survey_directory, tmp_path):
    artauth.evaluate_artists(survey_directory / "artists", catalog, tmp_path)
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["works"], metrics["strangers"]) == (28, 0)
    assert count_exclusions(tmp_path) == [10, 4]


def test_evaluate_matches_another_spelling_in_the_bundle(catalog, survey_directory, tmp_path):
    text = catalog.read_text(encoding="utf-8")
    respelled = catalog.with_name("respelled.csv")
    respelled.write_text(text.replace("é", "e").replace("Rembrandt,", "Rembrandt.,"))
    record = artauth.evaluate_artists(survey_directory / "artists", respelled, tmp_path)
    assert record.summary["works"] == 28


def test_evaluate_accepts_either_class_of_an_artist_stored_twice(
    three_artist_dataset, artist_model, tmp_path
):
    model_directory = shutil.copytree(artist_model, tmp_path / "model")
    manifest = read_json(model_directory / "manifest.json")
    styles = manifest["labels"][:2]
    manifest["labels"][:2] = "Rembrandt", "Rembrandt."
    (model_directory / "manifest.json").write_text(json.dumps(manifest))
    for style in styles:
        shutil.copytree(three_artist_dataset / style, tmp_path / "works" / "Rembrandt" / style)
    record = artauth.evaluate_artists(model_directory, tmp_path / "works", tmp_path / "out")
    assert (record.summary["works"], record.summary["top1"]) == (28, 1)


def test_train_tiles_labels(catalog, small_backbone, tmp_path):
    artauth.train_tiles(catalog, tmp_path, target="Rembrandt", sizes=[96], **small_backbone)
    labels = [row["label"] for row in read_csv(tmp_path / "predictions.csv")]
    assert {label: labels.count(label) for label in labels} == IMAGE_COUNTS


def test_training_without_an_artist_column_lists_the_headers(catalog, tmp_path):
    collection = artauth.open_collection(catalog, columns={"artist": ""})
    with pytest.raises(artauth.InputError, match=r"--column artist=HEADER.*artist display name"):
        artauth.train_artists(collection, tmp_path, recipe="probe")
