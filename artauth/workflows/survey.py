"""`artauth survey`: run every analysis that applies to a collection, and write one report."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypedDict

from artauth.attribution.evaluation import disputes
from artauth.attribution.model import ArtistModel
from artauth.attribution.settings import MIN_WORKS, SMALL_BACKBONE
from artauth.attribution.training.labels import partition_trainable_images
from artauth.attribution.training.pipeline import train_artists
from artauth.craquelure.registry.pipeline import fingerprint_images
from artauth.datasets.labels import normalize_label
from artauth.datasets.listing import Sources, open_collection
from artauth.datasets.records import Collection
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import Run, open_run
from artauth.distributed.run_record import RunRecord, delete_result, read_run_record
from artauth.errors import InputError, UnreadableImageError, UntrainableDatasetError
from artauth.io.storage import PathOrUri, StoragePath
from artauth.models.backbones import compute_weights_checksum, require_weights
from artauth.reports.html import write_report
from artauth.similarity.budget import MAX_PAIRS
from artauth.similarity.kernels.windows import Pairing
from artauth.similarity.pipeline import compare_collection, count_pairs
from artauth.workflows.doctor import check_milvus

log = logging.getLogger(__name__)

_REPORTED_FLAG_KINDS = {"other-work", "contradicts", "renamed"}


class SurveySettings(TypedDict):
    """The `settings` of `run.json`. `weights` is the checksum of the weights file."""

    backbone: str
    weights: str | None


class SurveySummary(TypedDict):
    """The `summary` of `run.json`. `fingerprints` excludes the references of low quality."""

    images: int
    pairs: int
    duplicates: int
    disputed: int
    flagged: int
    fingerprints: int


def survey_collection(
    collection: Sources,
    out: PathOrUri,
    *,
    registry: PathOrUri | None = None,
    backbone: str = SMALL_BACKBONE,
    weights: PathOrUri | None = None,
    max_pairs: int = MAX_PAIRS,
    milvus: str | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunRecord:
    """Write `similarity/` and, if there are enough labels, `artists/` into `out`.

    The images are enrolled in `registry`, which keeps a copy of each with its metadata. By default
    it is therefore beside `out`, whose name it has with the suffix "-registry".

    With more than `max_pairs` pairs, it searches only for duplicates. A rerun resumes, and updates
    the result if the collection changed. The registry is never deleted, even by `overwrite`.
    """
    collection = open_collection(collection)
    settings = SurveySettings(backbone=backbone, weights=compute_weights_checksum(weights))
    registry = _resolve_registry(StoragePath.from_uri(out), registry)
    check_milvus(milvus)
    with suppress(UntrainableDatasetError):  # Weights are required only if a model is trained.
        partition_trainable_images(collection, MIN_WORKS)
        require_weights(backbone, weights)
    with open_run(
        out,
        command="survey",
        collection=collection,
        settings=settings,
        outputs=["similarity", "artists"],
        options=options,
    ) as run:
        directory, step_options = run.output_directory, replace(options, overwrite=False)

        pairs: Pairing = "within-artist" if collection.labels else "all"
        if count_pairs(collection.images, pairs) > max_pairs:
            pairs = "none"
        compare = partial(
            compare_collection, collection, pairs=pairs, max_pairs=max_pairs, options=step_options
        )
        comparison_record = _run_step(run, "similarity", compare, inputs_key=pairs)
        duplicates = comparison_record.duplicates

        training_record, training_error, disputed = None, None, []
        train = partial(
            train_artists, collection, backbone=backbone, weights=weights, options=step_options
        )
        try:
            training_record = _run_step(
                run, "artists", train, inputs_key=collection.dataset_key, recipe="probe"
            )
            disputed = _find_disputed_labels(directory / "artists", collection)
        except UntrainableDatasetError as error:
            training_error = str(error)

        log.info(f"Fingerprinting into {registry}, which keeps a copy of each image")
        enrolment_error = None
        try:
            references, enrolment_record = fingerprint_images(
                collection, registry, milvus=milvus, options=step_options
            )
        except UnreadableImageError as error:  # For example, every slide exceeds the pixel limit.
            log.warning(f"No image was fingerprinted: {error}")
            references, enrolment_record, enrolment_error = {}, None, str(error)

        for record in filter(None, (comparison_record, enrolment_record)):
            run.skip_unreadable(record.skipped_files)
        flagged = [
            (reference, flag)
            for reference in references.values()
            for flag in reference.flags
            if flag.kind in _REPORTED_FLAG_KINDS
        ]
        summary = SurveySummary(
            images=comparison_record.summary["images"],
            pairs=comparison_record.summary["pairs"],
            duplicates=len(duplicates),
            disputed=len(disputed),
            flagged=len(flagged),
            fingerprints=sum(
                not reference.quality_issue and all(flag.kind != "poor" for flag in reference.flags)
                for reference in references.values()
            ),
        )
        write_report(
            directory,
            "survey.html",
            name=collection.name,
            skipped=run.skipped,
            summary=summary,
            conflicts=[row for row in duplicates if row.cross_artist],
            disputed=disputed,
            flagged=flagged,
            exceeds_max_pairs=pairs == "none",
            training_summary=training_record and training_record.summary,
            training_error=training_error,
            enrolment_error=enrolment_error,
        )
        records = [*filter(None, (comparison_record, training_record, enrolment_record))]
        return run.finish(
            computed=sum(record.computed for record in records),
            reused=sum(record.reused for record in records),
            summary=summary,
        )


def _resolve_registry(output_directory: StoragePath, registry: PathOrUri | None) -> StoragePath:
    """Return `registry`, or else the one that the survey already contains, or else its sibling."""
    if registry is not None:
        return StoragePath.from_uri(registry)
    if (inner := output_directory / "registry").exists():
        log.warning(f"{inner} holds a copy of each image; move it before you share the survey")
        return inner
    sibling = output_directory.parent / f"{output_directory.name}-registry"
    if output_directory.is_local:
        is_unwritable = output_directory.parent.exists() and not os.access(
            (sibling if sibling.exists() else sibling.parent).path, os.W_OK
        )
    else:
        is_unwritable = "/" not in output_directory.path  # The sibling would be another bucket.
    if is_unwritable:
        raise InputError(f"{sibling} cannot be written; pass another directory as --registry")
    return sibling


def _run_step[Record: RunRecord](
    run: Run, name: str, step: Callable[..., Record], *, inputs_key: str, **fixed_settings: str
) -> Record:
    """Return `step(directory, **fixed_settings)` for the subdirectory `name`.

    A result that the survey wrote there for another `inputs_key` is deleted first. A marker file
    holds the key and the settings of the survey's own result. Until the step has finished, those
    settings are null, and `fixed_settings` identify the result.
    """
    directory, marker_path = run.output_directory / name, run.state_directory / name
    previous_record = read_run_record(directory)
    if previous_record and marker_path.exists():
        previous_key, marker_settings = json.loads(marker_path.read())
        if marker_settings is None:
            has_fixed_settings = fixed_settings.items() <= previous_record.settings.items()
            is_own_result = has_fixed_settings and not previous_record.complete
        else:
            is_own_result = marker_settings == previous_record.settings
        if is_own_result and previous_key != inputs_key:
            delete_result(directory, previous_record)
            previous_record = None
    if previous_record is None:
        marker_path.write(json.dumps([inputs_key, None]))
    try:
        record = step(directory, **fixed_settings)
    except UntrainableDatasetError:
        if previous_record is None and (failed_record := read_run_record(directory)):
            delete_result(directory, failed_record)  # Its state contains the images.
        raise
    marker_path.write(json.dumps([inputs_key, record.settings]))
    return record


def _find_disputed_labels(
    model_directory: StoragePath, collection: Collection
) -> list[disputes.LabelCheck]:
    """Return the disputed labels by image id. The model has only the checksums of its images."""
    checks = {
        (record.sha256, normalize_label(record.artist)): dispute
        for record in ArtistModel.open(model_directory).training_images
        if (dispute := disputes.check_training_label(record)).is_disputed
    }
    disputed_labels = {label for _, label in checks}
    disputed = []
    for image in collection.images:
        if (label := normalize_label(image.label or "")) in disputed_labels:
            with suppress(PermissionError):  # Training skipped the file.
                if check := checks.get((image.file.compute_checksum(), label)):
                    disputed.append(check._replace(image=image.id))
    return disputes.filter_disputed_labels(disputed)
