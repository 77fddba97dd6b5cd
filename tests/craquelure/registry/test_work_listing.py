"""Pages and searches of the works, and concurrent writers."""

import shutil
import subprocess
import sys

import pytest

from artauth import InputError
from artauth.craquelure.registry.store import RecordStore, compute_work_key
from tests.craquelure.registry.support import add_work, create_empty_store

ADD_REFERENCES = """
import sys
from artauth.craquelure.registry.entries import ReferenceAdded
from artauth.craquelure.registry.store import WorkEditor, compute_work_key, open_record_store

store = open_record_store(sys.argv[1])
template = store.read_work("W").references[0]
print(flush=True)
input()
for index in range(12):
    for work_id in "W", f"{sys.argv[2]}-{index}":
        values = {"work": work_id, "sha256": f"{sys.argv[2]}{index:02}".ljust(64, "0")}
        with store.lock_works(compute_work_key(work_id)) as locked_store:
            entry = ReferenceAdded(record=template.model_copy(update=values))
            WorkEditor(locked_store, work_id, create=True).append(entry)
    store.listing.compact()
"""


@pytest.fixture(scope="module")
def listed_directory(tmp_path_factory):
    """A registry of 80 works, of which the last 10 are not yet in the listing's snapshot."""
    store = create_empty_store(directory := tmp_path_factory.mktemp("listed"))
    for index in range(80):
        artist = "Émile Bernard" if index % 2 else "Jan Toorop"
        add_work(store, f"W-{index * 7 % 80:02}", title=f"Study {index % 5}", artist=artist)
        if index == 69:
            store.listing.compact()
    return directory


def test_page_reads_only_its_own_works(listed_directory, monkeypatch):
    store, read_keys, read_chain = create_empty_store(listed_directory), [], RecordStore.read_chain
    monkeypatch.setattr(
        RecordStore, "read_chain", lambda self, key: read_keys.append(key) or read_chain(self, key)
    )
    page = store.list_works(offset=20, limit=3)
    assert (page.total, [work.work for work in page.works]) == (80, ["W-20", "W-21", "W-22"])
    assert len(read_keys) == 3
    assert store.list_works(offset=10**30).works == []
    with pytest.raises(InputError, match="limit 0"):
        store.list_works(limit=0)


@pytest.mark.parametrize(
    ("search", "expected_total"),
    [("w-07", 1), ("EMILE", 40), ("bernard émile study", 40), ("toorop bernard", 0), (".*", 0)],
)
def test_search_matches_words_of_the_id_title_and_artist(listed_directory, search, expected_total):
    assert create_empty_store(listed_directory).list_works(search).total == expected_total


def test_list_command_pages_and_rebuilds_a_corrupt_listing(listed_directory, tmp_path, run_main):
    directory = shutil.copytree(listed_directory, tmp_path / "registry")
    (directory / "listing" / "works.parquet").write_text("corrupt")
    options = "--registry", directory, "--search", "toorop", "--offset", 1, "--limit", 1
    result = run_main("registry", "list", *options)
    assert result.stdout == "W-02: 1 enrolled (Study 1, Jan Toorop)\n"
    assert "1 of 40 works" in result.stderr


@pytest.mark.slow
def test_concurrent_processes_neither_fork_nor_lose_a_chain(tmp_path):
    store = create_empty_store(tmp_path)
    add_work(store, "W")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [
        subprocess.Popen([sys.executable, "-c", ADD_REFERENCES, tmp_path, name], **pipes)
        for name in "ab"
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in processes:
        process.communicate()
    assert len(store.read_work("W").references) == store.list_works().total == 25
    assert [*store.read_chain(compute_work_key("W")).find_defects()] == []
