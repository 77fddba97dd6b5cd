"""The service's configuration: the `args` of a Serve config file. Does not import Ray."""

import os
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

MAX_UPLOAD_BYTES = 320_000_000
"""Larger than a 5,500 x 6,500 TIFF of four 16-bit channels."""

type DeploymentName = Literal["artists", "tiles", "cracks", "index"]


def _expand_bucket_variable(uri: str) -> str:
    if not uri.startswith("$ARTAUTH_BUCKET/"):
        return uri
    if not (bucket := os.environ.get("ARTAUTH_BUCKET", "").rstrip("/")):
        raise ValueError("ARTAUTH_BUCKET is not set; set it on every node, or use a full URI")
    return bucket + uri.removeprefix("$ARTAUTH_BUCKET")


StorageUri = Annotated[str, AfterValidator(_expand_bucket_variable)]
"""A path or a URI, which may start with `$ARTAUTH_BUCKET/`."""


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)


class DeploymentConfig(_StrictModel):
    """The autoscaling settings and resources of one deployment.

    Attributes:
        min_replicas: With 0, an idle deployment has no replica, and its next request waits for one.
        max_replicas: The upper limit of autoscaling.
        target_requests: The number of requests in progress per replica that autoscaling targets.
        upscale_seconds: How long the load must exceed the target before a replica is added.
        downscale_seconds: How long the load must be below the target before a replica is stopped.
        threads: The number of cores that a replica uses.
        cpus: The number of CPUs that a replica reserves from Ray. Defaults to `threads`.
        gpus: A replica's fraction of a GPU. If it is positive, a replica without CUDA fails.
        batch_size: The maximum number of model calls merged into one. Defaults to 32 on a GPU, and
            to 1 on a CPU, where batching is no faster.
    """

    min_replicas: int = Field(default=1, ge=0)
    max_replicas: int = Field(default=1, ge=1)
    target_requests: float = Field(default=8, gt=0)
    upscale_seconds: float = Field(default=10, ge=0)
    downscale_seconds: float = Field(default=300, ge=0)
    threads: int = Field(default=2, ge=1)
    cpus: float | None = Field(default=None, ge=0)
    gpus: float = Field(default=0, ge=0, le=1)
    batch_size: int | None = Field(default=None, ge=1)


class ModelDeploymentConfig(DeploymentConfig):
    """A deployment of the bundle at `model`."""

    model: StorageUri


class CraquelureConfig(DeploymentConfig):
    """A deployment of the crack model of `registry`, and `index`, the deployment that searches it.

    On a cluster, the registry must be in a bucket or on a `shared_disk` that every node mounts,
    and its index must be on the Milvus server `milvus`.
    """

    registry: StorageUri
    milvus: str | None = None
    shared_disk: bool = False
    index: DeploymentConfig = DeploymentConfig()


class ServiceConfig(_StrictModel):
    """The deployments, and the limits of each gateway. `local` means a single machine.

    `jobs` is a directory that every node can write. `access_log` is a file on the gateway's node.
    """

    artists: ModelDeploymentConfig | None = None
    tiles: ModelDeploymentConfig | None = None
    craquelure: CraquelureConfig | None = None
    gateway_count: int = Field(default=1, ge=1, alias="gateways")
    max_concurrent_requests: int = Field(default=80, ge=1, alias="queue")
    max_upload_bytes: int = Field(default=MAX_UPLOAD_BYTES, ge=1, alias="max_bytes")
    jobs: StorageUri | None = None
    access_log: str | None = None
    local: bool = False

    @property
    def deployments(self) -> dict[DeploymentName, DeploymentConfig]:
        """The configuration of each model deployment that is enabled."""
        configs: dict[DeploymentName, DeploymentConfig | None] = {
            "artists": self.artists,
            "tiles": self.tiles,
            "cracks": self.craquelure,
            "index": self.craquelure.index if self.craquelure else None,
        }
        return {name: config for name, config in configs.items() if config is not None}

    @model_validator(mode="after")
    def _validate_registry_storage(self) -> Self:
        if craquelure := self.craquelure:
            is_in_bucket = craquelure.registry.startswith(("s3://", "gs://"))
            if not (self.local or is_in_bucket or craquelure.shared_disk):
                raise ValueError(
                    "a registry on a pod's own disk would be lost with the pod; use an s3:// or "
                    "gs:// URI, or set shared_disk if every node mounts it"
                )
            if not craquelure.milvus and (not self.local or craquelure.index.max_replicas > 1):
                raise ValueError(
                    "only one process can open an embedded index; set craquelure.milvus to the "
                    "URI of a Milvus server"
                )
        return self
