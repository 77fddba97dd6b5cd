"""`artauth verify RETURNED --registry DIR`: check every photograph of a shipment."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import NamedTuple, TypedDict

from artauth.craquelure.loans.checking import ShipmentChecker
from artauth.craquelure.loans.identification import CachedIdentifier
from artauth.craquelure.loans.outputs import OUTPUT_FILES, write_outputs
from artauth.craquelure.loans.pages import find_works, list_non_overview_areas
from artauth.craquelure.loans.schemas import MAX_ABSENT_WORKS, MissingArea, Shipment, ShipmentRow
from artauth.craquelure.registry.records import WorkRecord, get_current_user
from artauth.craquelure.registry.registry import Registry, open_registry
from artauth.craquelure.registry.store import RecordStore, open_record_store
from artauth.datasets.listing import Sources, open_collection
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import open_run
from artauth.distributed.run_record import RunRecord
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, compute_key


class ShipmentSettings(TypedDict):
    """The `settings` of `run.json`: a hash of the registry's address."""

    registry: str


class ShipmentSummary(TypedDict):
    """The `summary` of `run.json`: the numbers of photographs by outcome, and of missing areas."""

    images: int
    intact: int
    condition_only: int
    damaged: int
    other_work: int
    retake: int
    not_checked: int
    missing_areas: int


class ShipmentResult(NamedTuple):
    """The contents of `shipment.json` and of `run.json`."""

    shipment: Shipment
    record: RunRecord


def verify_shipment(
    images: Sources,
    registry: Registry | PathOrUri,
    out: PathOrUri,
    *,
    work: str | None = None,
    name: str | None = None,
    milvus: str | None = None,
    actor: str | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> ShipmentResult:
    """Check each image against `work`, or else its catalogue's `work`, or else the work it shows.

    Each check is stored in the registry under the name `actor`, which defaults to `ARTAUTH_USER`
    or the login name. A rerun stores none twice. `out` receives `shipment.csv`, `shipment.json`,
    `report.html` and `report.pdf`, whose title is `name`, or else the name of `images`.
    """
    collection = open_collection(images)
    if isinstance(registry, Registry) and milvus is not None:
        raise InputError("an open registry has its own Milvus; pass milvus to open_registry")
    store = registry.store if isinstance(registry, Registry) else open_record_store(registry)
    records = collection.images
    if work is not None:
        work_id = store.read_work(work).work
        records = tuple(replace(record, work_id=work_id) for record in records)
    actor = actor or get_current_user()
    with (
        open_run(
            out,
            command="verify",
            collection=collection,
            settings=ShipmentSettings(registry=compute_key(str(store.directory))),
            outputs=OUTPUT_FILES,
            options=options,
        ) as run,
        ExitStack() as stack,
    ):

        @cache
        def get_registry() -> Registry:
            if isinstance(registry, Registry):
                return registry
            return stack.enter_context(open_registry(registry, milvus=milvus))

        identifier = CachedIdentifier(store, get_registry, run.state_directory / "identified")
        checker = ShipmentChecker(run, store, identifier, actor)
        rows = [*checker.check_images(records)]
        stack.close()  # Another process may use the embedded index while the reports are written.
        if not any(row.sha256 for row in rows):
            raise InputError(f"no image could be used; {': '.join(run.skipped[0])}")
        rows += [
            ShipmentRow(image=path, verdict="inconclusive", reason=reason)
            for path, reason in collection.skipped
        ]
        shipment = _build_shipment(store, name or collection.name, actor, rows)
        write_outputs(run.output_directory, shipment, store)
        counts = Counter(row.outcome for row in rows)
        summary = ShipmentSummary(
            images=len(rows),
            intact=counts["intact"],
            condition_only=counts["condition-only"],
            damaged=counts["damaged"],
            other_work=counts["other-work"],
            retake=counts["retake"],
            not_checked=counts["not-checked"],
            missing_areas=len(shipment.missing_areas),
        )
        computed_count = len(rows) - len(run.skipped) - checker.reused_count
        record = run.finish(computed=computed_count, reused=checker.reused_count, summary=summary)
        return ShipmentResult(shipment, record)


def _build_shipment(
    store: RecordStore, name: str, actor: str, rows: Sequence[ShipmentRow]
) -> Shipment:
    rows_by_work = defaultdict(list)
    for row in rows:
        if row.work:
            rows_by_work[row.work].append(row)
    works = [work for work in find_works(store, rows_by_work) if not work.withdrawn]
    absent_ids = (
        work.work
        for work in store.iterate_works()
        if work.work not in rows_by_work and work.active_references and not work.withdrawn
    )
    return Shipment(
        name=name,
        checked_at=datetime.now(UTC),
        checked_by=actor,
        rows=sorted(rows, key=lambda row: row.image),
        missing_areas=[
            MissingArea(work=work.work, area=area)
            for work in works
            for area in _find_missing_areas(work, rows_by_work[work.work])
        ],
        absent_works=[*islice(absent_ids, MAX_ABSENT_WORKS)],
    )


def _find_missing_areas(work: WorkRecord, rows: Sequence[ShipmentRow]) -> list[str]:
    """Return the areas of `work` that none of its `rows` shows. An overview only locates them."""
    shown_rows = [row for row in rows if row.outcome not in {"other-work", "not-checked"}]
    other_references = {name for row in shown_rows for name in row.other_references}
    shown_areas = {row.area.casefold() for row in shown_rows if row.area} | {
        work.get_area_name(reference).casefold()
        for reference in work.active_references
        if reference.image in other_references
    }
    return [area for area in list_non_overview_areas(work) if area.casefold() not in shown_areas]
