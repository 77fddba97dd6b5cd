"""The only module that uses Ray's private API. Check it on each upgrade of Ray."""


def bind_imported_ray_to_loopback() -> None:
    """Apply `RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0` to a Ray that is already imported.

    Ray reads that variable once, on import, and has no public equivalent.
    """
    import ray
    from ray._private import ray_constants

    if not hasattr(ray_constants, "ENABLE_RAY_CLUSTER"):
        raise RuntimeError(
            f"Ray {ray.__version__} has no ENABLE_RAY_CLUSTER, so it cannot be kept on loopback "
            "after it is imported; install the version of Ray that artauth requires"
        )
    ray_constants.ENABLE_RAY_CLUSTER = False


def is_worker_process() -> bool:
    """Return whether this connected process runs a Ray task or actor, and is not a driver."""
    import ray

    return bool(ray.get_runtime_context().worker.mode == ray.WORKER_MODE)
