"""`artauth fingerprint` and `artauth identify`: process a collection against a registry."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypedDict

from artauth.craquelure.model import CrackModel
from artauth.craquelure.photo import Photo, estimate_core_seconds, read_gray_image
from artauth.craquelure.registry.enrolment import (
    commit_references,
    flag_misplaced_references,
    reconcile_references,
)
from artauth.craquelure.registry.records import Reference, get_current_user, normalize_work_id
from artauth.craquelure.registry.registry import Registry, open_or_validate_registry
from artauth.craquelure.registry.search import identify_photo
from artauth.craquelure.registry.signing import load_signing_key
from artauth.craquelure.registry.staging import ReferenceStager, StagedReference
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import Identification
from artauth.datasets.listing import Sources, open_collection
from artauth.datasets.records import STATE_DIRECTORY_NAME, Collection, ImageRecord, Skipped
from artauth.distributed.lease import hold_lease
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.ordering import open_ordered_collection
from artauth.distributed.run import Run
from artauth.distributed.run_record import RunRecord
from artauth.distributed.stage import partition_images, warn_or_reject_skipped
from artauth.errors import CorruptArtifactError, InputError, UnreadableImageError
from artauth.io.storage import PathOrUri
from artauth.reports.html import write_report

_COMMIT_BATCH_SIZE = 128
_COMMIT_INTERVAL_SECONDS = 10
_BUSY_MESSAGE = "another batch is being fingerprinted into this registry; wait for it to finish"


class FingerprintSettings(TypedDict):
    """The `settings` of `run.json`: the checksum of the registry's model."""

    model: str


class FingerprintSummary(TypedDict):
    """The `summary` of `run.json`: the numbers of images, of works and of flagged references."""

    images: int
    works: int
    flagged: int


class EnrolmentResult(NamedTuple):
    """The reference of each usable image, by image id, and the contents of `run.json`."""

    references: dict[str, Reference]
    record: RunRecord


class _StagedBatch(NamedTuple):
    references: dict[str, StagedReference]
    skipped: list[Skipped]


