"""Stop each writer at each of its changes to storage, by a crash and by a full disk."""

import errno
import itertools
import json
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from artauth import (
    CrackVerifier,
    InputError,
    check_registry,
    move_reference,
    open_collection,
    open_record_store,
    open_registry,
)
from artauth.craquelure.registry.checks import draft_check, record_check
from artauth.craquelure.registry.purge import purge_files
from artauth.craquelure.registry.store import RecordStore, RegistryManifest
from artauth.io.storage import StoragePath
from tests.craquelure.registry.support import read_all_bytes
from tests.support import require_executable

pytestmark = pytest.mark.slow

MIGRATE_UNTIL_KILLED = """
import os, signal, sys
from artauth.craquelure.registry import store

def write_entries_and_kill(self, *arguments):
    write_entries(self, *arguments)
    if next(counter) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

write_entries, counter = store.RecordStore.write_entries, iter(range(100))
store.RecordStore.write_entries = write_entries_and_kill
store.open_record_store(sys.argv[1])
"""


class Crash(BaseException):
    """No handler in the code under test catches it."""


@contextmanager
def fail_after(change_count, error):
    """Make every change to storage after the first `change_count` raise `error`."""
    counter, failures = itertools.count(), []

    def check_write(path):
        if next(counter) >= change_count:
            failures.append(path)
            raise error

    with pytest.MonkeyPatch.context() as patch, suppress(type(error)):
        patch.setattr(StoragePath, "check_write", check_write)
        yield failures


def iterate_interrupted_stores(template, tmp_path, write, error):
    """Yield a copy of the registry `template` for each point at which `write` can fail."""
    ignore_index = shutil.ignore_patterns("index")
    for change_count in itertools.count():
        directory = shutil.copytree(
            template, tmp_path / f"copy-{change_count}", ignore=ignore_index
        )
        store = open_record_store(directory, migrate=False)
        with fail_after(change_count, error) as failures:
            write(store)
        if not failures:
            assert change_count > 0
            return
        yield store


def summarize_works(store):
    return {
        work.work: ([*map(dict, work.references)], [event.action for event in work.timeline])
        for work in store.read_all_works()
    }


ERRORS = pytest.mark.parametrize(
    "error", [Crash(), OSError(errno.ENOSPC, "No space left on device")], ids=["crash", "full"]
)


@pytest.fixture(scope="module")
def writers(loan_template):
    (image,) = open_collection(loan_template / "intact.png").images
    (assessment,) = CrackVerifier(loan_template / "registry").predict(image, work_id="SK-A-1")
    draft = draft_check(assessment, image)
    return {
        "checked": lambda store: record_check(store, draft),
        "confirmed": lambda store: store.review_findings("SK-A-1", 1, [1], "confirmed", "real"),
        "resolved": lambda store: store.resolve_flags("SK-A-1", "misfiled.png", "one panel"),
        "withdrawn": lambda store: store.set_withdrawn(
            "SK-A-1", True, reference="sky.png", reason="blurred"
        ),
    }


@ERRORS
@pytest.mark.parametrize("action", ["checked", "confirmed", "resolved", "withdrawn"])
def test_record_is_stored_whole_or_not_at_all(loan_template, tmp_path, writers, action, error):
    template, write = loan_template / "registry", writers[action]
    expected = summarize_works(open_record_store(template))["SK-A-1"][1]
    for store in iterate_interrupted_stores(template, tmp_path, write, error):
        assert summarize_works(store)["SK-A-1"][1] in (expected, [*expected, action])
        if store.read_work("SK-A-1").record_count == len(expected):
            write(store)
        assert summarize_works(store)["SK-A-1"][1] == [*expected, action]
    assert check_registry(store.directory).problems == []


def test_interrupted_purge_loses_no_other_work_and_completes(loan_template, tmp_path):
    def purge(store):
        purge_files(store, "SK-A-1", None, None)

    for store in iterate_interrupted_stores(loan_template / "registry", tmp_path, purge, Crash()):
        assert store.read_work("SK-B-2").title == "Dunes"
        purge(store)
        assert b"SK-A-1" not in read_all_bytes(Path(store.directory.path))
        audit = check_registry(store.directory)
        assert (audit.problems, audit.work_count, audit.tombstone_count) == ([], 1, 1)


@ERRORS
def test_interrupted_move_loses_nothing_and_completes(loan, store, error):
    """Each attempt gets further than the one before it."""
    with open_registry(loan / "registry") as registry:
        for change_count in itertools.count(step=2):
            with fail_after(change_count, error):
                move_reference(registry, "SK-A-1", "sky.png", "SK-C-3", "renumbered")
            works = [work.work for work in store.read_all_works() if "sky" in work.areas]
            assert works
            assert check_registry(loan / "registry").problems == []
            if works == ["SK-C-3"]:
                break
    assert change_count > 4


