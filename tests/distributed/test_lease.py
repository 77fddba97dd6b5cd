import pickle
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from artauth import Collection, InputError, RunOptions, fingerprint_images, open_registry
from artauth.distributed import lease
from artauth.distributed.run import open_run
from artauth.io.storage import StoragePath


@pytest.fixture
def clock(monkeypatch):
    """Add to `clock.offset_seconds` to advance the time that leases see."""
    fake = SimpleNamespace(offset_seconds=0, time=lambda: time.time() + fake.offset_seconds)
    monkeypatch.setattr(lease, "time", fake)
    return fake


def open_test_run(directory):
    empty_collection = Collection("empty", ())
    return open_run(
        directory,
        command="test",
        collection=empty_collection,
        settings={},
        outputs=[],
        options=RunOptions(),
    )


@contextmanager
def take_over_lease(directory, clock):
    """Hold the lease in `directory` as another machine, after its holder's lease has expired."""
    clock.offset_seconds += 61
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lease, "_get_machine_id", lambda: "another-machine")
        with lease.hold_lease(StoragePath.from_uri(directory), "busy"):
            yield


def test_driver_and_workers_cannot_write_after_a_takeover(tmp_path, clock):
    with open_test_run(tmp_path) as run:
        (run.state_directory / "part").write("first")
        worker_state = pickle.loads(pickle.dumps(run.state_directory))
        with take_over_lease(tmp_path / ".artauth/leases", clock):
            for state in run.state_directory, worker_state:
                with pytest.raises(OSError, match="expired"):
                    (state / "part").write("second")
                with pytest.raises(OSError, match="expired"):
                    state.remove()
        with pytest.raises(OSError, match="expired"):
            run.finish(computed=1, reused=0, summary={})
        assert (run.state_directory / "part").read() == b"first"


def test_file_is_not_published_if_the_lease_is_lost_while_it_is_written(tmp_path, clock):
    def write_slowly(path):
        with path.write_atomically() as temporary_path, take_over_lease(lease_directory, clock):
            temporary_path.touch()

    lease_directory = tmp_path / ".artauth/leases"
    with open_test_run(tmp_path) as run, pytest.raises(OSError, match="expired"):
        write_slowly(run.output_directory / "result")
    assert {path.name for path in tmp_path.iterdir()} == {".artauth", "run.json"}


def test_expired_lease_is_recovered_only_if_it_can_be_renewed(tmp_path, clock):
    def raise_storage_error(_):
        raise OSError("unreachable")

    with open_test_run(tmp_path) as run:
        worker_state = pickle.loads(pickle.dumps(run.state_directory))
        clock.offset_seconds += 3600
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(StoragePath, "exists", raise_storage_error)
            with pytest.raises(OSError, match="expired"):
                (run.state_directory / "part").write("")
        (run.state_directory / "part").write("")
        (worker_state / "other").write("")
        clock.offset_seconds -= 61
        with (
            pytest.raises(InputError, match="busy"),
            take_over_lease(run.state_directory / "../leases", clock),
        ):
            pass


def test_expired_lease_is_not_recovered_beside_a_live_one(tmp_path, clock):
    with open_test_run(tmp_path) as run:
        clock.offset_seconds += 61
        contender = f'{{"machine": "another-machine", "renewed": {clock.time()}}}'
        (tmp_path / ".artauth/leases/contender.json").write_text(contender)
        with pytest.raises(OSError, match="expired"):
            run.save_record()


@pytest.mark.slow
def test_registry_owner_cannot_enrol_after_a_takeover(tmp_path, synthetic_directory, clock):
    def enrol_after_takeover():
        with (
            open_registry(tmp_path, create=True) as registry,
            take_over_lease(tmp_path / ".artauth/leases", clock),
        ):
            fingerprint_images(next(synthetic_directory.glob("*/*.jpg")), registry)

    with pytest.raises(OSError, match="expired"):
        enrol_after_takeover()
    assert not (tmp_path / "works").exists()
