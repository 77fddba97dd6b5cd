"""The service over HTTP: its throughput against a baseline server, and a soak test."""

import http.client
import io
import os
import random
import sys
import time
import timeit
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from urllib3 import encode_multipart_formdata

import artauth
from artauth.attribution.model import ArtistModel
from artauth.craquelure.simulation import camera
from artauth.service.config import MAX_UPLOAD_BYTES
from benchmarks.attribution import get_resnet101_model
from benchmarks.measure import CORE_COUNT, measure_tree_pss
from benchmarks.tile_models import train_small_tile_model
from tests.support import ARTAUTH_COMMAND, ServiceProcess

_API_KEY = "benchmark"
_ENVIRONMENT = os.environ | {"ARTAUTH_API_KEY": _API_KEY}
_BASELINE_COMMAND = [
    *(sys.executable, "-m", "uvicorn", "benchmarks.plain_server:app"),
    *("--log-level", "error"),
]
_DURATION_SECONDS_BY_CLIENT_COUNT = {1: 5, 8: 8, 64: 14}
_PHONE_PHOTO_SIZE = (4032, 3024)


class PostRequest(NamedTuple):
    """A request that is encoded in advance, so that the clients use little CPU."""

    path: str
    body: bytes
    content_type: str


class LoadResult(NamedTuple):
    """The result of `_generate_load`. The rate is measured up to the last response."""

    requests_per_second: float
    latencies_seconds: list[float]
    status_counts: Counter[int]


def measure_throughput(data_directory: Path, scratch_directory: Path) -> dict:
    """Measure both servers with ResNet-101. The clients run on the same cores as the server."""
    model = get_resnet101_model(data_directory, scratch_directory.parent / "artists-resnet101")
    small_paths = sorted((data_directory / "other-artists").rglob("*.jpg"))[::5]
    large_images = (
        Image.open(path).convert("RGB").resize(_PHONE_PHOTO_SIZE, Image.Resampling.BICUBIC)
        for path in sorted((data_directory / "two-hands").rglob("*.jpg"))[::30]
    )
    uploads_by_size = {
        "224 px": [path.read_bytes() for path in small_paths],
        "12 megapixels": [_encode_jpeg(image) for image in large_images],
    }
    commands = {
        "artauth": [*ARTAUTH_COMMAND, "serve", "--artists", model],
        "plain": _BASELINE_COMMAND,
    }
    results, session_rates = {}, []
    for server_name, command in commands.items():
        # Measured before and after artauth, because the machine's speed drifts.
        session_rates.append(_measure_session_rate(model))
        with ServiceProcess(command, _ENVIRONMENT, _API_KEY) as service:
            for size_name, uploads in uploads_by_size.items():
                requests = [_encode_request("/v1/attribute", content) for content in uploads]
                _generate_load(service, requests, client_count=2, duration_seconds=1)  # Warm-up.
                for client_count, duration_seconds in _DURATION_SECONDS_BY_CLIENT_COUNT.items():
                    load = _generate_load(service, requests, client_count, duration_seconds)
                    p50, p99 = np.quantile(load.latencies_seconds, [0.5, 0.99]).tolist()
                    results[f"{server_name}, {size_name}, {client_count} clients"] = {
                        "per_second": round(load.requests_per_second, 1),
                        "p50_ms": round(1000 * p50, 0),
                        "p99_ms": round(1000 * p99, 0),
                        "failed": load.status_counts.total() - load.status_counts[200],
                    }
    return {"bare_session": round(np.mean(session_rates), 1), **results}


def measure_admission(data_directory: Path, scratch_directory: Path) -> dict:
    """Time one key's small requests while another key uploads 40-megapixel TIFFs, or stalls."""
    model = get_resnet101_model(data_directory, scratch_directory.parent / "artists-resnet101")
    command = [*ARTAUTH_COMMAND, "serve", "--artists", model, "--state", scratch_directory]
    command += ["--registry", scratch_directory / "registry"]
    environment = os.environ | {"ARTAUTH_API_KEYS": f"bulk:write:{_API_KEY} desk:write:desk"}
    small_path = min((data_directory / "two-hands").rglob("*.jpg"))
    large_image = Image.open(small_path).convert("RGB").resize((7296, 5472))
    large_image.save(large_path := scratch_directory / "large.tif")
    upload = _encode_request("/v1/attribute", large_path.read_bytes())
    with ServiceProcess(command, environment, _API_KEY) as service, ExitStack() as stack:
        client = artauth.Client(service.url, "desk", retries=0)
        client.enrol("W", small_path)

        def time_small_requests() -> dict:
            return {
                "read_p50_ms": _measure_median_ms(partial(client.get_work, "W"), 60),
                "attribute_p50_ms": _measure_median_ms(partial(client.attribute, small_path), 5),
            }

        figures = {"idle": time_small_requests()}
        seconds = float(np.median(_generate_load(service, [upload], 1, 4).latencies_seconds))
        figures["upload_mb_per_second"] = round(len(upload.body) / 1e6 / seconds)
        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(_generate_load, service, [upload], 4, 20)
            time.sleep(1)
            figures["beside 4 large uploads"] = time_small_requests()
            assert not load.done(), "the uploads ended before the measurement"
        for _ in range(100):
            connection = http.client.HTTPConnection("127.0.0.1", service.port)
            headers = service.headers | {"Content-Length": str(MAX_UPLOAD_BYTES)}
            stack.enter_context(closing(connection)).request("POST", upload.path, headers=headers)
        figures["beside 100 stalled uploads of 320 MB"] = time_small_requests()
    return figures


