"""Helpers shared by the tests: result readers, process management, and a real Ray cluster."""

import csv
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count, pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import requests
import typer
from PIL import Image

from artauth import Client
from artauth.cli.main import app
from artauth.craquelure.filters import apply_blur
from artauth.craquelure.simulation import surfaces
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.distributed.ray_init import PRIVATE_ENVIRONMENT
from artauth.io.storage import StoragePath

ARTAUTH_COMMAND = sys.executable, "-m", "artauth"

_TOKEN = os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())  # Ray reads it only once.
_PORTS = count(20_000 + os.getpid() % 60 * 150)  # A separate range for each test process.
_FAST_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
}


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_code_blocks(page):
    """Return the code blocks of the manual's `page`, as (language, text)."""
    text = (Path(__file__).parents[1] / page).read_text()
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", text)


def parse_command(words):
    """Parse `words` with the real command line, and return the command's name."""
    command, words, names = typer.main.get_command(app), [*words], []
    while hasattr(command, "commands"):
        names.append(words.pop(0))
        command = command.commands[names[-1]]
    command.make_context("artauth", words)
    return " ".join(names)


def read_json(path):
    return json.loads(Path(path).read_text())


def create_painting(seed):
    """Return one fixed painting with the cracks of `seed`, or no cracks if it is None."""
    brushwork = np.exp(
        0.8 * apply_blur(surfaces.generate_brushwork(np.random.default_rng(3), 480), 1.2)
    )
    paint = 130 if seed is None else surfaces.generate_cracked_surface(seed, 480, 480)
    return np.clip(paint * brushwork, 0, 250).astype(np.uint8)


def write_artist_dataset(directory, image_count, *, first_seed):
    """Write `image_count` generated paintings by three artists, and return `directory`."""
    for index in range(image_count):
        artist = [*STYLES][index % 3]
        (directory / artist).mkdir(exist_ok=True)
        pixels = generate_painting(STYLES[artist], first_seed + index, width=240, height=200)
        Image.fromarray(pixels).save(directory / artist / f"{index}.jpg", quality=92)
    return directory


def find_free_port():
    """Return a port below the ephemeral range, which stays free until it is used."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_milvus_server(directory):
    """Run Milvus Lite as a server process, and yield its URI."""
    port, program = find_free_port(), Path(sys.executable).with_name("milvus-lite")
    with run_process(
        program, "server", "--data-dir", directory, "--host", "127.0.0.1", "--port", port
    ):
        wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"


def require_executable(name):
    """Return the path of `name`, or skip the test. .ci/run installs every executable."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    process.wait()


@contextmanager
def run_process(*command, **options):
    """Start `command`, and kill its process tree on exit."""
    process = subprocess.Popen([*map(str, command)], **options)
    try:
        yield process
    finally:
        kill_tree(process)


class CheckpointWatcher:
    """Records the epoch of the checkpoint from which Ray Train would resume."""

    def __init__(self, model):
        self._state, self._epochs = StoragePath.from_uri(model) / ".artauth" / "state", [0]
        self._done, self._watcher = threading.Event(), threading.Thread(target=self._watch)

    def __enter__(self):
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._watcher.join()

    def get_epoch(self):
        return self._epochs[-1]

    def has_restarted(self):
        """Return whether training went back to epoch 1, which a seeded result cannot show."""
        return any(current == 1 < previous for previous, current in pairwise(self._epochs))

    def _watch(self):
        while not self._done.wait(0.2):
            # Ray rewrites the file in place.
            with suppress(OSError, json.JSONDecodeError):
                for directory in self._state.list_entries():
                    if directory.base_name.startswith("training"):
                        snapshot = "checkpoints/checkpoint_manager_snapshot.json"
                        saved = json.loads((self._state / directory.base_name / snapshot).read())
                        self._epochs.append(saved["latest_checkpoint_result"]["metrics"]["epoch"])


def find_processes(title, parent):
    """Return the descendants of `parent` whose process title contains `title`."""
    processes = []
    for child in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(child.cmdline()):
                processes.append(child)
    return processes


class RayCluster:
    """A head and a worker node of one CPU each, on loopback. Drivers join it with `env`."""

    def __init__(self, home, *, takes_jobs=False):
        self._takes_jobs = takes_jobs
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self._private_env = PRIVATE_ENVIRONMENT | {"RAY_AUTH_TOKEN": _TOKEN}
        cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        # Jobs start with `python`.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        overrides = {"HOME": str(home), "XDG_CACHE_HOME": cache, "PATH": path}
        self._daemon_env = self._private_env | _FAST_HEALTH_CHECKS | overrides

    def __enter__(self):
        with patch.dict(os.environ, self._daemon_env):
            from ray.cluster_utils import Cluster

            self._cluster = Cluster()
        self.dashboard = f"http://127.0.0.1:{(port := find_free_port())}"
        self.add_node(include_dashboard=self._takes_jobs, dashboard_port=port)
        self.add_node()
        self.env = os.environ | self._private_env | {"RAY_ADDRESS": self._cluster.address}
        return self

    def __exit__(self, *_):
        self._cluster.shutdown()

    def add_node(self, **options):
        defaults = {"include_dashboard": False, "dashboard_agent_listen_port": find_free_port()}
        with patch.dict(os.environ, self._daemon_env):
            return self._cluster.add_node(num_cpus=1, **defaults | options)

    def kill_node(self, node):
        self._cluster.remove_node(node, allow_graceful=False)


class ServiceProcess:
    """A command that serves HTTP on `port`, or else on the `--port` that is appended to it."""

    def __init__(self, command, env, key, port=None):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client, self.headers = Client(self.url, key), {"Authorization": f"Bearer {key}"}
        self.log = Path(tempfile.mkdtemp()) / "log"
        with self.log.open("w") as log:
            command = [*map(str, command), *([] if port else ["--port", str(self.port)])]
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def __enter__(self):
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready())
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            kill_tree(self.process)
            raise
        return self

    def __exit__(self, *_):
        kill_tree(self.process)

    def find_replicas(self, deployment):
        return find_processes(f"ServeReplica:artauth:{deployment}", self.process.pid)

    def is_ready(self):
        time.sleep(0.3)
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/readyz").ok
