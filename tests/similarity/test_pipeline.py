import math
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from artauth import (
    InputError,
    RunOptions,
    compare_collection,
    compare_images,
    open_collection,
    read_image,
)
from artauth.distributed import executor
from artauth.distributed.run import open_run
from artauth.io.storage import StoragePath
from artauth.models.device import find_triton_problem
from artauth.similarity import pair_files, report, thumbnails
from tests.similarity.reference import compute_reference_ssim
from tests.support import ARTAUTH_COMMAND, read_csv, read_json, run_process, wait_until

pytestmark = pytest.mark.slow


def read_pair_scores(out):
    rows = pq.read_table(out / "pairs").to_pylist()
    pairs = {(row["a"], row["b"]): (row["ssim"], row["mse"]) for row in rows}
    assert len(pairs) == len(rows)
    return pairs


def list_image_ids(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*.*"))


def test_scores_artist_means_and_duplicates_match_the_reference(collection, tmp_path):
    out = tmp_path / "out"
    record = compare_collection(collection, out, size=100)
    pairs, ids = read_pair_scores(out), list_image_ids(collection)
    assert set(pairs) == {(a, b) for a, b in combinations(ids, 2) if a[:14] == b[:14]}
    assert pq.read_table(out / "pairs").schema.types[:2] == [pa.string(), pa.string()]
    for (a, b), (ssim, mse) in pairs.items():
        x, y = (read_image(collection / name, size=100) for name in (a, b))
        assert ssim == pytest.approx(compute_reference_ssim(x, y, "gaussian"), abs=1e-5)
        assert mse == np.mean((x.astype(float) - y) ** 2)

    for row in read_csv(out / "artists.csv"):
        artist_scores = [scores for (a, _), scores in pairs.items() if a.startswith(row["artist"])]
        assert math.comb(int(row["count"]), 2) == len(artist_scores)
        means = [float(row["mean_ssim"]), float(row["mean_mse"])]
        assert means == pytest.approx(np.mean(artist_scores, 0))
    duplicate_rows = read_csv(out / "duplicates.csv")
    assert {(row["a"], row["b"], row["cross_artist"]) for row in duplicate_rows} == {
        ("synthetic-dabs/landscape-00.jpg", "synthetic-dabs/rephotographed.jpg", "False"),
        ("synthetic-dusk/misattributed.jpg", "synthetic-swirls/landscape-02.jpg", "True"),
    }
    assert read_json(out / "run.json") == record.model_dump()
    assert (record.complete, record.summary["pairs"]) == (True, len(pairs))


def test_each_image_is_decoded_once_and_no_pixels_remain(collection, tmp_path, monkeypatch):
    opened_paths, open_image = [], thumbnails.open_image

    def record_open(file, read):
        opened_paths.append(file.path)
        return open_image(file, read)

    monkeypatch.setattr(thumbnails, "open_image", record_open)
    compare_collection(collection, tmp_path / "out", pairs="all")
    assert len(opened_paths) == len(set(opened_paths)) == 14
    state_bytes = sum(path.stat().st_size for path in (tmp_path / "out/.artauth").rglob("*"))
    assert state_bytes < 14 * 30_000  # A sketch has about 20 kB, and an image's pixels 150 kB.


def test_rerun_recomputes_only_blocks_with_changed_images(collection, tmp_path, monkeypatch):
    out, fresh_out, dusk = tmp_path / "out", tmp_path / "fresh", collection / "synthetic-dusk"
    monkeypatch.setattr(report, "_render_plots", lambda _: [])  # They take most of the time.

    def rerun():
        """Check a rerun against a fresh run. Return its counts of computed and reused blocks."""
        record = compare_collection(collection, out, size=32)
        compare_collection(collection, fresh_out, size=32, options=RunOptions(overwrite=True))
        expected = {
            ids: pytest.approx(scores, abs=1e-6)
            for ids, scores in read_pair_scores(fresh_out).items()
        }
        assert read_pair_scores(out) == expected
        assert read_csv(out / "duplicates.csv") == read_csv(fresh_out / "duplicates.csv")
        return record.computed, record.reused

    assert rerun() == (1, 0)
    os.utime(dusk / "landscape-01.jpg")
    assert rerun() == (0, 1)
    Image.new("RGB", (40, 40), "red").save(dusk / "added.png")
    assert rerun() == (1, 1)
    Image.new("RGB", (40, 40), "blue").save(dusk / "added.png")
    assert rerun() == (1, 1)
    (dusk / "added.png").unlink()
    assert rerun() == (0, 1)
    (dusk / "landscape-01.jpg").unlink()
    assert rerun() == (1, 0)


def test_shard_deleted_during_a_run_is_decoded_again(collection, tmp_path):
    collection = open_collection(collection)
    arguments = {"command": "test", "settings": {}, "outputs": [], "options": RunOptions()}
    with open_run(tmp_path / "out", collection=collection, **arguments) as run:
        cache = thumbnails.ThumbnailCache(run, 16)
        images = cache.decode_images(collection.images)
        expected = cache.read_pixels(images)
        (cache.shard_directory / cache[images[0]].shard).remove()
        assert np.array_equal(cache.read_pixels(images[:3]), expected[:3])
        # The first three images now have two records each, one of which has no shard.
        reopened = thumbnails.ThumbnailCache(run, 16)
        assert reopened[images[0]] == cache[images[0]]


def test_corrupt_files_are_skipped_or_fail_a_strict_run(collection, tmp_path):
    valid_path = collection / "synthetic-dusk/landscape-01.jpg"
    (collection / "half.jpg").write_bytes(valid_path.read_bytes()[:9000])
    (collection / "empty.png").touch()
    record = compare_collection(collection, tmp_path / "out", pairs="all", size=16)
    assert (record.skipped, len(read_pair_scores(tmp_path / "out"))) == (2, math.comb(14, 2))
    skipped = read_csv(tmp_path / "out/skipped.csv")
    assert [row["path"] for row in skipped] == ["empty.png", "half.jpg"]
    with pytest.raises(InputError, match=r"empty\.png: the file is empty"):
        compare_collection(collection, tmp_path / "strict", options=RunOptions(strict=True))


def test_outputs_escape_labels_and_omit_absolute_paths(collection, tmp_path):
    (collection / "synthetic-dusk").rename(collection / "=SUM(1)<script>")
    compare_collection(collection, tmp_path / "out", size=16)
    assert "'=SUM(1)<script>" in [row["artist"] for row in read_csv(tmp_path / "out/artists.csv")]
    html = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html
    for path in (tmp_path / "out").rglob("*.*"):
        assert path.is_dir() or str(tmp_path).encode() not in path.read_bytes()


def test_single_image_artists_give_an_empty_pair_table(tmp_path):
    for name in "ab":
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.new("RGB", (20, 20), "red").save(tmp_path / "in" / name / "x.png")
    compare_collection(tmp_path / "in", tmp_path / "out")
    assert read_pair_scores(tmp_path / "out") == {}
    assert len(read_csv(tmp_path / "out/duplicates.csv")) == 1


def test_exceeding_max_pairs_writes_nothing(collection, tmp_path):
    with pytest.raises(InputError, match="--max-pairs 91"):
        compare_collection(collection, tmp_path / "out", pairs="all", max_pairs=90)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def large_collection(tmp_path_factory):
    """Return a directory with enough images for several blocks, and their expected scores."""
    directory = tmp_path_factory.mktemp("large_collection")
    images = np.random.default_rng(0).integers(0, 256, (600, 96, 96, 3), np.uint8)
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index:03}.bmp")
    return directory, compare_images(images)


