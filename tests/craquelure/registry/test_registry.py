"""Creating, opening, reindexing and purging a registry."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

from artauth import (
    InputError,
    RunOptions,
    fingerprint_images,
    identify_images,
    open_record_store,
    open_registry,
    reindex_registry,
)
from artauth.craquelure.model import DEFAULT_MODEL_DIRECTORY
from artauth.craquelure.registry.index import MilvusIndex
from artauth.craquelure.simulation import camera
from tests.craquelure.registry.support import get_surface, identify_works
from tests.support import run_milvus_server

pytestmark = pytest.mark.slow

COUNT_THREADS_AFTER_FORK = """
import os, subprocess, sys, artauth
def print_thread_count():
    os.write(1, b"%d" % len(os.listdir("/proc/self/task")))
with artauth.open_registry(sys.argv[1], create=True):
    subprocess.run(["true"], preexec_fn=print_thread_count)
"""

OPERATIONS = st.tuples(
    st.sampled_from(["enrol", "enrol", "withdraw", "restore", "purge", "reindex"]),
    st.integers(0, 2),
)


@pytest.fixture(scope="module")
def server_uri(tmp_path_factory):
    with run_milvus_server(tmp_path_factory.mktemp("milvus")) as uri:
        yield uri


@pytest.mark.parametrize("location", ["embedded", "server"])
def test_registry_lifecycle(reference_directory, registry_directory, save_query, location, request):
    milvus = request.getfixturevalue("server_uri") if location == "server" else None
    with open_registry(registry_directory, milvus=milvus, create=True) as registry:
        assert fingerprint_images(reference_directory, registry).record.computed == 4
        assert identify_works(save_query(2), registry) == [("match", "2.png")]
    record = fingerprint_images(reference_directory, registry_directory, milvus=milvus).record
    assert (record.computed, record.reused, record.summary["flagged"]) == (0, 4, 0)

    query = save_query(1)
    with open_registry(registry_directory, milvus=milvus) as registry:
        results = identify_works([query, save_query(99)], registry)
        assert results == [("match", "1.png"), ("mismatch", None)]
        assert identify_works(reference_directory / "1.png", registry) == [
            ("inconclusive", "1.png")
        ]
        registry.store.set_withdrawn("1.png", True)
        assert identify_works(query, registry) == [("mismatch", None)]
        events = registry.store.set_withdrawn("1.png", False).events
        assert [event.action for event in events] == ["withdrawn", "restored"]
        assert identify_works(query, registry) == [("match", "1.png")]
        registry.purge_work("1.png")
        assert len([*registry_directory.glob("works/*")]) == 3
    assert reindex_registry(registry_directory, milvus=milvus) == 3
    results = identify_works([query, save_query(3)], registry_directory, milvus=milvus)
    assert results == [("mismatch", None), ("match", "3.png")]


def test_index_moves_to_a_server_only_by_reindexing(
    reference_directory, registry_directory, save_query, server_uri
):
    fingerprint_images(reference_directory, registry_directory)
    query = save_query(0)
    with pytest.raises(InputError, match="reindex"):
        identify_images(query, registry_directory, milvus=server_uri)
    reindex_registry(registry_directory, milvus=server_uri)
    assert identify_works(query, registry_directory, milvus=server_uri) == [("match", "0.png")]
    with pytest.raises(InputError, match="set --milvus"):
        identify_images(query, registry_directory)


def test_open_registry_starts_no_threads_in_a_forked_process(tmp_path):
    """Ray starts its daemons with a `preexec_fn`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GRPC_")}
    command = [sys.executable, "-c", COUNT_THREADS_AFTER_FORK, tmp_path]
    assert subprocess.check_output(command, env=env) == b"1"


def test_open_registry_rejects_another_model_or_server(save_image, registry, tmp_path):
    image = save_image("a.png", get_surface(0))
    other_model = shutil.copytree(DEFAULT_MODEL_DIRECTORY, tmp_path / "model")
    with (other_model / "manifest.json").open("a") as manifest:
        manifest.write("\n")
    with pytest.raises(InputError, match="another model"):
        fingerprint_images(image, registry, model=other_model)
    for function in fingerprint_images, identify_images:
        with pytest.raises(InputError, match="its own Milvus"):
            function(image, registry, milvus="http://127.0.0.1:1")
    assert fingerprint_images(image, registry, model=DEFAULT_MODEL_DIRECTORY).references


def test_unrelated_directory_is_rejected_and_left_unchanged(reference_directory, save_query):
    with pytest.raises(InputError, match="holds other files"):
        fingerprint_images(reference_directory, reference_directory)
    with pytest.raises(InputError, match="not a registry"):
        identify_images(save_query(0), reference_directory)
    assert len([*reference_directory.iterdir()]) == 4


