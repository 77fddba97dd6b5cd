"""`artauth serve`: the whole service on this machine, on a private Ray."""

import logging
import os
import secrets
import signal
import socket
import threading
from contextlib import redirect_stdout
from pathlib import Path

from platformdirs import user_state_path

from artauth.distributed import ray_init
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, StoragePath, compute_key
from artauth.models.device import count_local_cpus
from artauth.service.auth import API_KEY_ENV, API_KEYS_ENV, ApiKeys
from artauth.service.config import (
    CraquelureConfig,
    DeploymentConfig,
    ModelDeploymentConfig,
    ServiceConfig,
)

log = logging.getLogger(__name__)

_MAX_REPLICA_THREADS = 4
_GPU_FRACTION_PER_DEPLOYMENT = 0.24
"""All four deployments fit on one GPU."""
_SERVE_ENVIRONMENT = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    # The gateway runs its own HTTP server, so Serve must open no HTTP port.
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**31 - 1),
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",  # At 0.1 the controller uses 3% of a core.
}


def serve(
    *,
    artists: PathOrUri | None = None,
    tiles: PathOrUri | None = None,
    registry: PathOrUri | None = None,
    milvus: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    min_replicas: int = 1,
    state: str | os.PathLike[str] | None = None,
) -> None:
    """Serve the given models until interrupted. Generate an API key if the environment has none.

    The directory `state` receives the jobs and the access log. The default is one in the user's
    state directory, which depends on the paths of the models.
    """
    if not (artists or tiles or registry):
        raise InputError("there is no model to serve; pass --artists, --tiles or --registry")
    if min_replicas < 0:
        raise InputError(f"--min-replicas={min_replicas} is invalid; pass at least 0")
    _validate_models(artists, tiles, registry, milvus)
    config = _create_config(artists, tiles, registry, milvus, min_replicas)
    # Jobs need only these two, and must not resume against other ones.
    state_key = compute_key([uri and _to_absolute_uri(uri) for uri in (tiles, registry)])
    state_directory = Path(state or user_state_path("artauth") / state_key).absolute()
    state_directory.mkdir(0o700, parents=True, exist_ok=True)
    log.info(f"Jobs and the access log are in {state_directory}")
    config = config.model_copy(
        update={
            "jobs": str(state_directory / "jobs"),
            "access_log": str(state_directory / "access.log"),
        }
    )
    generated_key = None
    if not any(os.environ.get(name, "").strip() for name in (API_KEY_ENV, API_KEYS_ENV)):
        generated_key = os.environ[API_KEY_ENV] = secrets.token_urlsafe(24)
    ApiKeys.from_environment()  # Reports a malformed entry before Ray starts.
    run_service(config, host, port, generated_key=generated_key)


def run_service(
    config: ServiceConfig, host: str, port: int, *, generated_key: str | None = None
) -> None:
    """Start a private Ray and the application, and block until SIGINT or SIGTERM."""
    _check_address_available(host, port)
    os.environ.update(_SERVE_ENVIRONMENT)
    ray_init.connect_ray("local")
    import ray
    from ray import serve as ray_serve

    from artauth.service.app import build_local_application

    stop_event = threading.Event()
    logging.getLogger("ray.serve").disabled = True
    try:
        ray_serve.start(proxy_location="Disabled")
        try:
            application = build_local_application(config, host, port)
            ray_serve.run(application, name="artauth", route_prefix=None)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"the service did not start: {cause}") from None
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, lambda *_: stop_event.set())
        url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}/"
        log.info(f"Serving at {url}")
        if generated_key:
            log.info(f"API key: {generated_key}")
            log.info(f"Open {url}#key={generated_key}")
        stop_event.wait()
    finally:
        with redirect_stdout(None):  # Ray prints an error about the controller that it stopped.
            ray_serve.shutdown()
            ray.shutdown()


def _check_address_available(host: str, port: int) -> None:
    if port < 1:
        raise InputError(f"--port must be positive, but is {port}")
    try:
        socket.create_server((host, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error}); pass another --host or --port"
        ) from None


def _validate_models(
    artists: PathOrUri | None,
    tiles: PathOrUri | None,
    registry: PathOrUri | None,
    milvus: str | None,
) -> None:
    """Open each model in this process, where an error is reported without a Ray traceback."""
    from artauth.attribution.manifest import ArtistManifest
    from artauth.craquelure.registry.registry import open_registry
    from artauth.models.bundle import Bundle
    from artauth.tiles.manifest import TileManifest

    if artists:
        Bundle.open(artists, ArtistManifest)
    if tiles:
        Bundle.open(tiles, TileManifest)
    if registry:
        with open_registry(registry, milvus=milvus, create=True):
            pass


def _create_config(
    artists: PathOrUri | None,
    tiles: PathOrUri | None,
    registry: PathOrUri | None,
    milvus: str | None,
    min_replicas: int,
) -> ServiceConfig:
    """Return a configuration that fits this machine's cores and GPU."""
    from artauth.models.session import has_gpu

    use_gpu, cpu_count = has_gpu(), count_local_cpus()
    thread_count = min(_MAX_REPLICA_THREADS, cpu_count)
    gpu_fraction = round(_GPU_FRACTION_PER_DEPLOYMENT / max(1, min_replicas), 3) if use_gpu else 0
    # The deployments share the machine's cores, so none reserves any.
    single_replica = DeploymentConfig(threads=thread_count, cpus=0, gpus=gpu_fraction)
    max_replicas = max(min_replicas, 1 if use_gpu else cpu_count // thread_count)
    settings = single_replica.model_dump()
    settings.update(min_replicas=min_replicas, max_replicas=max_replicas)

    def configure_model(model: PathOrUri | None) -> ModelDeploymentConfig | None:
        return ModelDeploymentConfig(model=_to_absolute_uri(model), **settings) if model else None

    craquelure = None
    if registry:
        craquelure = CraquelureConfig(
            registry=_to_absolute_uri(registry), milvus=milvus, index=single_replica, **settings
        )
    return ServiceConfig(
        artists=configure_model(artists),
        tiles=configure_model(tiles),
        craquelure=craquelure,
        local=True,
    )


def _to_absolute_uri(uri: PathOrUri) -> str:
    path = StoragePath.from_uri(uri)
    return path.path if path.is_local else str(uri)