@contextmanager
def start_comparison(directory, out, env=None):
    """Start `artauth similarity`, and yield its process once it has written one block."""
    with run_process(
        *ARTAUTH_COMMAND, "similarity", directory, "--size", 96, "--out", out, env=env
    ) as process:
        wait_until(lambda: any(out.glob("pairs/[!.]*")) or process.poll() is not None)
        yield process


def assert_all_pairs_match(out, expected):
    pairs = read_pair_scores(out)
    rows, columns = np.array([(int(a[:3]), int(b[:3])) for a, b in pairs]).T
    assert len(pairs) == math.comb(600, 2)
    assert (rows < columns).all()
    ssim, mse = np.array(list(pairs.values())).T
    assert np.allclose(ssim, expected.ssim[rows, columns], atol=1e-6)
    assert np.array_equal(mse, expected.mse[rows, columns])


def test_killed_run_resumes_and_writes_each_pair_once(large_collection, tmp_path):
    directory, expected = large_collection
    with start_comparison(directory, tmp_path) as driver:
        assert driver.poll() is None
    assert not read_json(tmp_path / "run.json")["complete"]
    record = compare_collection(directory, tmp_path, size=96)
    assert record.reused > 0
    assert record.computed > 0
    assert_all_pairs_match(tmp_path, expected)


