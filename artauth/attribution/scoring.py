"""Run an `ArtistPredictor` over a collection in batches, skipping unreadable images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from artauth.attribution.model import ArtistModel
from artauth.attribution.predictor import ArtistPredictor, ArtistScores, ModelInput
from artauth.canvas.finder import get_finder_checksum
from artauth.canvas.schemas import CanvasSetting
from artauth.datasets.inputs import InputImage
from artauth.datasets.records import Collection, ImageRecord
from artauth.distributed.executor import Executor
from artauth.distributed.options import RunOptions
from artauth.distributed.run import Run
from artauth.distributed.stage import SkippedResult, Stage, process_images, process_without_cache

_STAGE_TITLE = "Attributing"

_OVERHEAD_SECONDS_PER_IMAGE = 0.008
_DECODED_BYTES_PER_SECOND = 30e6
_GPU_SPEEDUP = 100
_CPU_SPEEDUP = 1.5
"""The speedups are those of ONNX Runtime over the manifest's `core_seconds`."""


def score_collection(
    run: Run,
    model: ArtistModel,
    collection: Collection,
    neighbor_count: int = 0,
    canvas: CanvasSetting = "auto",
) -> tuple[dict[ImageRecord, ArtistScores], int]:
    """Return each readable image's scores, and the number of images that `run` had not cached."""
    key = model.bundle.checksum, neighbor_count, canvas, get_finder_checksum()
    stage: Stage[ArtistScores] = Stage(run, _STAGE_TITLE, key)
    pending_images = stage.list_pending_images(collection.images)
    predictor = create_predictor(model, run.executor, pending_images)
    scorer = _BatchScorer(predictor, neighbor_count, canvas)
    results = stage.process_pending_images(
        collection.images,
        lambda _, images: scorer(images),
        partial(_estimate_seconds, predictor.model),
        gpu=predictor.model.gpu,
    )
    return results, len(pending_images)


def score_collection_without_cache(
    options: RunOptions,
    model: ArtistModel,
    collection: Collection,
    neighbor_count: int,
    canvas: CanvasSetting,
) -> dict[ImageRecord, ArtistScores]:
    """Return each readable image's scores, without writing any file."""
    executor = Executor(options, model.bundle.directory, collection.images[0].file)
    predictor = create_predictor(model, executor, collection.images)
    return process_without_cache(
        collection,
        _STAGE_TITLE,
        executor,
        _BatchScorer(predictor, neighbor_count, canvas),
        partial(_estimate_seconds, predictor.model),
        strict=options.strict,
        gpu=predictor.model.gpu,
    )


def create_predictor(
    model: ArtistModel, executor: Executor, images: Sequence[ImageRecord]
) -> ArtistPredictor:
    """Return a predictor with the thread count and device that `executor` selects for `images`."""
    core_seconds = sum(_estimate_seconds(model, image) for image in images)
    thread_count, use_gpu = executor.select_device(core_seconds, len(images))
    return ArtistPredictor(model, threads=thread_count, gpu=use_gpu)


@dataclass(frozen=True)
class _BatchScorer:
    """The function that a worker applies to one batch of images."""

    predictor: ArtistPredictor
    neighbor_count: int
    canvas: CanvasSetting

    def __call__(self, images: list[ImageRecord]) -> list[ArtistScores | SkippedResult]:
        decoded = process_images(
            images,
            lambda image: self.predictor.read_input(
                InputImage(image.file, id=image.id, mpp=image.mpp), self.canvas
            ),
        )
        inputs = [item for item in decoded if isinstance(item, ModelInput)]
        scores = iter(self.predictor.score_batch(inputs, self.neighbor_count))
        return [next(scores) if isinstance(item, ModelInput) else item for item in decoded]


def _estimate_seconds(model: ArtistModel, image: ImageRecord) -> float:
    """Return the approximate time to decode and score `image` on one core."""
    speedup = _GPU_SPEEDUP if model.gpu else _CPU_SPEEDUP
    decoding_seconds = _OVERHEAD_SECONDS_PER_IMAGE + image.byte_count / _DECODED_BYTES_PER_SECOND
    return decoding_seconds + model.bundle.manifest.core_seconds / speedup
