"""`survey_collection`, and the demo that is built on it."""

import os
import shutil

import pytest
from PIL import ExifTags, Image

from artauth import InputError, survey_collection
from tests.support import find_free_port, read_json

pytestmark = pytest.mark.slow


def test_demo_finds_injected_anomalies_offline(run_cli, tmp_path):
    offline_env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    assert "artauth serve --artists" in run_cli("demo", "--out", tmp_path, env=offline_env).stderr
    summary = read_json(tmp_path / "survey" / "run.json")["summary"]
    assert (summary["duplicates"], summary["disputed"]) == (2, 1)
    assert "misattributed.jpg" in (tmp_path / "survey" / "report.html").read_text()
    verification = read_json(tmp_path / "loan" / "verification.json")
    assert (verification["verdict"], len(verification["new_cracks"])) == ("match", 1)


def test_rerun_updates_survey_and_deletes_only_its_own_results(collection, artist_model, tmp_path):
    out = tmp_path / "out"
    (collection / "empty.jpg").touch()
    record = survey_collection(collection, out)
    assert (record.summary["pairs"], record.skipped, (out / "artists").exists()) == (26, 1, False)
    assert survey_collection(collection, out).computed == 0

    shutil.copytree(artist_model, out / "artists")
    (out / "similarity" / "notes.txt").touch()
    shutil.copy(next(collection.glob("*/landscape-01.jpg")), collection / "synthetic-dabs/copy.jpg")
    summary = survey_collection(collection, out, max_pairs=5).summary
    assert (summary["pairs"], summary["duplicates"]) == (0, record.summary["duplicates"] + 1)
    assert {"manifest.json", "notes.txt"} <= {file.name for file in out.glob("*/*")}


def test_survey_keeps_images_and_their_metadata_outside_the_result(collection, tmp_path):
    paths, marker = sorted(collection.glob("*/*.jpg"))[:2], b"secret-serial-number"
    for path in paths:
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = marker.decode()
        Image.open(path).save(path, exif=exif)

    def count_marked_files(directory):
        return sum(marker in path.read_bytes() for path in directory.rglob("*") if path.is_file())

    survey_collection(paths, tmp_path / "out")
    assert count_marked_files(tmp_path / "out") == 0
    assert count_marked_files(tmp_path / "out-registry") == 2
    assert not list((tmp_path / "out").rglob("*.zip")), "a fingerprint contains the gray pixels"

    (tmp_path / "out-registry").rename(tmp_path / "moved")
    assert survey_collection(paths, tmp_path / "out", registry=tmp_path / "moved").computed == 0
    assert not (tmp_path / "out-registry").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"backbone": "typo"}, "--backbone"), ({"milvus": "http://127.0.0.1:{}"}, "Milvus")],
)
def test_survey_validates_options_before_writing(
    three_artist_dataset, small_backbone, tmp_path, overrides, message
):
    options = {name: template.format(find_free_port()) for name, template in overrides.items()}
    with pytest.raises(InputError, match=message):
        survey_collection(three_artist_dataset, tmp_path, **small_backbone | options)
    assert not any(tmp_path.iterdir())


def test_survey_completes_if_no_image_can_be_fingerprinted(collection, tmp_path, monkeypatch):
    monkeypatch.setattr("artauth.craquelure.photo.MAX_PIXELS", 1000)
    summary = survey_collection(collection, tmp_path / "out").summary
    assert (summary["duplicates"], summary["fingerprints"]) == (2, 0)
    report = (tmp_path / "out" / "report.html").read_text()
    assert "1,000 pixels" in report
    conflict_count = read_json(tmp_path / "out/similarity/run.json")["summary"][
        "cross_artist_duplicates"
    ]
    assert f"<b>{conflict_count}</b>under two artists" in report
