"""`artauth demo`: run every analysis on synthetic images, with no download."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch

from artauth.craquelure.registry.pipeline import fingerprint_images
from artauth.craquelure.simulation import camera, surfaces
from artauth.craquelure.verification import verify_work
from artauth.datasets.synthetic import (
    STYLES,
    generate_painting,
    write_collection,
    write_image_if_missing,
)
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.io.storage import StoragePath
from artauth.io.weights import serialize_weights
from artauth.tiles.mapping.pipeline import map_images
from artauth.tiles.training.pipeline import train_tiles
from artauth.workflows.survey import survey_collection

log = logging.getLogger(__name__)

_BACKBONE = "resnet10t"


def run_demo(out: Path, options: RunOptions = DEFAULT_OPTIONS) -> None:
    """Survey a synthetic collection, map an image in two styles, and verify a returned loan."""
    collection_directory = out / "synthetic-collection"
    survey_directory, tile_model_directory = out / "survey", out / "tiles"
    registry_directory = out / "registry"
    write_collection(collection_directory, works_per_style=12)
    log.info(f"The images in {out} are synthetic.")
    log.info("The artist and tile models start from random weights, so nothing is downloaded.")
    torch.manual_seed(0)
    weights = out / "random.safetensors"
    StoragePath.from_uri(weights).write(serialize_weights(timm.create_model(_BACKBONE)))

    summary = survey_collection(
        collection_directory,
        survey_directory,
        registry=registry_directory,
        backbone=_BACKBONE,
        weights=weights,
        options=options,
    ).summary
    log.info(
        f"Suspected duplicates: {summary['duplicates']}. Disputed labels: {summary['disputed']}."
    )

    other_style, _, target_style = STYLES
    train_tiles(
        collection_directory,
        tile_model_directory,
        target=target_style,
        sizes=[96],
        backbone=_BACKBONE,
        weights=weights,
        options=options,
    )
    halves = (
        generate_painting(STYLES[target_style], 1000)[:, :280],
        generate_painting(STYLES[other_style], 1000)[:, 280:],
    )
    mixed_image_path = write_image_if_missing(out / "two-hands.png", lambda: np.hstack(halves))
    map_images(tile_model_directory, mixed_image_path, out / "map", stride=24, options=options)

    _simulate_and_verify_loan(out, registry_directory, options)

    report_paths = (str(out / name / "report.html") for name in ("survey", "map", "loan"))
    log.info(f"Reports: {', '.join(report_paths)}")
    log.info(
        f"To serve these results: artauth serve --artists {survey_directory / 'artists'} "
        f"--tiles {tile_model_directory} --registry {registry_directory}"
    )


def _simulate_and_verify_loan(out: Path, registry_directory: Path, options: RunOptions) -> None:
    """Enrol a surface, add a crack to it, and verify a simulated photograph of the result."""
    surface = surfaces.generate_cracked_surface(0, 640, 640)
    reference_path = write_image_if_missing(out / "loan-outgoing.png", lambda: surface)
    fingerprint_images(reference_path, registry_directory, work="loan", options=options)

    damaged_surface, _ = surfaces.add_crack(surface, (230, 270), (400, 380))
    create_query = partial(camera.simulate_second_photo, damaged_surface, 0, side=480, zoom=1.1)
    query_path = write_image_if_missing(out / "loan-returned.png", create_query)
    result = verify_work(registry_directory, "loan", query_path, out / "loan")
    log.info(f"The loan is a {result.verdict}, with {len(result.new_cracks)} new crack.")
