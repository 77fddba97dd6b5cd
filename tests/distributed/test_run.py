import errno
import shutil

import pytest

from artauth import InputError, RunOptions, open_collection
from artauth.distributed import executor
from artauth.distributed.run import open_run
from artauth.distributed.run_record import read_run_record
from artauth.distributed.stage import Stage, partition_images
from artauth.io.storage import StoragePath


def open_test_run(collection, out, *, size=1, command="test", **options):
    return open_run(
        out,
        command=command,
        collection=open_collection(collection),
        settings={"size": size},
        outputs=[f"{command}.txt"],
        options=RunOptions(**options),
    )


def test_conflicting_result_is_replaced_only_with_overwrite(collection, tmp_path):
    out = tmp_path / "out"
    with open_test_run(collection / "synthetic-dusk", out) as run:
        (run.output_directory / "test.txt").write("result")
        (run.state_directory / "part").write("state")
    (out / "notes.txt").write_text("user content")
    for artist, changes, message in [
        ("dusk", {"size": 2}, "a result with size 1"),
        ("dusk", {"command": "other"}, "a result of artauth test"),
        ("dabs", {}, "a result for other images"),
    ]:
        attempt = open_test_run(collection / f"synthetic-{artist}", out, **changes)
        with pytest.raises(InputError, match=f"{message}.*--overwrite"), attempt:
            pass
    assert (out / "test.txt").exists()

    with open_test_run(collection, out, command="other", overwrite=True) as run:
        assert not run.state_directory.exists()
    assert {path.name for path in out.iterdir()} == {".artauth", "notes.txt", "run.json"}


def test_state_is_deleted_only_with_overwrite(collection, tmp_path):
    out = tmp_path / "out"
    with open_test_run(collection, out, size=0):
        pass
    with open_test_run(collection, out) as run:  # The first run stored nothing, so it is replaced.
        (checkpoint := run.state_directory / "training" / "checkpoint").write("state")
    with (
        pytest.raises(InputError, match=r"size 1.*--overwrite"),
        open_test_run(collection, out, size=2),
    ):
        pass
    with (
        pytest.raises(InputError, match="artauth test"),
        open_test_run(collection, out, command="other"),
    ):
        pass
    (out / "run.json").unlink()
    with pytest.raises(InputError, match=r"run\.json is missing"), open_test_run(collection, out):
        pass
    assert checkpoint.read() == b"state"
    with open_test_run(collection, out, overwrite=True):
        assert not checkpoint.exists()


def test_unfinished_result_of_a_newer_format_is_kept(collection, tmp_path):
    with open_test_run(collection, tmp_path / "out") as run:
        run.record.format += 1
        run.save_record()
    with (
        pytest.raises(InputError, match="newer artauth"),
        open_test_run(collection, tmp_path / "out"),
    ):
        pass


def test_failed_strict_rerun_keeps_a_finished_record(collection, tmp_path):
    (collection / "raw.dng").touch()
    with open_test_run(collection, tmp_path / "out") as run:
        run.finish(computed=1, reused=0, summary={})
    rerun = open_test_run(collection, tmp_path / "out", strict=True)
    with pytest.raises(InputError, match=r"raw\.dng"), rerun:
        pass
    assert read_run_record(run.output_directory).complete


def test_overwriting_never_deletes_the_input(collection, tmp_path):
    with open_test_run(collection, tmp_path / "out"):
        nested_collection = shutil.copytree(collection, tmp_path / "out/test.txt")
    attempt = open_test_run(nested_collection, tmp_path / "out", command="other", overwrite=True)
    with pytest.raises(InputError, match="holds input images"), attempt:
        pass


def test_existing_user_file_is_not_overwritten(collection, tmp_path):
    (tmp_path / "report.html").write_text("user content")
    with pytest.raises(InputError, match="did not write"), open_test_run(collection, tmp_path):
        pass
    assert {path.name for path in tmp_path.iterdir()} == {"collection", "report.html"}


def test_second_driver_is_rejected_while_the_lease_is_held(collection, tmp_path):
    with open_test_run(collection, tmp_path / "out"):
        second = open_test_run(collection, tmp_path / "out", overwrite=True)
        with pytest.raises(InputError, match="another artauth"), second:
            pass
    with open_test_run(collection, tmp_path / "out") as run:
        assert run.finish(computed=0, reused=0, summary={}).complete


def test_storage_error_is_retried_and_then_raised(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "_RETRY_DELAYS_SECONDS", (0, 0))
    attempts = []

    def fail_repeatedly(failure_count):
        attempts.append(failure_count)
        if attempts.count(failure_count) <= failure_count:
            raise OSError(errno.EIO, "flaky")
        return failure_count

    with open_test_run(collection, tmp_path / "out") as run:
        assert run.executor.map("Test", fail_repeatedly, [2, 0, 1]) == [2, 0, 1]
        with pytest.raises(OSError, match="flaky"):
            run.executor.map("Test", fail_repeatedly, [3])


def test_stage_reads_each_part_once_and_recomputes_only_stale_parts(
    collection, tmp_path, monkeypatch
):
    images, read_paths, read_file = open_collection(collection).images, [], StoragePath.read

    def record_read(path):
        read_paths.append(path)
        return read_file(path)

    def run_stage(images):
        """Return the counts of pending images and of parts read. Each image is its own part."""
        read_paths.clear()
        stage = Stage(run, "Test")
        pending = stage.list_pending_images(images)
        results = stage.process_pending_images(
            images, lambda _, batch: [{"id": (image.id,)} for image in batch], lambda _: 1
        )
        assert [result["id"] for result in results.values()] == [[image.id] for image in images]
        assert not stage.list_pending_images(images)
        return len(pending), sum(path.parent.name.startswith("stage-") for path in read_paths)

    with open_test_run(collection, tmp_path / "out") as run:
        monkeypatch.setattr(StoragePath, "read", record_read)
        assert run_stage(images[:3]) == (3, 0)
        assert run_stage(images[1:4]) == (1, 3)
        assert run_stage(images[1:4]) == (0, 3)


def test_cpu_stage_is_partitioned_by_cpu_count_on_a_gpu_node(collection):
    images, gpu_executor = open_collection(collection).images, executor.Executor(RunOptions())
    gpu_executor.cpu_count, gpu_executor.gpu_count = 16, 1
    assert len(partition_images(gpu_executor, images, lambda _: 1, gpu=True)) == 4
    assert len(partition_images(gpu_executor, images, lambda _: 1, gpu=False)) == len(images)
