"""Condition reports of a work and of a shipment, from the registry's checks and reviews."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial

from artauth import __version__
from artauth.craquelure.loans import pages
from artauth.craquelure.loans.document import (
    Checksum,
    ConditionDocument,
    Figure,
    Header,
    Status,
    Summary,
    Table,
)
from artauth.craquelure.loans.pages import format_name, format_status, format_time
from artauth.craquelure.loans.schemas import (
    OUTCOME_TITLES,
    Shipment,
    ShipmentRow,
    derive_reviewed_outcome,
    list_decisions,
)
from artauth.craquelure.registry.checks import read_preview
from artauth.craquelure.registry.records import Check, WorkRecord
from artauth.craquelure.registry.store import RecordStore, compute_work_key, open_record_store
from artauth.errors import CorruptArtifactError
from artauth.imaging.decoding import open_image
from artauth.imaging.encoding import encode_jpeg
from artauth.io.storage import PathOrUri
from artauth.reports.pdf import render_pdf

TEMPLATE = "condition.typ"

_INTACT_PIXEL_BUDGET = 100_000_000
"""The images of a shipment's intact areas are reduced to this total, to bound the memory."""
_MIN_IMAGE_SIDE = 250


def render_condition_report(
    registry: RecordStore | PathOrUri, work: str, *, check: int | None = None
) -> bytes:
    """Return the PDF condition report of `work`, or only the page of its check numbered `check`.

    It has a page for the latest check of each area, and for each check with a finding that has not
    been rejected. If the work has several checks, a summary lists them all.
    """
    store = _open_store(registry)
    record = store.read_work(work)
    _require_intact_history(store, record.work)
    checks = _select_checks(record) if check is None else [record.get_check(check)]
    check_pages = [pages.build_check_page(store, record, item) for item in checks]
    summary = None
    if check is None and len(record.checks) != 1:
        summary = _build_work_summary(store, record)
    elif check is None and (areas := _list_unchecked_areas(record)):
        check_pages[0].notes.append(("Areas never assessed", ", ".join(map(format_name, areas))))
    document = ConditionDocument(
        kind="Condition report",
        name=record.work,
        printed=_format_print_time(),
        summary=summary,
        checks=check_pages,
    )
    return render_pdf(TEMPLATE, document)


def render_shipment_report(registry: RecordStore | PathOrUri, shipment: PathOrUri) -> bytes:
    """Return the PDF report of `shipment`, the `out` of `verify_shipment`, with current reviews."""
    document = build_shipment_document(_open_store(registry), Shipment.read(shipment))
    return render_pdf(TEMPLATE, document)


