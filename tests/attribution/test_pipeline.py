import base64
import hashlib
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from artauth import (
    ArtistPredictor,
    InputError,
    RunOptions,
    attribute_images,
    evaluate_artists,
    read_image,
)
from artauth.attribution.model import ArtistModel
from artauth.attribution.saliency import compute_saliency, render_photograph_saliency
from artauth.canvas.geometry import compute_iou
from artauth.canvas.schemas import format_corners
from artauth.datasets.synthetic import STYLES
from artauth.imaging.encoding import encode_jpeg
from tests.canvas.support import hang_painting
from tests.support import read_csv, read_json

DABS, DUSK, SWIRLS = STYLES


@pytest.fixture(scope="module")
def unseen_rows(artist_model, unseen_dataset):
    return attribute_images(artist_model, unseen_dataset, nearest=2).rows


def test_unseen_images_are_classified(unseen_rows):
    for row in unseen_rows:
        assert row.candidates[0].artist == row.nearest[0].artist == row.image.split("/")[0]
        known_probability = sum(candidate.probability for candidate in row.candidates)
        assert known_probability + row.unknown_probability == pytest.approx(1)
        assert row.learnt is None
    assert sum(row.artist is not None for row in unseen_rows) >= 10


def test_noise_is_rejected(artist_model, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    assert attribute_images(artist_model, tmp_path / "noise.png").rows[0].artist is None


def test_cropped_training_image_is_reported(
    artist_model, three_artist_dataset, unseen_dataset, run_cli, tmp_path
):
    training_image = Image.open(three_artist_dataset / DABS / "0.jpg")
    training_image.resize((200, 170), box=(9, 3, 232, 192)).save(tmp_path / "copy.png")
    shutil.copy(unseen_dataset / DABS / "0.jpg", tmp_path / "new.jpg")
    copy_row, new_row = attribute_images(artist_model, tmp_path).rows
    checksum = hashlib.sha256((three_artist_dataset / DABS / "0.jpg").read_bytes()).hexdigest()
    assert (copy_row.learnt.image, copy_row.learnt.artist) == (checksum[:12], DABS)
    assert new_row.learnt is None
    assert run_cli("attribute", artist_model, tmp_path).stdout.count("in the training set") == 1


def test_single_image_command_imports_no_framework(artist_model, unseen_dataset):
    command = [sys.executable, "-X", "importtime", "-m", "artauth", "attribute", artist_model]
    command += [unseen_dataset / DUSK / "1.jpg", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in modules
    assert modules.isdisjoint({"ray", "torch", "sklearn", "matplotlib"})
    assert json.loads(result.stdout)["candidates"][0]["artist"] == DUSK


def test_ray_job_matches_local_results_and_is_reused(
    artist_model, unseen_dataset, unseen_rows, cluster, run_cli, tmp_path
):
    arguments = "attribute", artist_model, unseen_dataset, "--out", tmp_path, "--json"
    rows = [json.loads(line) for line in run_cli(*arguments, env=cluster.env).stdout.splitlines()]
    assert [row["artist"] for row in rows] == [row.artist for row in unseen_rows]
    expected = pytest.approx([row.candidates[0].probability for row in unseen_rows], abs=1e-4)
    assert [row["candidates"][0]["probability"] for row in rows] == expected
    record = attribute_images(artist_model, unseen_dataset, tmp_path).record
    assert (record.computed, record.reused) == (0, 18)


def test_unreadable_files_are_skipped_unless_strict(artist_model, unseen_dataset, tmp_path, caplog):
    shutil.copy(unseen_dataset / DUSK / "1.jpg", tmp_path / "first.jpg")
    shutil.copy(unseen_dataset / DABS / "0.jpg", tmp_path / "last.jpg")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "garbage.jpg").write_text("not an image")
    rows = attribute_images(artist_model, tmp_path).rows
    top_artists = {row.image: row.candidates[0].artist for row in rows}
    assert top_artists == {"first.jpg": DUSK, "last.jpg": DABS}
    assert "empty.jpg: the file is empty" in caplog.text
    with pytest.raises(InputError, match=r"empty\.jpg"):
        attribute_images(artist_model, tmp_path, options=RunOptions(strict=True))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"nearest": -1}, ["--nearest"]),
        ({"show_evidence": True}, ["--evidence", "--out"]),
    ],
)
def test_error_names_only_the_invalid_option(artist_model, unseen_dataset, options, expected):
    with pytest.raises(InputError) as error:
        attribute_images(artist_model, unseen_dataset, **options)
    assert re.findall(r"--\w+", str(error.value)) == expected


