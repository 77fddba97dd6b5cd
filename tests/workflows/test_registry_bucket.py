"""A registry's history in a bucket, where the locks are leases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from artauth.craquelure.registry.purge import purge_files
from artauth.craquelure.registry.store import compute_work_key
from tests.craquelure.registry.support import add_work, create_empty_store

pytestmark = pytest.mark.slow


def test_concurrent_writers_keep_one_chain_and_purge_erases_it(bucket):
    store = create_empty_store(f"{bucket}/registry")
    add_work(store, "SK-B-2", title="After SK-A-1")
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(lambda digit: add_work(store, "SK-A-1", sha256=digit * 64), "01234567")]
    (work,) = store.list_works("sk-a-1 ", limit=1).works
    assert len(work.references) == 8
    assert [*store.read_chain(compute_work_key("SK-A-1")).find_defects()] == []

    tombstone, _ = purge_files(store, "SK-A-1", None, None)
    assert tombstone.heads[-1] == work.head
    assert [work.title for work in store.read_all_works()] == ["After [purged]"]
