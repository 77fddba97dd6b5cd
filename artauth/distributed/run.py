"""The lifecycle of a batch job: lease an output directory, resume or begin, and finish."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

from artauth.datasets.records import STATE_DIRECTORY_NAME, Collection, Skipped
from artauth.distributed.executor import Executor
from artauth.distributed.lease import hold_lease
from artauth.distributed.options import RunOptions
from artauth.distributed.overwrite_policy import (
    ResumePlan,
    plan_resume,
    write_input_hashes,
)
from artauth.distributed.run_record import (
    RUN_RECORD_FILE,
    SKIPPED_FILE,
    STATE_PATH,
    RunRecord,
)
from artauth.distributed.units import is_finished
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, StoragePath
from artauth.io.tables import write_csv

log = logging.getLogger(__name__)

_MAX_LOGGED_FILES = 20


class Run:
    """A job in progress. Results go in `output_directory`, and caches in `state_directory`.

    Every node that takes part must be able to read `shared_paths`.
    """

    def __init__(
        self,
        output_directory: StoragePath,
        record: RunRecord,
        options: RunOptions,
        *shared_paths: StoragePath,
    ) -> None:
        self.output_directory = output_directory
        self.state_directory = output_directory / STATE_PATH
        self.record = record
        self.options = options
        self.skipped: list[Skipped] = []
        self._shared_paths = shared_paths
        self._start_time = time.monotonic()

    @cached_property
    def executor(self) -> Executor:
        """Created on first use, since that connects to Ray if there is an address."""
        return Executor(self.options, *self._shared_paths)

    def begin(self, skipped: Sequence[Skipped]) -> None:
        """Mark the result incomplete, and record the files that the listing `skipped`."""
        self.reject_skipped_if_strict(skipped)
        self.save_record()
        self.skip_unreadable(skipped)

    def reject_skipped_if_strict(self, skipped: Sequence[Skipped]) -> None:
        """Fail a strict run that has `skipped` files before it changes an existing result."""
        if self.options.strict and skipped and (self.output_directory / RUN_RECORD_FILE).exists():
            path, reason = min(skipped)
            others = f" (and {len(skipped) - 1:,} more files)" if skipped[1:] else ""
            raise InputError(f"{path}: {reason}{others}; fix it, or drop --strict")

    def skip_unreadable(self, files: Iterable[Skipped]) -> None:
        """Add `files` to `skipped`, and raise `InputError` if there are any in a strict run."""
        files = sorted(files)
        self.record_excluded(files)
        if self.options.strict and files:
            self._write_skipped()
            path, reason = files[0]
            raise InputError(f"{path}: {reason}; fix what skipped.csv lists, or drop --strict")

    def record_excluded(self, files: Iterable[Skipped]) -> None:
        """Add valid `files` that this job does not use to `skipped`. A strict run continues."""
        if new_files := set(files):
            self.skipped = sorted(new_files.union(self.skipped))

    def redact_skipped(self) -> None:
        """Replace the names in `skipped` with numbers, and log the first few names instead.

        Call it before writing the reports of a model that must name no file.
        """
        redacted = []
        for number, (path, reason) in enumerate(self.skipped, start=1):
            if number <= _MAX_LOGGED_FILES:
                log.info(f"Skipped file {number}, {path}: {reason}")
            redacted.append(Skipped(f"file {number}", reason.replace(path, f"file {number}")))
        if len(redacted) > _MAX_LOGGED_FILES:
            log.info(f"Skipped {len(redacted):,} files in all; --file-names lists them by name")
        self.skipped = redacted

    def finish(self, *, computed: int, reused: int, summary: Mapping[str, object]) -> RunRecord:
        """Write `skipped.csv`, then mark the result complete. Call it after every other write."""
        self._write_skipped()
        self.record = self.record.model_copy(
            update={
                "complete": True,
                "computed": computed,
                "reused": reused,
                "skipped": len(self.skipped),
                "skipped_files": self.skipped,
                "seconds": round(time.monotonic() - self._start_time, 1),
                "summary": dict(summary),
            }
        )
        self.save_record()
        return self.record

    def save_record(self) -> None:
        """Write `record` to `run.json`."""
        (self.output_directory / RUN_RECORD_FILE).write(self.record.model_dump_json(indent=2))

    def _write_skipped(self) -> None:
        write_csv(self.output_directory / SKIPPED_FILE, Skipped._fields, self.skipped)


@contextmanager
def open_run(
    out: PathOrUri,
    *,
    command: str,
    collection: Collection,
    settings: Mapping[str, object],
    outputs: Iterable[str],
    options: RunOptions,
    in_process: bool = False,
) -> Iterator[Run]:
    """Lease `out` for a command, and resume a previous run that had the same settings.

    `outputs` names what the command writes besides `report.html`, `skipped.csv` and `run.json`.
    Overwriting deletes those and the previous result's, and nothing else in the directory.
    A command that is `in_process` does not connect to Ray.
    """
    record = _create_record(command, settings, outputs)
    with _lease_directory_for_run(out, record, collection, options) as (run, plan):
        if not in_process:
            _ = run.executor  # An unreachable cluster must fail before the result changes.
        _begin_run(run, collection, plan)
        yield run


@contextmanager
def open_training_run(
    out: PathOrUri,
    *,
    command: str,
    collection: Collection,
    settings: Mapping[str, object],
    bundle_files: Sequence[str],
    report_files: Sequence[str] = (),
    gpu_count: int,
    options: RunOptions,
) -> Iterator[Run]:
    """Open a run as `open_run` does, for a command that writes one model.

    If the model is finished, `run.record.complete` is already true and the caller must return it.
    `bundle_files` starts with the manifest, whose "files" say which of the others exist. The state
    holds training images, so it is deleted once the run is complete.
    """
    record = _create_record(command, settings, [*bundle_files, *report_files])
    with _lease_directory_for_run(out, record, collection, options) as (run, plan):
        manifest_path = run.output_directory / bundle_files[0]
        reports = (
            run.output_directory / name for name in record.outputs if name not in bundle_files
        )
        previous = plan.previous_record
        if previous and previous.complete and _is_model_finished(manifest_path, reports):
            run.reject_skipped_if_strict(collection.skipped)
            unit_count = previous.computed + previous.reused
            run.record = previous.model_copy(update={"computed": 0, "reused": unit_count})
            run.save_record()
        else:
            executor = run.executor  # A missing cluster or GPU must fail before a model is deleted.
            if gpu_count:
                executor.request_gpus(gpu_count)
            _begin_run(run, collection, plan)
        yield run
        if run.record.complete:
            run.state_directory.remove()


def _is_model_finished(manifest_path: StoragePath, reports: Iterable[StoragePath]) -> bool:
    try:
        names = json.loads(manifest_path.read())["files"]
    except (FileNotFoundError, ValueError, KeyError):
        return False
    return is_finished([*reports, *(manifest_path.parent / name for name in names)])


def _create_record(
    command: str, settings: Mapping[str, object], outputs: Iterable[str]
) -> RunRecord:
    return RunRecord(
        command=command,
        settings=json.loads(json.dumps(dict(settings))),  # So that they equal stored settings.
        outputs=[*outputs, "report.html", SKIPPED_FILE],
    )


@contextmanager
def _lease_directory_for_run(
    out: PathOrUri, record: RunRecord, collection: Collection, options: RunOptions
) -> Iterator[tuple[Run, ResumePlan]]:
    """Validate and lease `out`, and yield the new run. Only the lease is written."""
    directory = StoragePath.from_uri(out)
    validate = partial(plan_resume, directory, record, collection, overwrite=options.overwrite)
    validate()  # A rejected directory must not get a lease file.
    busy_message = f"another artauth is writing to {directory}; wait for it or choose another --out"
    with hold_lease(directory / STATE_DIRECTORY_NAME / "leases", busy_message) as lease:
        shared_paths = lease.path, *(image.file for image in collection.images[:1])
        yield Run(directory.add_write_guard(lease), record, options, *shared_paths), validate()


def _begin_run(run: Run, collection: Collection, plan: ResumePlan) -> None:
    run.reject_skipped_if_strict(collection.skipped)
    for path in plan.stale_paths:
        (run.output_directory / path).remove()
    write_input_hashes(run.output_directory, collection)
    run.begin(collection.skipped)
