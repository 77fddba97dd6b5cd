"""How resource use grows with job size, and the latency of each interface on varied inputs."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import psutil
import tifffile
from PIL import Image

import artauth
from artauth import Client
from artauth.craquelure.simulation import camera, surfaces
from benchmarks.attribution import get_resnet101_model
from benchmarks.measure import measure_directory_bytes, measure_tree_pss
from benchmarks.tile_models import train_small_tile_model
from tests.support import ARTAUTH_COMMAND, RayCluster, ServiceProcess

_IMAGE_SIZES = {"odd": (331, 257), "phone": (4032, 3024), "40 megapixels": (7303, 5477)}
_RAY_JOB_CASE_NAMES = (
    "similarity, ten",
    "similarity, 3,000 artists",
    *(f"{command}, phone" for command in ("tile", "attribute", "map", "cracks")),
)


def measure_growth(data_directory: Path, scratch_directory: Path) -> dict:
    """Run each job on a running Ray at two sizes, a factor of 10 apart. Read memory at its end."""
    model = get_resnet101_model(data_directory, scratch_directory.parent / "artists-resnet101")
    paintings = artauth.open_collection(data_directory / "paintings").images
    patches = artauth.open_collection(data_directory / "craquelure" / "patches").images
    options = artauth.RunOptions(address="local")
    jobs = {
        "duplicates": (partial(artauth.compare_collection, pairs="none"), paintings),
        "tile": (partial(artauth.tile_images, size=112), paintings[:2000]),
        "attribute": (partial(artauth.attribute_images, model), paintings[:1000]),
        "fingerprint": (artauth.fingerprint_images, patches[:1000]),
    }
    results, driver = {}, psutil.Process()
    for name, (run_job, images) in jobs.items():
        warm_up_directory = scratch_directory / f"{name}-warm"
        run_job(artauth.Collection(name, images[:40]), warm_up_directory, options=options)
        for subset in images[::10], images:
            output_directory = scratch_directory / f"{name}-{len(subset)}"
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            run_job(artauth.Collection(name, subset), output_directory, options=options)
            results[f"{name}, {len(subset)} works"] = {
                "seconds": round(time.perf_counter() - start_time, 1),
                "driver_cpu_seconds": round(time.process_time() - start_cpu_time, 1),
                "read_mb": round(sum(image.byte_count for image in subset) / 1e6, 1),
                "stored_mb": round(measure_directory_bytes(output_directory) / 1e6, 1),
                "driver_gb": round(driver.memory_full_info().pss / 1e9, 2),
                "all_gb": round(measure_tree_pss(driver.pid) / 1e9, 2),
            }
    return results


class BenchmarkCase(NamedTuple):
    """One command on one input, through the CLI, the Python API and, if it has a route, HTTP."""

    cli_arguments: list[str | Path]
    call_python: Callable[[], object]
    call_http: Callable[[Client], object] | None = None


class BenchmarkPaths(NamedTuple):
    """The directories that the cases share."""

    scratch: Path
    artist_model: Path
    tile_model: Path
    registry: Path
    output: Path


def measure_interfaces(data_directory: Path, scratch_directory: Path) -> dict:
    """Time each case as a new process, in a warm interpreter, over HTTP and as a Ray job."""
    paths = BenchmarkPaths(
        scratch_directory,
        get_resnet101_model(data_directory, scratch_directory.parent / "artists-resnet101"),
        *(scratch_directory / name for name in ("tiles", "registry", "out")),
    )
    collection = train_small_tile_model(
        data_directory / "two-hands" / "turner-constable", paths.tile_model
    )
    cases = dict(_create_similarity_cases(data_directory, collection, paths))
    cases |= _create_single_image_cases(collection.images[0], paths)
    cases |= _create_registry_cases(paths)

    def measure_seconds(function: Callable, *arguments: object, **options: object) -> float:
        shutil.rmtree(paths.output, ignore_errors=True)
        start_time = time.perf_counter()
        function(*arguments, **options)
        return round(time.perf_counter() - start_time, 2)

    results = {}
    for name, case in cases.items():
        command = [*ARTAUTH_COMMAND, *case.cli_arguments]
        results[name] = {
            "command": measure_seconds(subprocess.check_call, command),
            "python": measure_seconds(case.call_python),
        }

    serve_command = [*ARTAUTH_COMMAND, "serve", "--artists", paths.artist_model]
    serve_command += ["--tiles", paths.tile_model, "--registry", paths.registry]
    with ServiceProcess(serve_command, os.environ | {"ARTAUTH_API_KEY": "k"}, "k") as service:
        for name, case in cases.items():
            if case.call_http:
                results[name]["http"] = measure_seconds(case.call_http, service.client)

    job_arguments = {"--help": ["--help"]}
    job_arguments |= {name: cases[name].cli_arguments for name in _RAY_JOB_CASE_NAMES}
    with RayCluster(scratch_directory, takes_jobs=True) as cluster:
        ray_executable = Path(sys.executable).with_name("ray")
        submit_command = [ray_executable, "job", "submit", "--address", cluster.dashboard, "--"]
        for name, arguments in job_arguments.items():
            command = [*submit_command, *ARTAUTH_COMMAND, *arguments]
            seconds = measure_seconds(subprocess.check_output, command, env=cluster.env)
            results.setdefault(name, {})["job"] = seconds
    return results


def _create_similarity_cases(
    data_directory: Path, collection: artauth.Collection, paths: BenchmarkPaths
) -> Iterator[tuple[str, BenchmarkCase]]:
    painting_paths = sorted((data_directory / "paintings").rglob("*.jpg"))[:3000]
    catalog_lines = {
        "ten": ["path", *(f'"{image.file}"' for image in collection.images[:10])],
        "3,000 artists": [
            "path,artist",
            *(f'"{path}",{index}' for index, path in enumerate(painting_paths)),
        ],
    }
    for name, lines in catalog_lines.items():
        catalog_path = paths.scratch / f"{name}.csv"
        catalog_path.write_text("\n".join(lines) + "\n")
        case = BenchmarkCase(
            ["similarity", catalog_path, "--out", paths.output],
            partial(artauth.compare_collection, catalog_path, paths.output),
        )
        yield f"similarity, {name}", case


def _create_single_image_cases(
    image: artauth.ImageRecord, paths: BenchmarkPaths
) -> Iterator[tuple[str, BenchmarkCase]]:
    for size_name, size in _IMAGE_SIZES.items():
        path = paths.scratch / f"{size_name}.tif"
        tifffile.imwrite(path, np.asarray(Image.open(image.file.path).convert("RGB").resize(size)))
        for case in (
            BenchmarkCase(
                ["tile", path, "--out", paths.output],
                partial(artauth.tile_images, path, paths.output),
            ),
            BenchmarkCase(
                ["attribute", paths.artist_model, path],
                partial(artauth.attribute_images, paths.artist_model, path),
                partial(Client.attribute, image=path),
            ),
            BenchmarkCase(
                ["map", paths.tile_model, path, "--out", paths.output],
                partial(artauth.map_images, paths.tile_model, path, paths.output),
                partial(Client.map, image=path),
            ),
            BenchmarkCase(
                ["cracks", path, "--out", paths.output],
                partial(artauth.map_cracks, path, paths.output),
                partial(Client.embed, image=path),
            ),
        ):
            yield f"{case.cli_arguments[0]}, {size_name}", case
        yield f"identify, {size_name}, crackless", _create_identify_case(path, paths.registry)


def _create_registry_cases(paths: BenchmarkPaths) -> Iterator[tuple[str, BenchmarkCase]]:
    """Enrol a generated, fully cracked surface of each size, and simulate a second photo of it."""
    registry = paths.registry
    for seed, (size_name, (width, height)) in enumerate(_IMAGE_SIZES.items()):
        surface = surfaces.generate_cracked_surface(seed, height, width)
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), 4, 1.1)
        rotated = cv2.warpAffine(surface, rotation, (width, height), flags=cv2.INTER_CUBIC)
        second_photo = camera.simulate_capture(np.random.default_rng(seed), rotated)
        before, after, mirrored = (paths.scratch / f"{size_name}-{index}.jpg" for index in range(3))
        for path, gray in (before, surface), (after, second_photo), (mirrored, second_photo[::-1]):
            Image.fromarray(gray).save(path, quality=92)
        artauth.fingerprint_images(before, registry, work=size_name)
        yield f"identify, {size_name}, enrolled", _create_identify_case(after, registry)
        yield f"identify, {size_name}, not enrolled", _create_identify_case(mirrored, registry)
        verify_case = BenchmarkCase(
            ["verify", "--registry", registry, "--work", size_name, after],
            partial(artauth.verify_work, registry, size_name, after),
            partial(Client.verify, work=size_name, image=after),
        )
        yield f"verify, {size_name}", verify_case


def _create_identify_case(path: Path, registry: Path) -> BenchmarkCase:
    return BenchmarkCase(
        ["identify", path, "--registry", registry],
        partial(artauth.identify_images, path, registry),
        partial(Client.identify, image=path),
    )
