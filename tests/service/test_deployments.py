"""The deployments, called in this process without Ray. Importing them imports Ray Serve."""

import asyncio
import shutil
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import artauth
from artauth.models.session import Session, has_gpu
from artauth.service.config import CraquelureConfig, DeploymentConfig, ModelDeploymentConfig
from artauth.service.errors import ErrorResult
from artauth.service.uploads import Upload

pytestmark = pytest.mark.slow

BATCHING_SETTINGS = {"threads": 2, "batch_size": 2}


@pytest.fixture
def deployments(monkeypatch):
    """Return the classes, with a batch timeout that two concurrent calls cannot miss."""
    monkeypatch.setattr("artauth.service.batching._BATCH_WAIT_TIMEOUT_SECONDS", 5)
    # `serve.batch` reads this limit from the replica context, only to log a warning.
    replica_context = Mock(_deployment_config=Mock(max_ongoing_requests=128))
    monkeypatch.setattr("ray.serve.get_replica_context", lambda: replica_context)
    modules = ("artists", "tiles", "cracks", "index")
    namespaces = (vars(import_module(f"artauth.service.deployments.{name}")) for name in modules)
    return SimpleNamespace(**{key: value for names in namespaces for key, value in names.items()})


@pytest.fixture
def assert_calls_are_merged(monkeypatch):
    """Return a function that sends one request twice, concurrently, and checks the batching."""
    batching = import_module("artauth.service.batching")
    run_merged_calls, run_session = batching.run_merged_calls, Session.__call__
    queued_row_counts, session_calls, queued_sessions = [], [], set()

    def record_queued_calls(calls):
        queued_row_counts.extend(len(call.inputs) for call in calls)
        queued_sessions.update(call.session for call in calls)
        return run_merged_calls(calls)

    def record_session_call(session, inputs):
        session_calls.append((session, len(inputs)))
        return run_session(session, inputs)

    async def check_requests(*methods_and_arguments):
        monkeypatch.setattr(batching, "run_merged_calls", record_queued_calls)
        monkeypatch.setattr(Session, "__call__", record_session_call)
        for method, *arguments in methods_and_arguments:
            queued_row_counts.clear()
            session_calls.clear()
            first, second = await asyncio.gather(method(*arguments), method(*arguments))
            assert not isinstance(first, ErrorResult), first
            assert first == second
            # The canvas finder and the line classifier are small, and are not batched.
            session_row_counts = [
                count for session, count in session_calls if session in queued_sessions
            ]
            assert sum(queued_row_counts) == sum(session_row_counts), "a call bypassed the batcher"
            assert 0 < len(session_row_counts) < len(queued_row_counts), "no calls were merged"

    return lambda *methods_and_arguments: asyncio.run(check_requests(*methods_and_arguments))


def read_upload(path):
    return Upload(path.name, path.read_bytes())


def test_artist_deployment_merges_calls(
    deployments, assert_calls_are_merged, artist_model, three_artist_dataset
):
    config = ModelDeploymentConfig(model=str(artist_model), **BATCHING_SETTINGS)
    upload = read_upload(next(three_artist_dataset.glob("*/0.jpg")))
    assert_calls_are_merged(
        (deployments.ArtistDeployment(config).attribute_image, upload, "auto", 1)
    )


def test_tile_deployment_merges_calls(
    deployments, assert_calls_are_merged, tile_model, two_style_dataset
):
    config = ModelDeploymentConfig(model=str(tile_model), **BATCHING_SETTINGS)
    upload = read_upload(next(two_style_dataset.glob("*/1.jpg")))
    assert_calls_are_merged((deployments.TileDeployment(config).map_image, upload, "auto", []))


def test_crack_and_index_deployments_merge_calls(
    deployments, assert_calls_are_merged, create_image_pair, tmp_path
):
    before, after = create_image_pair(1)
    artauth.fingerprint_images(before, tmp_path / "registry", work="W")
    config = CraquelureConfig(
        registry=str(tmp_path / "registry"),
        index=DeploymentConfig(**BATCHING_SETTINGS),
        **BATCHING_SETTINGS,
    )
    cracks, index = deployments.CrackDeployment(config), deployments.IndexDeployment(config)
    upload = read_upload(after)
    assert_calls_are_merged(
        (cracks.embed_image, upload),
        (cracks.verify_work, "W", upload, False, None, ""),
        (index.identify_image, upload),
    )


def test_merged_calls_are_grouped_by_shape_and_split_in_order():
    from artauth.service.batching import SessionCall, run_merged_calls

    batch_shapes = []

    def run_session(inputs):
        batch_shapes.append(inputs.shape)
        return [inputs + 1, inputs.sum(axis=1)]

    rng = np.random.default_rng(0)
    arrays = [rng.random(shape) for shape in [(1, 3), (2, 5), (4, 3)]]
    outputs = run_merged_calls([SessionCall(run_session, array) for array in arrays])
    assert batch_shapes == [(5, 3), (2, 5)]
    for array, (incremented, row_sums) in zip(arrays, outputs, strict=True):
        np.testing.assert_array_equal(incremented, array + 1)
        np.testing.assert_allclose(row_sums, array.sum(axis=1))


def test_map_rejects_image_over_time_limit(deployments, tile_model, two_style_dataset, monkeypatch):
    monkeypatch.setattr("artauth.service.deployments.tiles._MAX_MAP_SECONDS", 0.2)
    deployment = deployments.TileDeployment(ModelDeploymentConfig(model=str(tile_model)))
    upload = read_upload(next(two_style_dataset.glob("*/1.jpg")))
    result = asyncio.run(deployment.map_image(upload, "auto", []))
    assert result.status == 413
    assert result.detail.endswith("; submit it as a job, which has no such limit")


@pytest.mark.skipif(has_gpu(), reason="this machine has a GPU")
def test_gpu_deployment_does_not_fall_back_to_cpu(deployments, artist_model):
    with pytest.raises(artauth.InputError, match="GPU"):
        deployments.ArtistDeployment(ModelDeploymentConfig(model=str(artist_model), gpus=0.25))


def test_artist_deployment_gives_each_request_one_thread(deployments, artist_model):
    config = ModelDeploymentConfig(model=str(artist_model), threads=4)
    assert deployments.ArtistDeployment(config).reloader.predictor.model.session_thread_count == 1


def test_incomplete_model_version_is_not_served(deployments, artist_model, tmp_path):
    model = shutil.copytree(artist_model, tmp_path / "model")
    reloader = deployments.ArtistDeployment(ModelDeploymentConfig(model=str(model))).reloader
    first_predictor, graph = reloader.predictor, (model / "model.onnx").read_bytes()
    (model / "manifest.json").write_text((model / "manifest.json").read_text() + " ")
    (model / "model.onnx").write_bytes(graph[:100])
    reloader.start_reload().result()
    assert reloader.predictor is first_predictor
    (model / "model.onnx").write_bytes(graph)
    reloader.start_reload().result()
    assert reloader.predictor.model.bundle.checksum != first_predictor.model.bundle.checksum
