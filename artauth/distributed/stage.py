"""Resumable per-image stages. Images are processed in parts, each of which is stored atomically."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NotRequired, TypedDict, final

from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.distributed.executor import Executor
from artauth.distributed.partitioning import partition_by_cost
from artauth.distributed.run import Run
from artauth.distributed.units import select_pending_units
from artauth.errors import InputError, UnreadableImageError
from artauth.io.storage import StoragePath, compute_key

log = logging.getLogger(__name__)

_MIN_PART_SECONDS = 0.25
_MAX_PART_SECONDS = 20
_PARTS_PER_WORKER = 4

type _StoredResults = dict[str, Any]
"""Results and `SkippedResult`s as parsed from JSON, by `ImageRecord.key`."""


class StageResult(TypedDict):
    """The base of a stage's result for one image. It is stored as JSON, so its keys are fixed.

    `Stage` adds `part`, the name under which the image's batch wrote its files.
    """

    part: NotRequired[str]


@final
class SkippedResult(TypedDict):
    """The reason that an image has no result. `excluded` marks an image that is readable."""

    skipped: str
    excluded: NotRequired[bool]


class Stage[T: StageResult]:
    """A cached computation with one result per image.

    `title` and `key` form the cache key, so `key` must hold every setting that affects a result.
    A part is finished when its results file and all the files of `list_outputs` exist.
    """

    def __init__(
        self,
        run: Run,
        title: str,
        key: object = None,
        *,
        list_outputs: Callable[[dict[ImageRecord, T]], Iterable[StoragePath]] = lambda _: (),
    ) -> None:
        self._run, self._title, self._list_outputs = run, title, list_outputs
        self._has_checked_outputs = False
        self._directory = directory = run.state_directory / f"stage-{compute_key(title, key)}"
        # Only this driver adds parts, so they are read once.
        self._parts: list[_StoredResults] = directory.map_concurrently(
            lambda name: json.loads((directory / name).read()), directory.list_names()
        )

    def list_pending_images(self, images: Sequence[ImageRecord]) -> list[ImageRecord]:
        """Return the `images` that are in no finished part.

        Delete each part that contains a changed or removed image, or that lacks an output.
        """
        images_by_key = {image.key: image for image in images}
        self._parts = [part for part in self._parts if part.keys() <= images_by_key.keys()]
        if not self._has_checked_outputs:
            outputs = self._directory.map_concurrently(
                partial(self._list_part_outputs, images_by_key), self._parts
            )
            unfinished = set(select_pending_units(range(len(outputs)), outputs.__getitem__))
            self._parts = [part for i, part in enumerate(self._parts) if i not in unfinished]
            self._has_checked_outputs = True
        results = self._merge_parts()
        self._directory.delete_stale_files({result["part"] for result in results.values()})
        return [image for image in images if image.key not in results]

    def process_pending_images(
        self,
        images: Sequence[ImageRecord],
        process: Callable[[str, list[ImageRecord]], Sequence[T | SkippedResult]],
        estimate_seconds: Callable[[ImageRecord], float],
        *,
        gpu: bool = False,
    ) -> dict[ImageRecord, T]:
        """Call `process(part_name, batch)` on the pending images, and return all results.

        `process` writes its files under `part_name`, and returns one result per image. Skipped
        images are recorded in the run and omitted. Raise `InputError` if all are skipped.
        """
        executor, process_part = (
            self._run.executor,
            partial(_process_and_store_part, process, self._directory),
        )
        batches = partition_images(
            executor, self.list_pending_images(images), estimate_seconds, gpu=gpu
        )
        self._parts += map(json.loads, executor.map(self._title, process_part, batches, gpu=gpu))
        results = self._merge_parts()
        return _record_and_drop_skipped(
            {image: results[image.key] for image in images},
            self._run.skip_unreadable,
            self._run.record_excluded,
        )

    def _list_part_outputs(
        self, images_by_key: dict[str, ImageRecord], part: _StoredResults
    ) -> list[StoragePath]:
        results = {
            images_by_key[key]: result for key, result in part.items() if "skipped" not in result
        }
        return [*self._list_outputs(results)]

    def _merge_parts(self) -> _StoredResults:
        return {key: result for part in self._parts for key, result in part.items()}


def process_without_cache[T: StageResult](
    collection: Collection,
    title: str,
    executor: Executor,
    process: Callable[[list[ImageRecord]], Sequence[T | SkippedResult]],
    estimate_seconds: Callable[[ImageRecord], float],
    *,
    strict: bool,
    gpu: bool = False,
) -> dict[ImageRecord, T]:
    """Like `Stage.process_pending_images`, but store nothing and log skipped files."""
    log_unreadable = partial(warn_or_reject_skipped, strict=strict)
    log_unreadable(collection.skipped)
    batches = partition_images(executor, collection.images, estimate_seconds, gpu=gpu)
    batch_results = executor.map(title, process, batches, gpu=gpu)
    results = dict(zip(chain(*batches), chain(*batch_results), strict=True))
    return _record_and_drop_skipped(
        {image: results[image] for image in collection.images},
        log_unreadable,
        partial(warn_or_reject_skipped, strict=False),
    )


def warn_or_reject_skipped(files: Iterable[Skipped], *, strict: bool) -> None:
    """Log a warning for each of `files`, or raise `InputError` for the first if `strict`."""
    for path, reason in files:
        if strict:
            raise InputError(f"{path}: {reason}; fix it, or drop --strict")
        log.warning(f"Skipped {path}: {reason}")


def process_images[T](
    images: Iterable[ImageRecord], process_image: Callable[[ImageRecord], T]
) -> list[T | SkippedResult]:
    """Return `process_image(image)` for each image, or a `SkippedResult` if it is unreadable."""
    results: list[T | SkippedResult] = []
    for image in images:
        try:
            results.append(process_image(image))
        except UnreadableImageError as error:
            results.append(SkippedResult(skipped=str(error)))
    return results


def create_exclusion_result(reason: str) -> SkippedResult:
    """Return the result of a readable image that a stage cannot use. A strict run continues."""
    return {"skipped": reason, "excluded": True}


def partition_images(
    executor: Executor,
    images: Sequence[ImageRecord],
    estimate_seconds: Callable[[ImageRecord], float],
    *,
    gpu: bool = False,
    max_batch_seconds: float = _MAX_PART_SECONDS,
) -> list[list[ImageRecord]]:
    """Split `images` into about four batches per core, or per GPU if `gpu` and there are any.

    Start Ray first if their total time exceeds its start-up cost.
    """
    total_seconds = sum(map(estimate_seconds, images))
    executor.start_ray_if_needed(total_seconds)
    worker_count = executor.gpu_count if gpu and executor.gpu_count else executor.cpu_count
    balanced_seconds = total_seconds / (_PARTS_PER_WORKER * worker_count)
    batch_seconds = min(max_batch_seconds, max(_MIN_PART_SECONDS, balanced_seconds))
    batches = partition_by_cost(images, estimate_seconds, batch_seconds)
    return [sorted(batch, key=lambda image: image.id) for batch in batches]


def _record_and_drop_skipped(
    results: dict[ImageRecord, Any],
    record_unreadable: Callable[[Iterable[Skipped]], None],
    record_excluded: Callable[[Iterable[Skipped]], None],
) -> dict[ImageRecord, Any]:
    """Pass each `SkippedResult` to the matching callback, and return the other `results`."""
    skipped = {
        Skipped(image.id, result["skipped"]): "excluded" in result
        for image, result in results.items()
        if "skipped" in result
    }
    if len(skipped) == len(results):
        path, reason = next(iter(skipped))
        raise InputError(f"no image could be used; {path}: {reason}")
    record_excluded(entry for entry, is_excluded in skipped.items() if is_excluded)
    record_unreadable(entry for entry, is_excluded in skipped.items() if not is_excluded)
    return {image: result for image, result in results.items() if "skipped" not in result}


def _process_and_store_part(
    process: Callable[[str, list[ImageRecord]], Sequence[Any]],
    directory: StoragePath,
    images: list[ImageRecord],
) -> str:
    """Process and store one part. Return its JSON, so that a first run and a rerun are equal."""
    part_name = compute_key(directory.name, [image.key for image in images])
    results = zip(images, process(part_name, images), strict=True)
    content = json.dumps({image.key: result | {"part": part_name} for image, result in results})
    (directory / part_name).write(content)
    return content
