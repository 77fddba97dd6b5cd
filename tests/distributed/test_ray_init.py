import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from artauth import InputError
from artauth.distributed import ray_compat, ray_init

DRIVER_SCRIPT = """
import os
import sys
import ray  # A program may import Ray before artauth.
import artauth

options = artauth.RunOptions(address="local")
artauth.compare_collection(sys.argv[1], sys.argv[2], size=16, options=options)
print(ray.get(ray.remote(lambda: __import__("os").environ["HOME"]).remote()))
print(os.environ["NCCL_SOCKET_IFNAME"])
"""


@pytest.mark.slow
def test_private_ray_stays_on_loopback_and_is_silent(synthetic_directory, tmp_path):
    unshare_command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("strace") or subprocess.run([*unshare_command, "true"]).returncode:
        pytest.skip("tracing Ray in isolation requires strace and a network namespace")
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    strace_command = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        trace,
        "-e",
        "trace=connect,bind,sendto",
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    result = subprocess.run(
        [
            *unshare_command,
            *strace_command,
            sys.executable,
            "-c",
            DRIVER_SCRIPT,
            synthetic_directory,
            tmp_path / "out",
        ],
        env=env | {"HOME": str(home), "MPLCONFIGDIR": str(tmp_path / "matplotlib")},
        capture_output=True,
        text=True,
    )
    assert (result.stderr, result.stdout, result.returncode) == ("", f"{home}\nlo\n", 0)
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', trace.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not list(home.glob("*ray*"))


@pytest.fixture
def fake_ray(monkeypatch):
    """Replace the `ray` module. Its `gcs_address` is None until it is connected."""
    ray = SimpleNamespace(gcs_address=None)
    ray.is_initialized = lambda: ray.gcs_address is not None
    ray.get_runtime_context = lambda: ray
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(ray_init, "_connection", None)
    monkeypatch.setattr(ray_init, "_silence_ray_data", lambda: None)
    monkeypatch.setattr(
        ray_init, "_start_private_ray", lambda: setattr(ray, "gcs_address", "self:1")
    )
    monkeypatch.setattr(
        ray_init, "_join_cluster", lambda _: setattr(ray, "gcs_address", "head-ip:1")
    )
    return ray


@pytest.mark.parametrize(
    ("first", "equivalent", "other"),
    [(None, "local", "head:1"), ("local", "self:1", "auto"), ("head:1", "auto", "local")],
)
def test_second_address_is_rejected(fake_ray, first, equivalent, other):
    for address in first, equivalent, None:
        ray_init.connect_ray(address)
    with pytest.raises(InputError, match=f"at {other}: .* connected to {first or 'local'}"):
        ray_init.connect_ray(other)


def test_program_stays_on_the_ray_that_it_started(fake_ray):
    ray_init.connect_ray("local")
    fake_ray.gcs_address = "own:1"  # As after `ray.shutdown()` and `ray.init()`.
    ray_init.connect_ray("head:1")
    assert (fake_ray.gcs_address, ray_init.is_private_ray()) == ("own:1", False)


@pytest.mark.slow
def test_missing_private_ray_attribute_is_an_error(monkeypatch):
    monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    with pytest.raises(RuntimeError, match="cannot be kept on loopback"):
        ray_compat.bind_imported_ray_to_loopback()
