import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from artauth.models import session


@pytest.fixture
def loaded_graphs(monkeypatch):
    """Empty the session cache, and yield the list of graphs that are loaded afterwards."""
    graphs = []

    def load_slowly(graph, **_):
        time.sleep(0.02)
        graphs.append(graph)

    monkeypatch.setattr(session, "load_graph", load_slowly)
    session.get_shared_session.cache_clear()
    yield graphs
    session.get_shared_session.cache_clear()


def get_session(key, threads=1):
    return session.get_shared_session(key, lambda: key, threads=threads, gpu=False)


def test_concurrent_callers_share_one_session(loaded_graphs):
    with ThreadPoolExecutor(4) as pool:
        (shared,) = set(pool.map(get_session, "aaaa"))
    assert loaded_graphs == ["a"]
    assert get_session("a", threads=2) is not shared


def test_least_recently_used_session_is_evicted(loaded_graphs):
    for key in "abcdaeab":
        get_session(key)
    assert loaded_graphs == [*"abcdeb"]


def test_cpu_build_of_onnx_runtime_ignores_the_gpu(monkeypatch):
    monkeypatch.setattr(session, "has_nvidia_gpu", lambda: True)
    for provider, expected in ("CUDAExecutionProvider", True), ("CPUExecutionProvider", False):
        monkeypatch.setattr(session.onnxruntime, "get_available_providers", [provider].copy)
        assert session.has_gpu() == expected