def test_reindex_warns_of_a_collection_that_remains(registry_directory, monkeypatch, caplog):
    def raise_unavailable(*_):
        raise ConnectionError("Milvus: UNAVAILABLE")

    with open_registry(registry_directory, create=True) as registry:
        collection_name = registry.manifest.index
    monkeypatch.setattr(MilvusIndex, "drop_collection", raise_unavailable)
    reindex_registry(registry_directory)
    assert f"{collection_name} was not dropped (Milvus: UNAVAILABLE)" in caplog.text


def test_progress_counts_images_and_references(reference_directory, registry_directory):
    last_counts = {}
    options = RunOptions(progress=lambda stage, *counts: last_counts.update({stage: counts}))
    fingerprint_images(reference_directory, registry_directory, options=options)
    identify_images(reference_directory / "0.png", registry_directory, options=options)
    assert last_counts == {"Fingerprinting": (4, 4), "Identifying": (1, 1)}

    last_counts.clear()
    for path in [*registry_directory.glob("works/*/*.print")][:3]:
        path.unlink()
    reindex_registry(registry_directory, options=options)
    assert last_counts == {"Fingerprinting": (3, 3), "Indexing": (4, 4)}


@pytest.fixture(scope="module")
def image_pair_directory(tmp_path_factory):
    """A directory with a reference `SEED.png` and a query `SEED.jpg` for seeds 0 to 2."""
    directory = tmp_path_factory.mktemp("pairs")
    for seed in range(3):
        query = camera.simulate_second_photo(get_surface(seed), 5, side=208)
        Image.fromarray(get_surface(seed)).save(directory / f"{seed}.png")
        Image.fromarray(query).save(directory / f"{seed}.jpg")
    return directory


@settings(derandomize=True, deadline=None, max_examples=4, phases=[Phase.generate])
@given(st.lists(OPERATIONS, min_size=6, max_size=12))
def test_only_active_works_are_identified_after_any_operations(
    image_pair_directory, tmp_path_factory, operations
):
    directory, is_withdrawn = tmp_path_factory.mktemp("registry"), {}
    with open_registry(directory, create=True):
        pass
    store = open_record_store(directory)
    for operation, seed in operations:
        work_id = f"{seed}.png"
        is_enrolled = work_id in is_withdrawn
        if operation == "reindex":
            assert reindex_registry(directory) == len(is_withdrawn)
        elif operation == "enrol" and not is_withdrawn.get(work_id):
            record = fingerprint_images(image_pair_directory / work_id, directory).record
            assert record.reused == is_enrolled
            is_withdrawn[work_id] = False
        elif operation == "purge" and is_enrolled:
            with open_registry(directory) as registry:
                registry.purge_work(work_id)
            del is_withdrawn[work_id]
        elif operation in {"withdraw", "restore"} and is_enrolled:
            is_withdrawn[work_id] = operation == "withdraw"
            store.set_withdrawn(work_id, is_withdrawn[work_id])
    assert {record.work: record.withdrawn for record in store.read_all_works()} == is_withdrawn
    results = identify_images(sorted(image_pair_directory.glob("*.jpg")), directory)
    expected_work_ids = {work_id for work_id, withdrawn in is_withdrawn.items() if not withdrawn}
    assert {result.work for result in results} - {None} == expected_work_ids


def test_registry_commands(
    reference_directory, registry_directory, save_query, run_cli, run_main, cluster
):
    option = "--registry", registry_directory
    (reference_directory / "empty.png").touch()
    env = cluster.env | {"ARTAUTH_USER": "registrar"}
    output = run_cli("fingerprint", reference_directory, *option, "--json", env=env).stdout
    assert [json.loads(line)["enrolled_by"] for line in output.splitlines()] == ["registrar"] * 4

    query = save_query(2)
    result = json.loads(run_main("identify", query, *option, "--json").stdout)
    assert (result["verdict"], result["reference"], result["work"]) == ("match", "2.png", "2.png")
    assert "match" in run_main("verify", *option, "--work", "2.png", query).stdout
    run_main("registry", "remove", "2.png", *option)
    assert "2.png: 1 enrolled, withdrawn" in run_main("registry", "list", *option).stdout
    assert "no work 'x'" in run_main("registry", "show", "x", *option, status=2).stderr
    with open_registry(registry_directory):
        error_output = run_cli("identify", query, *option, status=2).stderr
    assert error_output.count("\n") == 1
    assert "another process" in error_output