def _measure_median_ms(send_request: Callable[[], object], count: int) -> float:
    """Raise if any request fails."""
    return round(1000 * float(np.median(timeit.repeat(send_request, number=1, repeat=count))), 1)


def run_soak_test(data_directory: Path, scratch_directory: Path, minutes: int = 10) -> dict:
    """Send valid and invalid requests from three clients, and record the memory each minute."""
    artist_model = get_resnet101_model(
        data_directory, scratch_directory.parent / "artists-resnet101"
    )
    tile_model = scratch_directory / "tiles"
    tile_collection = train_small_tile_model(
        data_directory / "two-hands" / "rembrandt-rubens", tile_model
    )
    requests = _create_mixed_requests(data_directory, tile_collection)
    command = [*ARTAUTH_COMMAND, "serve", "--artists", artist_model, "--tiles", tile_model]
    command += ["--registry", scratch_directory / "registry"]
    status_counts, memory_gb_by_minute = Counter(), []
    with ServiceProcess(command, _ENVIRONMENT, _API_KEY) as service:
        for _ in range(minutes):
            load = _generate_load(
                service, requests, client_count=3, duration_seconds=60, delay_seconds=0.25
            )
            status_counts += load.status_counts
            memory_gb_by_minute.append(round(measure_tree_pss(service.process.pid) / 1e9, 2))
    return {
        "minutes": minutes,
        "statuses": dict(sorted(status_counts.items())),
        "memory_gb_by_minute": memory_gb_by_minute,
    }


def _create_mixed_requests(
    data_directory: Path, tile_collection: artauth.Collection
) -> list[PostRequest]:
    painting_paths = sorted((data_directory / "paintings").rglob("*.jpg"))[::100]
    requests = [_encode_request("/v1/attribute", path.read_bytes()) for path in painting_paths]
    patch_paths = sorted((data_directory / "craquelure" / "patches").iterdir())[::40]
    for index, path in enumerate(patch_paths):
        gray = np.asarray(Image.open(path).convert("L"))
        photo = _encode_jpeg(Image.fromarray(camera.simulate_second_photo(gray, index, side=200)))
        requests += [
            _encode_request(f"/v1/works/w{index}/references", path.read_bytes()),
            _encode_request(f"/v1/works/w{index}/verify?pictures=true", photo),
            _encode_request("/v1/craquelure/identify", photo),
            _encode_request("/v1/craquelure/embed", photo),
        ]
    for image in tile_collection.images[::8]:
        requests.append(_encode_request("/v1/map", image.file.read()))

    truncated_jpeg = painting_paths[0].read_bytes()[:2000]
    random_bytes = random.Random(0).randbytes(3_000_000)
    oversized_jpeg = _encode_jpeg(Image.new("L", (12000, 12000)))
    routes = "/v1/attribute", "/v1/map", "/v1/craquelure/identify", "/v1/works/bad/references"
    for invalid_content in b"", truncated_jpeg, random_bytes, oversized_jpeg:
        requests += [_encode_request(route, invalid_content) for route in routes]
    return [*requests, PostRequest("/v1/attribute", b"no form", "multipart/form-data; boundary=x")]


def _encode_request(path: str, content: bytes) -> PostRequest:
    return PostRequest(path, *encode_multipart_formdata({"image": ("image.jpg", content)}))


def _encode_jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


def _generate_load(
    service: ServiceProcess,
    requests: list[PostRequest],
    client_count: int,
    duration_seconds: float,
    delay_seconds: float = 0,
) -> LoadResult:
    """Run closed-loop clients, which each send a random request `delay_seconds` after a reply."""
    start_time = time.perf_counter()

    def run_client(_: int) -> list[tuple[float, int]]:
        connection = http.client.HTTPConnection("127.0.0.1", service.port)
        samples = []
        while (send_time := time.perf_counter()) < start_time + duration_seconds:
            request = random.choice(requests)
            headers = service.headers | {"Content-Type": request.content_type}
            connection.request("POST", request.path, request.body, headers)
            response = connection.getresponse()
            response.read()
            samples.append((time.perf_counter() - send_time, response.status))
            time.sleep(delay_seconds)
        return samples

    with ThreadPoolExecutor(client_count) as executor:
        samples_by_client = executor.map(run_client, range(client_count))
        all_samples = [sample for samples in samples_by_client for sample in samples]
    latencies, statuses = zip(*all_samples, strict=True)
    elapsed_seconds = time.perf_counter() - start_time
    return LoadResult(len(latencies) / elapsed_seconds, list(latencies), Counter(statuses))


def _measure_session_rate(model: Path) -> float:
    """Return the images per second of the served graph alone, with one call on each core."""
    session = ArtistModel.open(model).load_session()
    pixels = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    session(pixels)
    start_time = time.perf_counter()
    with ThreadPoolExecutor(CORE_COUNT) as executor:
        image_count = len(list(executor.map(session, [pixels] * 600)))
    return image_count / (time.perf_counter() - start_time)
