"""Recovery from crashes, and from missing or corrupt files."""

import shutil
import signal
import subprocess
import sys

import pytest

from artauth import (
    InputError,
    fingerprint_images,
    open_record_store,
    open_registry,
    reindex_registry,
    verify_work,
)
from artauth.craquelure.registry.store import RecordStore
from tests.craquelure.registry.support import get_surface, identify_works

pytestmark = pytest.mark.slow

FINGERPRINT_UNTIL_KILLED = """
import os, signal, sys
from artauth.craquelure.registry import pipeline, store

def write_entries_or_kill(self, *arguments):
    if len(self.list_reference_keys()) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    write_entries(self, *arguments)

write_entries = store.RecordStore.write_entries
store.RecordStore.write_entries = write_entries_or_kill
pipeline._COMMIT_BATCH_SIZE = 4
pipeline.fingerprint_images(sys.argv[1], sys.argv[2])
"""


def test_deleted_index_is_rebuilt_from_files(reference_directory, registry_directory, save_query):
    fingerprint_images(reference_directory, registry_directory)
    shutil.rmtree(registry_directory / "index")
    assert identify_works(save_query(3), registry_directory) == [("match", "3.png")]


def test_corrupt_file_error_names_the_file_and_the_fix(save_image, registry_directory, save_query):
    fingerprint_images(save_image("0.png", get_surface(0)), registry_directory)
    query = save_query(0)
    (fingerprint_path,) = registry_directory.glob("works/*/*.print")
    fingerprint_path.write_bytes(fingerprint_path.read_bytes()[:5000])
    with pytest.raises(InputError, match=f"{fingerprint_path.name} is corrupt; delete it"):
        verify_work(registry_directory, "0.png", query)
    fingerprint_path.unlink()
    reindex_registry(registry_directory)
    assert verify_work(registry_directory, "0.png", query).verdict == "match"

    (record_path,) = registry_directory.glob("works/*/*.json")
    record_path.write_text("{")
    with pytest.raises(InputError, match=f"{record_path.name} is corrupt; restore it"):
        verify_work(registry_directory, "0.png", query)


def test_interrupted_purge_can_be_completed(save_image, registry, registry_directory):
    image = save_image("0.png", get_surface(0))
    fingerprint_images(image, registry)
    (history_path,) = registry_directory.glob("works/*/history.json")
    history_path.rename(history_path.with_name("purging.json"))
    with pytest.raises(InputError, match="purge"):
        fingerprint_images(image, registry)
    registry.purge_work("0.png")
    assert not any((registry_directory / "works").iterdir())


def test_indexed_reference_without_a_record_is_not_identified(
    save_image, registry_directory, save_query, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(RecordStore, "write_entries", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fingerprint_images(save_image("0.png", get_surface(0)), registry_directory)
    assert open_record_store(registry_directory).read_all_works() == []
    assert identify_works(save_query(0), registry_directory) == [("mismatch", None)]


def test_recorded_references_survive_sigkill(save_image, registry_directory, save_query, tmp_path):
    image_count, recorded_count, image_directory = 10, 6, tmp_path / "images"
    for seed in range(image_count):
        save_image(f"images/{seed:02}.png", get_surface(seed))
    arguments = image_directory, registry_directory, str(recorded_count)
    process = subprocess.run([sys.executable, "-c", FINGERPRINT_UNTIL_KILLED, *arguments])
    assert process.returncode == -signal.SIGKILL

    work_ids = [record.work for record in open_record_store(registry_directory).read_all_works()]
    assert len(work_ids) == recorded_count
    with open_registry(registry_directory) as registry:
        for work_id in work_ids[0], work_ids[-1]:
            assert identify_works(save_query(int(work_id[:2])), registry) == [("match", work_id)]
        record = fingerprint_images(image_directory, registry).record
    assert (record.reused, record.computed) == (recorded_count, image_count - recorded_count)
    assert record.summary["flagged"] == 0