def build_shipment_document(store: RecordStore, shipment: Shipment) -> ConditionDocument:
    """Return the summary of `shipment`, and a page per stored check, in order of work."""
    work_ids = sorted({row.work for row in shipment.rows if row.work})
    works = {work.work: work for work in pages.find_works(store, work_ids)}
    store.directory.map_concurrently(partial(_require_intact_history, store), works)
    rows = sorted(shipment.rows, key=lambda row: (row.work or "", row.area or "", row.image))
    checks = {row.image: check for row in rows if (check := _find_check(works, row))}
    outcomes = {
        row.image: derive_reviewed_outcome(check)
        if row.outcome == "damaged" and (check := checks.get(row.image))
        else row.outcome
        for row in rows
    }
    results = Table(
        title="Photographs",
        header=["Work", "Area", "Photograph", "Check", "Result", "Detail"],
        rows=[
            [
                *(format_name(name or "") for name in (row.work, row.area, row.image)),
                str(row.check or ""),
                format_status(outcomes[row.image]),
                pages.describe_result(row, checks.get(row.image)),
            ]
            for row in sorted(rows, key=lambda row: [*OUTCOME_TITLES].index(outcomes[row.image]))
        ],
        wide_column_index=5,
    )
    missing_areas = Table(
        title="Areas not photographed",
        header=["Work", "Area"],
        rows=[[format_name(item.work), format_name(item.area)] for item in shipment.missing_areas],
        wide_column_index=1,
    )
    work_table = Table(
        title="Works",
        header=["Work", "Title", "Artist", "Chain head"],
        rows=[
            [
                *(format_name(name or "") for name in (work.work, work.title)),
                format_name((work.artist or "").replace("_", " ")),
                Checksum(sha256=work.head),
            ]
            for work in works.values()
        ],
        wide_column_index=1,
    )
    counts = [
        (OUTCOME_TITLES[outcome], Status(text=f"{count:,}", severity=pages.SEVERITIES[outcome]))
        for outcome in OUTCOME_TITLES
        if (count := [*outcomes.values()].count(outcome))
    ]
    if missing_count := len(shipment.missing_areas):
        counts.append((missing_areas.title, Status(text=f"{missing_count:,}", severity="warning")))
    signers = dict.fromkeys(signer for work in works.values() for signer in work.signers)
    header = Header(
        title=format_name(shipment.name),
        fields=[
            ("Works", f"{len(work_ids):,}"),
            ("Photographs", f"{len(rows):,}"),
            ("Checked", format_time(shipment.checked_at)),
            ("Operator", format_name(shipment.checked_by)),
            *pages.list_signer_warnings(signers),
        ],
    )
    intact_side = math.isqrt(_INTACT_PIXEL_BUDGET // (2 * len(checks) or 1))
    intact_side = min(max(intact_side, _MIN_IMAGE_SIDE), pages.MAX_IMAGE_SIDE)
    return ConditionDocument(
        kind="Shipment condition report",
        name=shipment.name,
        printed=_format_print_time(),
        summary=Summary(
            header=header,
            counts=counts,
            tables=[missing_areas, results, work_table],
            checksums=pages.label_signers(signers),
        ),
        checks=[
            pages.build_check_page(
                store,
                works[row.work],
                checks[row.image],
                intact_side if row.outcome == "intact" else pages.MAX_IMAGE_SIDE,
            )
            for row in rows
            if row.work and row.image in checks
        ],
    )


def _open_store(registry: RecordStore | PathOrUri) -> RecordStore:
    return registry if isinstance(registry, RecordStore) else open_record_store(registry)


def _require_intact_history(store: RecordStore, work_id: str) -> None:
    """Refuse to print an altered history beside the head of the original one."""
    chain = store.read_chain(compute_work_key(work_id))
    if chain and (defect := next(chain.find_defects(), None)):
        raise CorruptArtifactError(
            f"in the history of {work_id!r}, {defect}; restore it from a backup"
        )


def _format_print_time() -> str:
    return f"Printed {format_time(datetime.now(UTC))} by artauth {__version__}"


def _find_check(works: Mapping[str, WorkRecord], row: ShipmentRow) -> Check | None:
    """Return the stored check of `row`, or None if it has none or its work has been purged."""
    checks = works[row.work].checks if row.work and row.work in works else []
    identity = row.check, row.sha256
    return next((check for check in checks if (check.number, check.image_sha256) == identity), None)


def _select_checks(work: WorkRecord) -> list[Check]:
    latest_numbers = {check.verification.area: check.number for check in work.checks}.values()
    return [
        check
        for check in work.checks
        if check.number in latest_numbers or {*list_decisions(check)} - {"rejected"}
    ]


def _list_unchecked_areas(work: WorkRecord) -> list[str]:
    checked_areas = {
        check.verification.area
        for check in work.checks
        if check.verification.damage != "not-assessed"
    }
    return [area for area in pages.list_non_overview_areas(work) if area not in checked_areas]


def _build_work_summary(store: RecordStore, work: WorkRecord) -> Summary:
    references = Table(
        title="References",
        header=["Area", "Photograph", "Taken", "Enrolled", "By", "Remarks"],
        rows=[
            [
                format_name(work.get_area_name(reference)),
                format_name(reference.image),
                reference.captured or "",
                f"{reference.enrolled_at:%F}",
                format_name(reference.enrolled_by),
                "; ".join(
                    ["withdrawn"] * reference.withdrawn + [f.detail for f in reference.flags]
                ),
            ]
            for reference in work.references
        ],
        wide_column_index=5,
    )
    checks = Table(
        title="Checks",
        header=["No.", "Date", "Area", "Result", "Detail"],
        rows=[
            [
                str(check.number),
                format_time(check.at),
                format_name(check.verification.area or ""),
                format_status(derive_reviewed_outcome(check)),
                "new reference: " * (check.kind == "enrolment")
                + pages.describe_result(check.verification, check),
            ]
            for check in work.checks
        ],
        wide_column_index=4,
    )
    unchecked_areas = Table(
        title="Areas never assessed",
        header=["Area"],
        rows=[[format_name(area)] for area in _list_unchecked_areas(work)],
        wide_column_index=0,
    )
    return Summary(
        header=pages.build_work_header(work),
        overview=_build_overview_figure(store, work),
        tables=[checks, unchecked_areas, references],
        checksums=[
            *((f"SHA-256 of {format_name(item.image)}", item.sha256) for item in work.references),
            *pages.list_chain_checksums(work),
        ],
    )


def _build_overview_figure(store: RecordStore, work: WorkRecord) -> Figure | None:
    if not (overview := work.overview):
        return None
    outlines = {
        format_name(work.get_area_name(reference)): [
            (x / overview.width, y / overview.height) for x, y in reference.placement.outline
        ]
        for reference in work.active_references
        if reference.placement and reference.placement.overview_sha256 == overview.sha256
    }
    path = store.get_original_path(overview.key)
    if not path.exists() or path.compute_checksum() != overview.sha256:
        raise CorruptArtifactError(
            f"the original of {overview.image}, {path}, was altered; restore it from a backup"
        )
    pixels = open_image(path, read_preview)
    caption = f"Overview: {format_name(overview.image)}"
    return Figure(image=encode_jpeg(pixels), caption=caption, outlines=[*outlines.items()])
