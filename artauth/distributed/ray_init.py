"""Join a Ray cluster, or start a private one that listens on loopback and contacts nothing."""

import atexit
import logging
import math
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from artauth.distributed import ray_compat
from artauth.errors import InputError

_NO_TELEMETRY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
PRIVATE_ENVIRONMENT = _NO_TELEMETRY_ENVIRONMENT | {
    # Otherwise Ray finds its address through a public resolver, and listens on the LAN.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_AUTH_MODE": "token",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # A process that only cloud nodes need.
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


class _Connection(NamedTuple):
    """The `address` that `connect_ray` was given, and the one that Ray resolved it to."""

    address: str
    gcs_address: str


_connection: _Connection | None = None


def is_connected() -> bool:
    """Return whether this process is connected to Ray. Does not import Ray."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def is_private_ray() -> bool:
    """Return whether this process started the Ray that it uses, which therefore cannot scale."""
    connection = _get_connection()
    return connection is not None and connection.address == "local"


def count_reserved_cpus() -> int:
    """Return the CPUs that this Ray task or actor holds, rounded up, or 0 outside of one."""
    if not (is_connected() and ray_compat.is_worker_process()):
        return 0
    resources = sys.modules["ray"].get_runtime_context().get_assigned_resources()
    return math.ceil(float(resources.get("CPU", 0)))


def connect_ray(address: str | None) -> None:
    """Join the Ray at `address`, or start a private one, which lasts as long as this process.

    A process that called `ray.init` itself stays on that Ray. Raise `InputError` if an earlier
    call connected to another address.
    """
    global _connection
    if not is_connected():
        for name, value in _NO_TELEMETRY_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        if address in {None, "local"}:
            _start_private_ray()
        else:
            _join_cluster(str(address))
        _connection = _Connection(address or "local", _get_gcs_address())
    elif (connection := _get_connection()) and address not in {None, *connection}:
        is_same_cluster = address == "auto" and not is_private_ray()
        if not is_same_cluster:
            raise InputError(
                f"cannot use Ray at {address}: this process is connected to {connection.address} "
                f"({connection.gcs_address}); call ray.shutdown() first, or use another process"
            )
    _silence_ray_data()


def _get_connection() -> _Connection | None:
    """Return the connection that `connect_ray` made, unless the program has since left that Ray."""
    if _connection and is_connected() and _connection.gcs_address == _get_gcs_address():
        return _connection
    return None


def _get_gcs_address() -> str:
    return str(sys.modules["ray"].get_runtime_context().gcs_address)


def _join_cluster(address: str) -> None:
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"cannot join Ray at {address} ({cause}); check the address and RAY_AUTH_TOKEN"
        ) from None


def _start_private_ray() -> None:
    os.environ.update(PRIVATE_ENVIRONMENT)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    if "ray" in sys.modules:
        ray_compat.bind_imported_ray_to_loopback()
    import ray

    # A head node probes the cloud metadata addresses unless its HOME holds this file, and no option
    # disables that. The daemons therefore get a temporary HOME, and the workers get the user's.
    user_home, daemon_home = str(Path.home()), tempfile.mkdtemp(prefix="artauth-ray-")
    atexit.register(shutil.rmtree, daemon_home, ignore_errors=True)
    Path(daemon_home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = daemon_home
    try:
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": {"HOME": user_home}},
        )
    finally:
        os.environ["HOME"] = user_home


def _silence_ray_data() -> None:
    from ray.data import DataContext

    context = DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