def test_saliency_is_highest_in_the_artists_region(artist_model, unseen_dataset):
    model = ArtistModel.open(artist_model)
    pixels = read_image(unseen_dataset / DUSK / "1.jpg", size=224).copy()
    pixels[:, :90] = read_image(unseen_dataset / SWIRLS / "2.jpg", size=224)[:, :90]
    saliency = compute_saliency(model, pixels)[model.bundle.manifest.labels.index(SWIRLS)]
    assert saliency[:, :3].mean() > max(0, saliency[:, 3:].mean())


@pytest.fixture
def framed_photograph(unseen_dataset, tmp_path):
    """The path of a large photograph of a work by `DUSK`, and its canvas's corners."""
    wall = Image.new("RGB", (1300, 1000), "#c9c4b8")
    painting = Image.open(unseen_dataset / DUSK / "1.jpg").resize((800, 600))
    corners = hang_painting(wall, painting, (240, 190))
    wall.save(tmp_path / "wall.jpg", quality=95)
    return tmp_path / "wall.jpg", corners


def test_canvas_is_found_given_or_switched_off(artist_model, framed_photograph, run_main):
    path, corners = framed_photograph

    def attribute_with(*options):
        return json.loads(run_main("attribute", artist_model, path, "--json", *options).stdout)

    found, whole = attribute_with(), attribute_with("--canvas", "off")
    assert compute_iou(found["canvas"], corners) > 0.9
    assert (found["candidates"][0]["artist"], found["painting_count"]) == (DUSK, 1)
    assert whole["canvas"] is None
    assert whole["candidates"] != found["candidates"]
    assert attribute_with("--canvas", format_corners(corners))["canvas"] == corners.tolist()
    assert attribute_with("--canvas", format_corners(found["canvas"])) == found
    assert "cropped to the canvas at" in run_main("attribute", artist_model, path).stdout
    failure = run_main("attribute", artist_model, path, "--canvas", "1,2,3", status=2)
    assert "pass auto, off, or the four corners" in failure.stderr


def test_framed_training_image_is_reported(artist_model, three_artist_dataset, tmp_path):
    wall = Image.new("RGB", (500, 420), "#c9c4b8")
    hang_painting(wall, Image.open(three_artist_dataset / DABS / "0.jpg"), (120, 100))
    wall.save(tmp_path / "wall.png")
    assert attribute_images(artist_model, tmp_path / "wall.png").rows[0].learnt.artist == DABS


