"""The Ray Serve application. A Serve config file names `artauth.service.app:build`."""

from typing import Any

from ray import serve
from ray.serve import Application

from artauth.craquelure.registry.registry import open_registry
from artauth.craquelure.registry.store import REGISTRY_MANIFEST_FILE
from artauth.io.storage import StoragePath
from artauth.service.config import DeploymentConfig, DeploymentName, ServiceConfig
from artauth.service.deployments.artists import ArtistDeployment
from artauth.service.deployments.cracks import CrackDeployment
from artauth.service.deployments.index import IndexDeployment
from artauth.service.deployments.tiles import TileDeployment
from artauth.service.gateway import ListeningGateway, ProxiedGateway

_MAX_GATEWAY_REQUESTS = 2000
"""Far above the admission limit, so that the gateway rejects excess requests before Serve does."""
_MAX_REPLICA_REQUESTS = 128
_HEALTH_CHECK_PERIOD_SECONDS = 3


def build(config: ServiceConfig) -> Application:
    """Return the application for a cluster, where Serve's proxies accept the connections."""
    gateway = serve.deployment(ProxiedGateway, **_get_gateway_options(config))
    return gateway.bind(config, **_bind_model_deployments(config))


def build_local_application(config: ServiceConfig, host: str, port: int) -> Application:
    """Return the application for one machine, whose gateway listens on `host` and `port`."""
    gateway = serve.deployment(ListeningGateway, **_get_gateway_options(config))
    return gateway.bind(config, host, port, **_bind_model_deployments(config))


def _bind_model_deployments(config: ServiceConfig) -> dict[DeploymentName, Application]:
    """Return a deployment for each configured model. Create the registry if it is missing."""
    if craquelure := config.craquelure:
        manifest_path = StoragePath.from_uri(craquelure.registry) / REGISTRY_MANIFEST_FILE
        if not manifest_path.exists():
            with open_registry(craquelure.registry, milvus=craquelure.milvus, create=True):
                pass
    classes_and_arguments: dict[DeploymentName, tuple[type, DeploymentConfig | None]] = {
        "artists": (ArtistDeployment, config.artists),
        "tiles": (TileDeployment, config.tiles),
        "cracks": (CrackDeployment, craquelure),
        "index": (IndexDeployment, craquelure),
    }
    applications = {}
    for name, deployment_config in config.deployments.items():
        replica_class, argument = classes_and_arguments[name]
        options = _get_model_deployment_options(deployment_config)
        applications[name] = serve.deployment(replica_class, name=name, **options).bind(argument)
    return applications


def _get_gateway_options(config: ServiceConfig) -> dict[str, Any]:
    return {
        "name": "gateway",
        "num_replicas": config.gateway_count,
        "max_ongoing_requests": _MAX_GATEWAY_REQUESTS,
        "health_check_period_s": _HEALTH_CHECK_PERIOD_SECONDS,
        "ray_actor_options": {"num_cpus": 0 if config.local else 1},
    }


def _get_model_deployment_options(config: DeploymentConfig) -> dict[str, Any]:
    look_back_seconds = min(30, max(2, 2 * config.upscale_seconds))
    return {
        "max_ongoing_requests": _MAX_REPLICA_REQUESTS,
        "health_check_period_s": _HEALTH_CHECK_PERIOD_SECONDS,
        "logging_config": {"enable_access_log": False},  # The gateway logs every request.
        "ray_actor_options": {
            "num_cpus": config.threads if config.cpus is None else config.cpus,
            "num_gpus": config.gpus,
        },
        "autoscaling_config": {
            "min_replicas": config.min_replicas,
            # At least one, so that a model that cannot be loaded fails at start-up.
            "initial_replicas": max(1, config.min_replicas),
            "max_replicas": config.max_replicas,
            "target_ongoing_requests": config.target_requests,
            "upscale_delay_s": config.upscale_seconds,
            "downscale_delay_s": config.downscale_seconds,
            "look_back_period_s": look_back_seconds,
            "metrics_interval_s": look_back_seconds / 4,
        },
    }
