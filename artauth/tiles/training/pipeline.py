"""`artauth train tiles`: validate the options, sample tiles for each candidate, and train."""

import logging
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict, get_args

from artauth.canvas.schemas import CanvasSetting, parse_canvas
from artauth.datasets.listing import Sources, open_collection
from artauth.datasets.records import Collection
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import Run, open_training_run
from artauth.distributed.run_record import RunRecord
from artauth.errors import InputError
from artauth.io.storage import PathOrUri
from artauth.models.backbones import compute_weights_checksum, require_weights
from artauth.models.bundle import GRAPH_FILE, MANIFEST_FILE, WEIGHTS_FILE, Bundle
from artauth.models.memory import require_memory
from artauth.models.novelty import NOVELTY_FILE
from artauth.tiles.manifest import TileManifest
from artauth.tiles.settings import (
    DEFAULT_BACKBONE,
    DEFAULT_EPOCH_COUNT,
    Architecture,
    Tiling,
    parse_physical_scale,
)
from artauth.tiles.training.cnn import CnnEstimator
from artauth.tiles.training.dataset import (
    MIN_TILES_PER_IMAGE,
    TileDataset,
    compute_dataset_key,
    find_leaked_test_image,
    list_image_class_pairs,
    map_labels_to_classes,
    partition_labeled_images,
    require_groups_per_label,
)
from artauth.tiles.training.estimators import TileEstimator
from artauth.tiles.training.model_selection import (
    Candidate,
    CrossValidationSplit,
    train_best_candidate,
)
from artauth.tiles.training.probe import ProbeEstimator
from artauth.tiles.training.report import PREDICTIONS_FILE
from artauth.tiles.training.sampling import TileSampler

log = logging.getLogger(__name__)

_SWEEP_SIZES = (100, 200, 300, 400, 500, 600)
_SWEEP_ZOOMS = (1.0, 1.5)
_MAX_TILES_PER_IMAGE = 80
_TARGET_TILE_COUNT = 2000
"""More tiles are sampled from each image of a small collection, to reach about this total."""


class TileTrainingSettings(TypedDict):
    """The `settings` in the `run.json` of `artauth train tiles`.

    `epochs` applies to the CNN, and `backbone` and `weights` (a checksum) to the linear probe.
    `data` is the dataset key. A null `canvas` is "auto", and a null `file_names` is false.
    """

    target: str
    architecture: Architecture
    epochs: NotRequired[int]
    backbone: NotRequired[str]
    weights: NotRequired[str | None]
    sizes: Sequence[int]
    zooms: Sequence[float]
    px_per_cm: float | None
    mpp: float | None
    unmarked: str | None
    seed: int
    data: str
    canvas: CanvasSetting | None
    file_names: bool | None