def test_cluster_run_completes_after_a_node_failure(large_collection, cluster, tmp_path):
    directory, expected = large_collection
    failing_node = cluster.add_node()
    with start_comparison(directory, tmp_path, cluster.env) as driver:
        cluster.kill_node(failing_node)
        assert not read_json(tmp_path / "run.json")["complete"]
        assert driver.wait(300) == 0
    assert_all_pairs_match(tmp_path, expected)


def test_output_directory_that_is_not_shared_is_rejected(synthetic_directory, cluster, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("hiding a directory from a node needs a mount namespace")
    mount_script = 'mount -t tmpfs none "$0" && exec "$@"'
    unshare_command = ["unshare", "-m", "sh", "-c", mount_script, tmp_path]
    command = [*ARTAUTH_COMMAND, "similarity", synthetic_directory, "--out", tmp_path / "out"]
    result = subprocess.run(
        [*unshare_command, *command], env=cluster.env, capture_output=True, text=True
    )
    assert (result.returncode, "cannot see" in result.stderr) == (2, True), result.stderr


def test_unlabeled_pairs_are_not_counted_as_same_artist(collection, tmp_path):
    for path in sorted(collection.glob("synthetic-dusk/*")):
        path.rename(collection / path.name)
    compare_collection(collection, out := tmp_path / "out", pairs="all", size=32)
    files = [StoragePath.from_uri(path) for path in (out / "pairs").iterdir()]
    statistics = pair_files.summarize_block_files(
        files, members_path=StoragePath.from_uri(out / ".artauth/state/members.parquet")
    )
    same_artist_count = sum(math.comb(len([*path.iterdir()]), 2) for path in collection.glob("*/"))
    pair_counts = statistics.ssim_histograms.sum(axis=1).tolist()
    assert pair_counts == [same_artist_count, 91 - same_artist_count]


def test_worker_processes_give_the_same_result_as_threads(collection, tmp_path, monkeypatch):
    compare_collection(collection, tmp_path / "threads", size=32)
    monkeypatch.setattr(executor, "_MIN_PROCESS_POOL_SECONDS", 0)
    monkeypatch.setattr(executor, "_MIN_PROCESS_POOL_CPUS", 1)
    monkeypatch.setattr(executor, "count_local_cpus", lambda: 2)
    monkeypatch.setattr(thumbnails, "open_image", None)  # Only other processes can decode.
    compare_collection(collection, tmp_path / "processes", size=32)
    assert read_pair_scores(tmp_path / "processes") == read_pair_scores(tmp_path / "threads")


def test_long_job_uses_local_gpu_and_uploads_each_image_once(collection, tmp_path):
    """Without a GPU, the kernels run in Triton's interpreter."""
    pytest.importorskip("triton")
    code = """
import sys
from artauth.similarity import budget, pipeline, scoring
from artauth.similarity.kernels import gpu
scoring._GPU_START_SECONDS, scoring._MAX_GPU_THREADS = 0, 1  # The interpreter has global state.
scoring.find_triton_problem = lambda: None
budget.Workload.compute_block_side = lambda *_: 8
counts, upload_images = [], gpu.upload_images
gpu.upload_images = lambda images: counts.append(len(images)) or upload_images(images)
pipeline.compare_collection(*sys.argv[1:], pairs="all", size=11)
assert sorted(counts) == [6, 8] and "ray" not in sys.modules
"""
    env = os.environ | {"TRITON_INTERPRET": "1" if find_triton_problem() else "0"}
    subprocess.run([sys.executable, "-c", code, collection, tmp_path / "gpu"], env=env, check=True)
    compare_collection(collection, tmp_path / "cpu", pairs="all", size=11)
    expected = {
        ids: pytest.approx(row, abs=1e-5) for ids, row in read_pair_scores(tmp_path / "cpu").items()
    }
    assert read_pair_scores(tmp_path / "gpu") == expected
