import gc
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import artauth
from artauth.cli.main import main
from artauth.datasets.synthetic import STYLES, generate_painting, write_collection
from tests.support import ARTAUTH_COMMAND, RayCluster, find_free_port, write_artist_dataset

gc.set_threshold(50_000)  # As the command does.
os.environ.pop("RAY_ADDRESS", None)
_USER_DIRECTORY = tempfile.TemporaryDirectory()  # Tests must not write to the real one.
os.environ |= {
    "ARTAUTH_SIGNING_KEY": f"{_USER_DIRECTORY.name}/signing-key.pem",
    "XDG_STATE_HOME": _USER_DIRECTORY.name,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{find_free_port()}",  # Where `bucket` starts a server.
    "AWS_ACCESS_KEY_ID": "artauth",
    "AWS_SECRET_ACCESS_KEY": "s3-secret-for-tests",
    "AWS_DEFAULT_REGION": "us-east-1",
}
_SLOW_FIXTURES = {"artist_model", "cluster", "run_cli", "tile_model"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark tests with costly fixtures as slow, and assign each test to one of two xdist groups.

    The groups take about equally long, so each costly fixture is created once or twice.
    """
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ray" if "cluster" in item.fixturenames else "own"))
        if not _SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data_directory():
    if "ARTAUTH_TEST_DATA" not in os.environ:
        pytest.skip("ARTAUTH_TEST_DATA is not set, so there are no real images")
    return Path(os.environ["ARTAUTH_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def synthetic_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic")
    write_collection(directory, works_per_style=4)
    return directory


@pytest.fixture
def collection(synthetic_directory, tmp_path):
    """A writable copy of fourteen images by three artists."""
    return shutil.copytree(synthetic_directory, tmp_path / "collection")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with RayCluster(tmp_path_factory.mktemp("ray")) as ray_cluster:
        yield ray_cluster


@pytest.fixture
def forbid_ray(monkeypatch):
    """Set `RAY_ADDRESS`, and fail the test if the code under test connects to it."""
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{find_free_port()}")
    monkeypatch.setattr(
        "artauth.distributed.ray_init.connect_ray", lambda _: pytest.fail("it connected to Ray")
    )


@pytest.fixture
def run_cli():
    def run_command(*arguments, env=None, status=0):
        command = [*ARTAUTH_COMMAND, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
        assert result.returncode == status, result.stderr
        return result

    return run_command


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    """A real timm architecture with random weights, so that nothing is downloaded."""
    weights = tmp_path_factory.mktemp("weights") / "random.safetensors"
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model("resnet10t").state_dict(), weights)
    return {"backbone": "resnet10t", "weights": weights}


@pytest.fixture(scope="session")
def three_artist_dataset(tmp_path_factory):
    """Fourteen works by each of three artists."""
    return write_artist_dataset(tmp_path_factory.mktemp("three-artists"), 42, first_seed=500)


@pytest.fixture(scope="session")
def artist_model(three_artist_dataset, small_backbone, tmp_path_factory):
    out = tmp_path_factory.mktemp("artist-model")
    artauth.train_artists(three_artist_dataset, out, recipe="probe", **small_backbone)
    return out


@pytest.fixture(scope="session")
def two_style_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("two-styles")
    for index in range(24):
        name = [*STYLES][2 * (index % 2)]
        (directory / name).mkdir(exist_ok=True)
        Image.fromarray(generate_painting(STYLES[name], 100 + index)).save(
            directory / name / f"{index}.jpg"
        )
    return directory


@pytest.fixture(scope="session")
def tile_model(two_style_dataset, small_backbone, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    artauth.train_tiles(
        two_style_dataset, out, target=[*STYLES][2], sizes=[64, 96], **small_backbone
    )
    return out


@pytest.fixture(autouse=True)
def restore_logger():
    logger = logging.getLogger("artauth")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    yield
    logger.handlers, logger.propagate = handlers, propagate
    logger.setLevel(level)


@pytest.fixture
def run_main(capfd):
    """Like `run_cli`, but in this process."""

    def run_command(*arguments, status=0):
        command = ["artauth", *map(str, arguments)]
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as caught:  # noqa: PT012
            patch.setattr(sys, "argv", command)
            patch.setattr(sys, "stdout", sys.stdout)  # Commands redirect it.
            main()
        result = subprocess.CompletedProcess(command, caught.value.code, *capfd.readouterr())
        assert result.returncode == status, result.stderr
        return result

    return run_command