def train_tiles(
    collection: Sources,
    out: PathOrUri,
    *,
    target: str,
    architecture: Architecture = "backbone",
    backbone: str | None = None,
    weights: PathOrUri | None = None,
    sizes: Sequence[int] = (),
    zooms: Sequence[float] = (),
    sweep: bool = False,
    px_per_cm: float | None = None,
    mpp: float | None = None,
    unmarked: str | None = None,
    canvas: str = "auto",
    file_names: bool = False,
    epochs: int | None = None,
    workers: int | None = None,
    gpu: bool = False,
    seed: int = 0,
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunRecord:
    """Train a tile classifier that distinguishes `target` from the collection's other labels.

    `architecture` is a linear head on a frozen timm `backbone` (by default DINOv2-small; from the
    hub, or from `weights`), or the paper's "cnn", trained for `epochs` (by default 6) on `workers`.
    An option of the other architecture is an error.

    Each of `sizes` is tried at each of `zooms` times the scale; `sweep` supplies a range of both.
    `unmarked` is the label of the area outside a catalogue's regions. `gpu` waits for GPUs that the
    cluster does not have yet. The record's summary has the four-fold cross-validation metrics.

    Each image is cropped to its canvas unless `canvas` is "off". No file in `out` names a training
    file unless `file_names` is true.
    """
    _validate_architecture_options(architecture, backbone, weights, epochs, workers, gpu=gpu)
    if min(zooms, default=1) <= 0:
        raise InputError(f"--zoom must be positive, not {min(zooms)}")
    if seed < 0:
        raise InputError(f"--seed must be at least 0, not {seed}")
    if (canvas_mode := parse_canvas(canvas)) not in {"auto", "off"}:
        raise InputError("--canvas cannot set one canvas for a collection; pass auto or off")
    scale = parse_physical_scale(px_per_cm, mpp)
    backbone = DEFAULT_BACKBONE if backbone is None else backbone
    epochs = DEFAULT_EPOCH_COUNT if epochs is None else epochs
    if sweep:
        sizes, zooms = sizes or _SWEEP_SIZES, zooms or _SWEEP_ZOOMS

    collection, unlabeled = partition_labeled_images(open_collection(collection))
    class_by_label = map_labels_to_classes(collection.images, target, unmarked)
    if unmarked is not None and not any(image.regions for image in collection.images):
        raise InputError(f"{collection.name} has no regions; remove --unmarked")
    labels = [*dict.fromkeys(class_by_label.values())]
    # Fail before any image is decoded, if there are too few even with one group per image.
    singleton_group_ids = {image: index for index, image in enumerate(collection.images)}
    labeled_images = list_image_class_pairs(collection.images, class_by_label)
    require_groups_per_label(labeled_images, singleton_group_ids, labels)

    settings = TileTrainingSettings(
        target=labels[0],
        architecture=architecture,
        sizes=sizes,
        zooms=zooms,
        px_per_cm=px_per_cm,
        mpp=mpp,
        unmarked=unmarked,
        seed=seed,
        data=compute_dataset_key(collection.images),
        canvas=None if canvas_mode == "auto" else canvas_mode,
        file_names=file_names or None,
    )
    if architecture == "cnn":
        settings["epochs"] = epochs
    else:
        settings["backbone"], settings["weights"] = backbone, compute_weights_checksum(weights)
        require_weights(backbone, weights)
    with open_training_run(
        out,
        command="train tiles",
        collection=collection,
        settings=settings,
        bundle_files=[MANIFEST_FILE, GRAPH_FILE, WEIGHTS_FILE, NOVELTY_FILE],
        report_files=[PREDICTIONS_FILE],
        gpu_count=(workers or 1) if gpu else 0,
        options=options,
    ) as run:
        if run.record.complete:
            _reject_test_leakage(run, collection)
            return run.record
        run.record_excluded(unlabeled)
        dataset = TileDataset.from_images(run, collection.images)
        labeled_images = list_image_class_pairs(dataset.images, class_by_label)
        require_groups_per_label(labeled_images, dataset.group_ids, labels)

        estimators: dict[Tiling, TileEstimator] = {
            tiling: CnnEstimator(run, tiling.size, epochs, workers, seed)
            if architecture == "cnn"
            else ProbeEstimator.from_backbone(backbone, weights, tiling.size, run.state_directory)
            for tiling in dataset.list_tilings(architecture, scale, sizes, zooms)
        }
        candidates = _sample_candidates(run, dataset, estimators, class_by_label, canvas_mode, seed)
        split = CrossValidationSplit.from_candidates(candidates, dataset.group_ids, labels, seed)
        checksums = {image: properties.checksum for image, properties in dataset.images.items()}
        metrics = train_best_candidate(
            run, collection.name, split, candidates, checksums, file_names=file_names
        )
        return run.finish(computed=len(candidates), reused=0, summary=metrics)


def _validate_architecture_options(
    architecture: Architecture,
    backbone: str | None,
    weights: PathOrUri | None,
    epochs: int | None,
    workers: int | None,
    *,
    gpu: bool,
) -> None:
    """Raise `InputError` for an invalid value, or for an option that `architecture` ignores."""
    if architecture not in get_args(Architecture):
        raise InputError(f"--architecture {architecture} is unknown; pass backbone or cnn")
    for option, value in ("--epochs", epochs), ("--workers", workers):
        if value is not None and value < 1:
            raise InputError(f"{option} must be at least 1, not {value}")
    ignored_values: dict[str, object]
    if architecture == "cnn":
        ignored_values = {"--backbone": backbone, "--weights": weights}
    else:  # With `gpu`, `workers` is the number of GPUs that extract features.
        ignored_values = {"--epochs": epochs, "--workers": None if gpu else workers}
    if ignored := [option for option, value in ignored_values.items() if value is not None]:
        raise InputError(
            f"the {architecture} architecture does not use {' or '.join(ignored)}; "
            f"remove {'them' if ignored[1:] else 'it'}"
        )


def _reject_test_leakage(run: Run, collection: Collection) -> None:
    """Raise `InputError` if the run's finished model was trained on an image of the test split."""
    training_checksums = Bundle.open(run.output_directory, TileManifest).manifest.data
    if image := find_leaked_test_image(collection.images, training_checksums):
        raise InputError(
            f"{run.output_directory} holds a model that was trained on {image.id}, whose split is "
            f"{image.split_text!r}; choose another --out, or pass --overwrite"
        )


def _sample_candidates(
    run: Run,
    dataset: TileDataset,
    estimators: Mapping[Tiling, TileEstimator],
    class_by_label: Mapping[str, str],
    canvas: CanvasSetting,
    seed: int,
) -> list[Candidate]:
    """Sample the tiles of each tiling, and return a candidate for each of its regularizations."""
    images = [*dataset.images]
    tiles_per_image = _TARGET_TILE_COUNT // len(list_image_class_pairs(images, class_by_label))
    tiles_per_image = min(max(tiles_per_image, MIN_TILES_PER_IMAGE), _MAX_TILES_PER_IMAGE)
    bytes_per_tile = max(estimator.bytes_per_tile for estimator in estimators.values())
    require_memory(len(images), len(images) * tiles_per_image * bytes_per_tile)

    candidates = []
    for tiling, estimator in estimators.items():
        log.info(f"Training on tiles of {tiling.size} px, with images at {tiling.scale}")
        sampler = TileSampler(
            input_size=estimator.input_size,
            max_tiles=tiles_per_image,
            seed=seed,
            class_by_label=class_by_label,
            encode_tiles=estimator.encode_tiles,
            seconds_per_tile=estimator.seconds_per_tile,
            canvas=canvas,
        )
        gpu = bool(run.executor.gpu_count) and isinstance(estimator, ProbeEstimator)
        samples = sampler.sample_images(run, images, tiling, gpu=gpu)
        candidates += [
            Candidate(tiling, estimator, samples, regularization)
            for regularization in estimator.regularizations
        ]
    return candidates
