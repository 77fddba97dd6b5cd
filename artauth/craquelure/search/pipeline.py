"""Search with a collection of photographs: locally, or on Ray if there are many."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from artauth.craquelure.photo import estimate_core_seconds
from artauth.craquelure.registry.registry import Registry, open_or_validate_registry
from artauth.craquelure.search.predictor import (
    PictureSearcher,
    Prediction,
    add_similar_works,
    validate_similar_count,
)
from artauth.craquelure.search.schemas import SearchResult
from artauth.datasets.listing import Sources
from artauth.datasets.records import ImageRecord, Skipped
from artauth.distributed.executor import Executor
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.ordering import open_ordered_collection
from artauth.distributed.stage import (
    SkippedResult,
    partition_images,
    process_images,
    warn_or_reject_skipped,
)
from artauth.errors import InputError
from artauth.io.storage import PathOrUri

_SECONDS_PER_SEARCH = 0.2


def search_images(
    images: Sources,
    registry: Registry | PathOrUri,
    *,
    similar: int = 0,
    milvus: str | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> list[SearchResult]:
    """Return the enrolled pictures that each photograph shows, in the order of `images`.

    With `similar`, each result also has that many works whose craquelure embedding is nearest.
    """
    collection = open_ordered_collection(images)
    validate_similar_count(similar)
    warn_or_reject_skipped(collection.skipped, strict=options.strict)
    with open_or_validate_registry(registry, milvus) as registry:
        results = [*_iterate_results(collection.images, registry, similar, options)]
    return collection.arrange_results(results)


def _iterate_results(
    images: Sequence[ImageRecord], registry: Registry, similar: int, options: RunOptions
) -> Iterator[SearchResult]:
    """Yield each readable image's result. Raise `InputError` if there is none."""

    def estimate_seconds(image: ImageRecord) -> float:
        return _SECONDS_PER_SEARCH + (estimate_core_seconds(image) if similar else 0)

    searcher = PictureSearcher.from_registry(registry)
    executor = Executor(options, registry.store.directory, images[0].file)
    batches = partition_images(executor, images, estimate_seconds)
    threads = 1 if executor.on_ray else max(1, executor.cpu_count // len(batches))
    searcher = replace(searcher, model=replace(searcher.model, threads=threads, gpu=False))
    predict_batch = partial(_predict_batch, searcher, with_embedding=similar > 0)
    skipped_count = 0
    for index, outcomes in executor.stream("Searching", predict_batch, batches):
        for image, outcome in zip(batches[index], outcomes, strict=True):
            if isinstance(outcome, Prediction):
                yield add_similar_works(registry, outcome, similar)
                continue
            skipped_count += 1
            if skipped_count == len(images):
                raise InputError(f"no image could be used; {image.id}: {outcome['skipped']}")
            warn_or_reject_skipped([Skipped(image.id, outcome["skipped"])], strict=options.strict)


def _predict_batch(
    searcher: PictureSearcher, images: list[ImageRecord], *, with_embedding: bool
) -> list[Prediction | SkippedResult]:
    return process_images(
        images, lambda image: searcher.predict(image.file, image.id, with_embedding=with_embedding)
    )