def test_evidence_is_full_size_for_any_candidate(artist_model, framed_photograph, tmp_path):
    (path, corners), out = framed_photograph, tmp_path / "out"
    options = {"nearest": 2, "evidence_for": SWIRLS.upper(), "canvas": corners}
    (row,) = attribute_images(artist_model, path, out, **options).rows
    files = {row["artist"]: row["evidence"] for row in read_csv(out / "candidates.csv")}
    assert (files.pop(DABS), files.keys()) == ("", {DUSK, SWIRLS})
    images = [read_image(out / file) for file in files.values()]
    assert [pixels.shape for pixels in images] == [(600 + 125, 800, 3)] * 2  # With the legend.
    assert not np.array_equal(images[0][:600], images[1][:600])
    neighbors = [
        (row["neighbor"], float(row["similarity"])) for row in read_csv(out / "nearest.csv")
    ]
    assert neighbors == [(neighbor.image, neighbor.similarity) for neighbor in row.nearest]
    assert read_csv(out / "attributions.csv")[0]["canvas"] == format_corners(corners)

    report = (out / "report.html").read_text()
    assert re.findall(r'href="([^"]+)"', report) == [*files.values()]
    preview = read_image(base64.b64decode(re.search(r"base64,([^\"]+)", report)[1]))
    red, _, blue = preview[round(190 * 420 / 1300), 200].astype(int)
    assert blue > red + 100  # The outline, on the canvas's top side.

    kept, deleted = (out / file for file in files.values())
    deleted.unlink()
    (stale := kept.with_name(f"removed--{DUSK}--0123456789ab.jpg")).touch()
    attribute_images(artist_model, path, out, **options)
    assert (deleted.exists(), stale.exists()) == (True, False)


def test_photograph_is_tinted_only_inside_its_canvas(artist_model, framed_photograph):
    (path, corners), predictor = framed_photograph, ArtistPredictor(artist_model, threads=1)
    overlay = render_photograph_saliency(predictor, path, DUSK, canvas=corners, size=650)
    is_tinted = np.ptp(overlay, axis=2) > 0
    assert is_tinted.shape == (500, 650)
    assert is_tinted[93:397, 117:523].sum() == is_tinted.sum() > 400 * 300 / 2
    with pytest.raises(InputError, match="no artist 'Nobody'"):
        render_photograph_saliency(predictor, path, "Nobody")


def test_report_shows_pictures_and_table_lists_all_neighbors(
    artist_model, unseen_dataset, tmp_path, monkeypatch
):
    picture = encode_jpeg(np.zeros((8, 8, 3), np.uint8))
    monkeypatch.setattr(ArtistModel, "read_picture", lambda *_: picture)
    attribute_images(artist_model, unseen_dataset / DUSK / "1.jpg", tmp_path, nearest=10)
    assert [row["rank"] for row in read_csv(tmp_path / "candidates.csv")] == ["1", "2", "3"]
    assert len(read_csv(tmp_path / "nearest.csv")) == 10
    assert (tmp_path / "report.html").read_text().count(base64.b64encode(picture).decode()) == 8


def test_evaluation_reports_leakage_rejection_and_paired_test(
    artist_model, three_artist_dataset, unseen_dataset, tmp_path, caplog
):
    dataset = shutil.copytree(unseen_dataset, tmp_path / "images")
    Image.open(three_artist_dataset / DABS / "0.jpg").save(dataset / DABS / "reencoded.png")
    (dataset / "other-artist").mkdir()
    Image.new("RGB", (64, 64), "magenta").save(dataset / "other-artist" / "flat.png")
    # A model with two labels exchanged misclassifies those artists' 13 images.
    second_model = shutil.copytree(artist_model, tmp_path / "second")
    manifest = read_json(second_model / "manifest.json") | {"labels": [DUSK, DABS, SWIRLS]}
    (second_model / "manifest.json").write_text(json.dumps(manifest))
    evaluate_artists(artist_model, dataset, tmp_path / "out", against=second_model)

    metrics = read_json(tmp_path / "out" / "metrics.json")
    assert "1 of the 19 images were in the training set" in caplog.text
    assert (metrics["top1"], metrics["in_training"], metrics["top1_unseen"]) == (1, 1, 1)
    assert (metrics["strangers"], metrics["strangers_refused"]) == (1, 1)
    assert metrics["against"]["top1"] == pytest.approx(6 / 19)
    assert metrics["against"]["p_value"] == pytest.approx(2 * 0.5**13)
    assert [row[DABS] for row in read_csv(tmp_path / "out" / "confusion.csv")] == ["7", "0", "0"]
