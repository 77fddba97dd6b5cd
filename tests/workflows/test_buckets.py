"""Jobs whose nodes share only a real S3-compatible server."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

import artauth
from artauth.craquelure.simulation import camera, surfaces
from artauth.io import download_cache
from artauth.io.storage import StoragePath
from tests.support import ARTAUTH_COMMAND, CheckpointWatcher, read_json, run_process, wait_until

pytestmark = pytest.mark.slow


def list_files(uri, suffix):
    entries = StoragePath.from_uri(uri).list_entries(recursive=True)
    return [entry for entry in entries if entry.path.endswith(suffix)]


def read_sorted_rows(uri):
    path = StoragePath.from_uri(uri)
    table = pq.read_table(path.path, filesystem=path.filesystem)
    return table.sort_by([(name, "ascending") for name in table.column_names]).to_pylist()


@pytest.fixture
def run_with_failures(cluster, run_cli):
    """A function that starts a command, kills a node and then the driver, and reruns the command.

    Each kill follows an increase of `get_progress()`. It returns the rerun's `--json` output.
    """

    def run_command(get_progress, *arguments):
        failing_node = cluster.add_node()
        with run_process(*ARTAUTH_COMMAND, *arguments, env=cluster.env) as driver:
            wait_until(lambda: get_progress() or driver.poll() is not None)
            cluster.kill_node(failing_node)
            previous_progress = get_progress()
            wait_until(lambda: get_progress() > previous_progress or driver.poll() is not None)
            assert driver.poll() is None
        return run_cli(*arguments, "--json", env=cluster.env).stdout

    return run_command


def test_similarity_resumes_after_failures(run_with_failures, bucket, upload_directory, tmp_path):
    (directory := tmp_path / "noise").mkdir()
    for index, image in enumerate(np.random.default_rng(0).integers(0, 256, (400, 12, 12, 3))):
        Image.fromarray(image.astype(np.uint8)).save(directory / f"{index:03}.png")
    artauth.compare_collection(directory, tmp_path / "local", size=160)

    arguments = (
        "similarity",
        upload_directory(directory, "noise"),
        "--size",
        160,
        "--out",
        f"{bucket}/out",
    )
    record = json.loads(
        run_with_failures(lambda: len(list_files(f"{bucket}/out/pairs", ".parquet")), *arguments)
    )
    assert record["reused"] > 1
    assert read_sorted_rows(f"{bucket}/out/pairs") == read_sorted_rows(tmp_path / "local" / "pairs")


def test_tiling_resumes_after_failures(run_with_failures, bucket, upload_directory, tmp_path):
    (directory := tmp_path / "slides").mkdir()
    for index in range(24):
        pixels = np.tile(surfaces.generate_cracked_surface(index, 256, 256)[..., None], (12, 12, 3))
        tifffile.imwrite(directory / f"{index}.tif", pixels, tile=(256, 256), compression="jpeg")
    artauth.tile_images(directory, tmp_path / "local")

    arguments = "tile", upload_directory(directory, "slides"), "--out", f"{bucket}/out"
    run_with_failures(lambda: len(list_files(f"{bucket}/out/tiles", ".parquet")), *arguments)
    assert json.loads(StoragePath.from_uri(f"{bucket}/out/run.json").read())["reused"] > 1
    assert read_sorted_rows(f"{bucket}/out/tiles") == read_sorted_rows(tmp_path / "local" / "tiles")


def test_fingerprinting_resumes_after_failures(
    run_with_failures, bucket, upload_directory, tmp_path, monkeypatch
):
    (directory := tmp_path / "close-ups").mkdir()
    for index in range(100):
        Image.fromarray(surfaces.generate_cracked_surface(index, 240, 240)).save(
            directory / f"{index}.png"
        )
    for index in 0, 77, 99:
        query = camera.simulate_second_photo(
            surfaces.generate_cracked_surface(index, 240, 240), 1, side=200
        )
        Image.fromarray(query).save(tmp_path / f"query-{index}.png")
    queries, registry = sorted(tmp_path.glob("query-*")), f"{bucket}/registry"
    artauth.fingerprint_images(directory, tmp_path / "local")

    arguments = "fingerprint", upload_directory(directory, "close-ups"), "--registry", registry
    output_lines = run_with_failures(
        lambda: len(list_files(registry, ".print")), *arguments
    ).splitlines()
    assert [json.loads(line)["flags"] for line in output_lines] == [[]] * 100
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # Another machine builds its own index.
    results = artauth.identify_images(queries, registry)
    assert [row.work for row in results] == ["0.png", "77.png", "99.png"]
    assert results == artauth.identify_images(queries, tmp_path / "local")


def test_training_resumes_after_failures(
    run_with_failures, bucket, upload_directory, three_artist_dataset, small_backbone
):
    collection_uri = upload_directory(three_artist_dataset, "paintings")
    with CheckpointWatcher(f"{bucket}/model") as checkpoints:
        run_with_failures(
            checkpoints.get_epoch, "train", "artists", collection_uri, "--epochs", 8,
            "--backbone", "resnet10t", "--weights", small_backbone["weights"], "--workers", 3,
            "--out", f"{bucket}/model",
        )  # fmt: skip
    manifest = json.loads(StoragePath.from_uri(f"{bucket}/model/manifest.json").read())
    assert [metrics["epoch"] for metrics in manifest["history"]] == [*range(1, 9)]
    assert not checkpoints.has_restarted()
    rows = artauth.attribute_images(f"{bucket}/model", collection_uri).rows
    assert [row.candidates[0].artist for row in rows] == [row.image.split("/")[0] for row in rows]


def test_survey_and_map_read_and_write_a_bucket_without_leaking_credentials(
    bucket,
    upload_directory,
    three_artist_dataset,
    two_style_dataset,
    tile_model,
    small_backbone,
    tmp_path,
    monkeypatch,
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    images = artauth.open_collection(upload_directory(three_artist_dataset, "é & co")).images
    rows = "".join(f"é & co/{image.id};{image.label}\n" for image in images)
    StoragePath.from_uri(f"{bucket}/works.csv").write("Filename;AUTHOR\n" + rows)
    weights = upload_directory(small_backbone["weights"].parent, "weights") + "/random.safetensors"
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    credential_uri = bucket.replace("://", f"://{os.environ['AWS_ACCESS_KEY_ID']}:{secret}@")
    record = artauth.survey_collection(
        f"{credential_uri}/works.csv",
        f"{credential_uri}/out",
        backbone="resnet10t",
        weights=weights.replace(bucket, credential_uri),
    )
    assert record.summary["images"] == 42
    out = StoragePath.from_uri(f"{bucket}/out")
    for entry in list_files(out, (".html", ".json", ".csv")):
        assert secret.encode() not in StoragePath(out.filesystem, entry.path).read()

    image_uri = upload_directory(two_style_dataset / "synthetic-swirls", "swirls") + "/1.jpg"
    (row,) = artauth.map_images(
        upload_directory(tile_model, "tiles"), image_uri, f"{bucket}/map"
    ).rows
    assert row.probability > 0.5
    Image.open(io.BytesIO(StoragePath.from_uri(f"{bucket}/map/{row.map}").read())).verify()


def test_large_file_is_downloaded_once_for_all_tasks(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(download_cache, "MIN_CACHED_BYTES", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def read_local_copy(_):
        with file.open_local_copy() as copy:
            return copy.stat().st_ino, copy.read_bytes()

    file = StoragePath.from_uri(f"{bucket}/slide.tif")
    for content in b"first" * 1000, b"second" * 1000:
        file.write(content)
        with ThreadPoolExecutor(4) as pool:
            ((_, actual),) = set(pool.map(read_local_copy, range(8)))
        assert actual == content


def test_wrong_credentials_fail_the_run_and_skip_nothing(
    bucket, upload_directory, synthetic_directory, run_cli, tmp_path, monkeypatch
):
    collection = artauth.open_collection(uri := upload_directory(synthetic_directory, "in"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    result = run_cli("tile", uri, "--out", tmp_path, status=1)
    assert (result.stderr.count("\n"), "storage failed" in result.stderr) == (1, True)

    # The credentials of one image stop working after the listing.
    monkeypatch.setattr("artauth.distributed.executor._RETRY_DELAYS_SECONDS", ())
    first_image, second_image, *_ = collection.images
    denied = replace(
        first_image, file=StoragePath.from_uri(f"s3://artauth:wrong@{first_image.file.path}")
    )
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        artauth.tile_images(replace(collection, images=(denied, second_image)), tmp_path)
    assert not read_json(tmp_path / "run.json")["complete"]
    assert not (tmp_path / "skipped.csv").exists()