@pytest.fixture(scope="module")
def legacy_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("legacy")
    with tarfile.open(Path(__file__).parents[2] / "stored" / "format-1-state.tar.xz") as archive:
        members = [item for item in archive if "registry/" in item.name]
        archive.extractall(directory, members)
    return directory / "registry"


def test_migration_survives_a_failure_at_every_step(legacy_template, tmp_path):
    expected = summarize_works(open_record_store(shutil.copytree(legacy_template, tmp_path / "a")))
    for store in iterate_interrupted_stores(
        legacy_template, tmp_path, RecordStore.migrate, Crash()
    ):
        assert summarize_works(store) == expected
        store.migrate()
        assert summarize_works(store) == expected
        assert not store.read_manifest().has_legacy_records


def test_migration_survives_sigkill(legacy_template, tmp_path):
    directory = shutil.copytree(legacy_template, tmp_path / "registry")
    process = subprocess.run([sys.executable, "-c", MIGRATE_UNTIL_KILLED, directory])
    assert process.returncode == -signal.SIGKILL
    assert len([*directory.glob("works/*/history.json")]) == 3
    audit = check_registry(directory)
    assert (audit.problems, audit.work_count, audit.sealed_record_count) == ([], 7, 12)


@pytest.mark.parametrize(
    ("origin", "manifest_changes"),
    [("migrated", {}), ("created", {"format": 2, "migrating": True}), ("moved", {})],
)
def test_second_migration_is_refused(legacy_template, tmp_path, origin, manifest_changes):
    directory = tmp_path / "registry"
    if origin == "created":
        manifest = RegistryManifest(model="model", index="index", server=False)
        RecordStore(StoragePath.from_uri(directory)).write_manifest(manifest)
    elif origin == "moved":
        open_record_store(shutil.copytree(legacy_template, tmp_path / "previous"))
        open_record_store((tmp_path / "previous").rename(directory))
    else:
        open_record_store(shutil.copytree(legacy_template, directory))
    running_store = RecordStore(StoragePath.from_uri(directory))
    shutil.rmtree(directory)
    manifest_path = shutil.copytree(legacy_template, directory) / "registry.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | manifest_changes))
    (tmp_path / "alias").symlink_to(directory)

    (problem,) = check_registry(directory).problems
    assert "reverted to format 1" in problem.detail
    with pytest.raises(InputError, match="reverted to format 1"):
        open_record_store(tmp_path / "alias")
    with pytest.raises(InputError, match="reverted to format 1"):
        running_store.read_all_works()
    assert not [*directory.glob("works/*/history.json")]

    (marker_path,) = re.findall(r"delete (\S+)", problem.detail)
    Path(marker_path).unlink()
    assert open_record_store(directory).read_all_works()[0].head


def test_migration_needs_no_writable_key_directory(legacy_template, tmp_path, monkeypatch):
    monkeypatch.setenv("ARTAUTH_SIGNING_KEY", str(tmp_path / "key.pem"))
    (tmp_path / "sealed-registries").touch()  # Unlike a file mode, this fails root's writes too.
    audit = check_registry(shutil.copytree(legacy_template, tmp_path / "registry"))
    assert (audit.problems, audit.sealed_record_count) == ([], 12)


def test_unmigrated_registry_is_readable_on_a_full_disk(legacy_template, tmp_path):
    directory = shutil.copytree(legacy_template, tmp_path / "registry")
    with fail_after(0, OSError(errno.ENOSPC, "No space left on device")):
        page = open_record_store(directory).list_works()
    assert page.total == len(page.works) == 7


def test_purge_works_on_a_full_disk(loan_template, tmp_path):
    if subprocess.run([require_executable("unshare"), "-m", "true"]).returncode:
        pytest.skip("mounting a small file system requires a mount namespace")
    (disk := tmp_path / "disk").mkdir()
    artauth, option = f"{sys.executable} -m artauth registry", f"--registry {disk}/registry"
    script = f"""
        mount -t tmpfs -o size=8m none {disk}
        cp -r {loan_template}/registry {disk}
        cat /dev/zero > {disk}/filler
        {artauth} remove SK-A-1 {option}; echo $?
        {artauth} remove SK-A-1 --purge {option} </dev/null; echo $?
        cp -r {disk}/registry {tmp_path}
    """
    result = subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True)
    assert result.stdout == "1\nSK-A-1: erased\n0\n", result.stderr
    assert "Traceback" not in result.stderr
    assert b"SK-A-1" not in read_all_bytes(tmp_path / "registry")
    audit = check_registry(tmp_path / "registry")
    assert (audit.problems, audit.work_count, audit.tombstone_count) == ([], 1, 1)
