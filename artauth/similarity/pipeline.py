"""`artauth similarity`: decode each image once, score pairs, find duplicates, and report."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from artauth.datasets.listing import Sources, open_collection
from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import Run, open_run
from artauth.errors import InputError
from artauth.io.storage import PathOrUri
from artauth.similarity import report, scoring
from artauth.similarity.budget import MAX_PAIRS, Workload
from artauth.similarity.duplicates import find_duplicates
from artauth.similarity.gallery import AGAINST_PREFIX, build_duplicate_tables
from artauth.similarity.kernels.windows import Pairing, WindowName
from artauth.similarity.metric import validate_window
from artauth.similarity.thumbnails import ThumbnailCache, estimate_decoding_seconds

log = logging.getLogger(__name__)


def compare_collection(
    collection: Sources,
    out: PathOrUri,
    *,
    against: Sources | None = None,
    pairs: Pairing | None = None,
    window: WindowName = "gaussian",
    size: int = 224,
    max_pairs: int = MAX_PAIRS,
    options: RunOptions = DEFAULT_OPTIONS,
) -> report.SimilarityRecord:
    """Write the SSIM and MSE of every pair to `out`, with artists' means and suspected duplicates.

    Images are resized to `size` square. `pairs` is "within-artist" (the default if there are
    labels), "all", or "none" to find only duplicates. A job of more than `max_pairs` is rejected.
    A rerun computes only the blocks that are missing or that contain new or changed images.

    With `against`, the duplicates are those between `collection` and that second collection, and
    `pairs` defaults to "none".
    """
    collection = open_collection(collection)
    second = None if against is None else _prefix_ids(open_collection(against))
    pairs = pairs or ("none" if second else "within-artist" if collection.labels else "all")
    validate_window(window, size)
    if pairs not in get_args(Pairing):
        raise InputError(f"there is no pairing {pairs!r}; choose within-artist, all or none")
    if pairs == "within-artist" and not collection.labels:
        raise InputError(f"{collection.name} names no artists; use --pairs all")
    workload = Workload(len(collection.images), count_pairs(collection.images, pairs), size)
    workload.check_pair_limit(max_pairs)

    with open_run(
        out,
        command="similarity",
        collection=collection,
        settings={"pairs": pairs, "window": window, "size": size},
        outputs=[scoring.PAIRS_DIRECTORY, "artists.csv", "duplicates.csv", "groups.csv"],
        options=options,
    ) as run:
        if not run.state_directory.exists():
            workload.check_disk_space(run.output_directory)
        decoding_core_seconds = sum(
            estimate_decoding_seconds(image, size) for image in collection.images
        )
        gpu_count = scoring.count_usable_gpus(run.executor, workload)
        log.info(workload.format_estimate(run.executor.cpu_count, gpu_count, decoding_core_seconds))
        unlabeled_count = sum(not image.label for image in collection.images)
        if pairs == "within-artist" and unlabeled_count:
            log.info(
                f"{unlabeled_count:,} of the images have no artist, so they join only the "
                "duplicate search"
            )

        thumbnails = ThumbnailCache(run, size)
        images = _decode_collection(run, thumbnails, collection, 1 if second else 2)
        all_images = [*images]
        if second:
            run.skip_unreadable(second.skipped)
            all_images += _decode_collection(run, thumbnails, second, 1)

        groups = _group_images(images, pairs)
        plan, computed_count = scoring.score_groups(run, thumbnails, groups, workload, window)
        statistics = scoring.summarize_pairs(run, plan)
        sketches = thumbnails.get_sketches(all_images)
        duplicates = find_duplicates(
            sketches, run.executor, boundary=len(images) if second else None
        )
        tables = build_duplicate_tables(all_images, sketches, duplicates)
        summary = report.write_similarity_report(
            run, collection.name, second.name if second else None, images, statistics, tables
        )
        thumbnails.close(all_images)
        reused_count = len(plan.blocks) - computed_count
        record = run.finish(computed=computed_count, reused=reused_count, summary=summary)
        return report.SimilarityRecord(
            **dict(record), duplicates=tables.pairs, groups=tables.members
        )


def count_pairs(images: Iterable[ImageRecord], pairs: Pairing) -> int:
    """Return the number of pairs that `compare_collection` would score."""
    return sum(math.comb(len(group), 2) for group in _group_images(images, pairs).values())


def _prefix_ids(collection: Collection) -> Collection:
    """Return `collection` with ids that no image of another collection has."""
    images = tuple(replace(image, id=AGAINST_PREFIX + image.id) for image in collection.images)
    skipped = tuple(Skipped(AGAINST_PREFIX + path, reason) for path, reason in collection.skipped)
    return Collection(collection.name, images, skipped)


def _decode_collection(
    run: Run, thumbnails: ThumbnailCache, collection: Collection, min_count: int
) -> list[ImageRecord]:
    """Return the readable images. Raise `InputError` if there are under `min_count`, 1 or 2."""
    images = thumbnails.decode_images(collection.images)
    if len(images) < min_count:
        cause = f" ({': '.join(run.skipped[0])})" if run.skipped else ""
        quantity = "fewer than two" if min_count == 2 else "no"
        raise InputError(f"{collection.name} has {quantity} readable images{cause}; add more")
    return images


def _group_images(images: Iterable[ImageRecord], pairs: Pairing) -> dict[str, list[ImageRecord]]:
    groups = defaultdict(list)
    for image in () if pairs == "none" else images:
        if group_name := "all" if pairs == "all" else image.label:
            groups[group_name].append(image)
    return groups
