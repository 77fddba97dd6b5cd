# From the repository's root: docker build -f cluster/Dockerfile -t artauth:0.1.0 .
# One image serves CPUs and GPUs, since the wheels of PyTorch and ONNX Runtime bring CUDA with them.
FROM python:3.14-slim-trixie

# Triton needs a C compiler, KubeRay's probes wget, and the cluster launcher rsync and ssh.
# The fonts let PDF reports print any script.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
      fonts-noto-core fonts-noto-cjk \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 1000 ray

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source

# `ray up` mounts the token under the image's HOME. GKE mounts the GPU driver in LD_LIBRARY_PATH.
ENV HOME=/home/ray \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    ORT_DISABLE_TELEMETRY=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_SERVE_THROUGHPUT_OPTIMIZED=1 \
    RAY_SERVE_ENABLE_DIRECT_INGRESS=0 \
    RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=2147483647 \
    NUMBA_CACHE_DIR=/home/ray/.cache/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/ray
CMD ["artauth", "--help"]