def fingerprint_images(
    images: Sources,
    registry: Registry | PathOrUri,
    *,
    work: str | None = None,
    area: str | None = None,
    actor: str | None = None,
    milvus: str | None = None,
    model: PathOrUri | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> EnrolmentResult:
    """Enrol each image under `work`, or else its catalogue's `work`, or else its own id.

    `area` replaces the catalogue's name of the part that each image shows. `actor` is the user
    to record. A missing registry is created. Enrolled images are not processed again, so a rerun
    resumes. The report of the latest run is in the registry's directory.
    """
    collection = open_collection(images)
    records = collection.images
    if work is not None:
        work_id = normalize_work_id(work)
        records = tuple(replace(record, work_id=work_id) for record in records)
    if area is not None:
        records = tuple(replace(record, area=area) for record in records)
    with (
        open_or_validate_registry(registry, milvus, create=True, model=model) as registry,
        hold_lease(
            registry.store.directory / STATE_DIRECTORY_NAME / "fingerprinting", _BUSY_MESSAGE
        ) as lease,
    ):
        directory = registry.store.directory.add_write_guard(lease)
        run_record = RunRecord(
            command="fingerprint",
            settings=dict(FingerprintSettings(model=registry.manifest.model)),
            outputs=["report.html", "skipped.csv"],
        )
        run = Run(directory, run_record, options, directory, records[0].file)
        _ = run.executor  # An unreachable cluster must fail before `run.json` changes.
        load_signing_key(directory)  # So must a missing or invalid key.
        run.begin(collection.skipped)

        references: dict[str, Reference] = {}
        computed_count = 0
        staged_batches = _stage_images(run, registry.model, records, actor or get_current_user())
        for batch in _iterate_commit_groups(run, staged_batches):
            lease.check_write()
            references |= zip(batch, commit_references(registry, [*batch.values()]), strict=True)
            computed_count += sum(staged.features is not None for staged in batch.values())
        if not references:
            raise UnreadableImageError(f"no image could be used; {': '.join(run.skipped[0])}")

        flag_misplaced_references(registry, [*references.values()])
        references = dict(
            zip(references, reconcile_references(registry, [*references.values()]), strict=True)
        )
        references = dict(sorted(references.items()))
        flagged_references = [reference for reference in references.values() if reference.flags]
        summary = FingerprintSummary(
            images=len(references),
            works=len({reference.work for reference in references.values()}),
            flagged=len(flagged_references),
        )
        write_report(
            directory,
            "fingerprint.html",
            name=collection.name,
            skipped=run.skipped,
            summary=summary,
            flagged=flagged_references,
        )
        reused_count = len(references) - computed_count
        run_record = run.finish(computed=computed_count, reused=reused_count, summary=summary)
        return EnrolmentResult(references, run_record)


def identify_images(
    images: Sources,
    registry: Registry | PathOrUri,
    *,
    milvus: str | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> list[Identification]:
    """Return the enrolled surface that each photograph shows, in the order of `images`.

    It runs in this process, which has the index open, and does not use Ray.
    """
    collection = open_ordered_collection(images)
    return collection.arrange_results(
        iterate_identifications(collection, registry, milvus, options)
    )


def iterate_identifications(
    collection: Collection, registry: Registry | PathOrUri, milvus: str | None, options: RunOptions
) -> Iterator[Identification]:
    """Yield each readable input's result as soon as it is known, in input order."""
    warn_or_reject_skipped(collection.skipped, strict=options.strict)
    images_by_id = {image.id: image for image in collection.images}
    input_ids = open_ordered_collection(collection).input_ids
    images = [images_by_id[image_id] for image_id in input_ids if image_id in images_by_id]
    unreadable_count = 0
    with open_or_validate_registry(registry, milvus) as registry:
        for done_count, image in enumerate(images, start=1):
            try:
                gray = read_gray_image(image.file)
            except UnreadableImageError as error:
                unreadable_count += 1
                if unreadable_count == len(images):
                    raise InputError(f"no image could be used; {image.id}: {error}") from None
                warn_or_reject_skipped([Skipped(image.id, str(error))], strict=options.strict)
            else:
                yield identify_photo(registry, Photo(gray, registry.model), image.id)
            if options.progress:
                options.progress("Identifying", done_count, len(images))


def _stage_images(
    run: Run, model: CrackModel, images: Sequence[ImageRecord], actor: str
) -> Iterator[_StagedBatch]:
    """Stage `images` on the run's executor, and yield each batch as it finishes."""
    executor = run.executor
    threads, gpu = executor.select_device(sum(map(estimate_core_seconds, images)), len(images))
    store = RecordStore(run.output_directory)
    stager = ReferenceStager(store, replace(model, threads=threads, gpu=gpu), actor)
    batches = partition_images(executor, images, estimate_core_seconds, gpu=gpu)
    results = executor.stream("Fingerprinting", partial(_stage_batch, stager), batches, gpu=gpu)
    return (batch for _, batch in results)


def _stage_batch(stager: ReferenceStager, images: Sequence[ImageRecord]) -> _StagedBatch:
    """Stage each image, and skip those with an `InputError` unless the registry is corrupt."""
    batch = _StagedBatch(references={}, skipped=[])
    for image in images:
        try:
            batch.references[image.id] = stager(image)
        except CorruptArtifactError:
            raise
        except InputError as error:
            batch.skipped.append(Skipped(image.id, str(error)))
    return batch


def _iterate_commit_groups(
    run: Run, batches: Iterable[_StagedBatch]
) -> Iterator[dict[str, StagedReference]]:
    """Record skipped images, and yield the rest by id in groups that amortize a commit."""
    pending: dict[str, StagedReference] = {}
    deadline = time.monotonic() + _COMMIT_INTERVAL_SECONDS
    for batch in batches:
        run.skip_unreadable(batch.skipped)
        pending |= batch.references
        if len(pending) >= _COMMIT_BATCH_SIZE or time.monotonic() > deadline:
            yield dict(sorted(pending.items()))
            pending, deadline = {}, time.monotonic() + _COMMIT_INTERVAL_SECONDS
    yield dict(sorted(pending.items()))
