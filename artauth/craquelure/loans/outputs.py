"""Write the files of a shipment's result."""

from artauth.craquelure.loans.pages import describe_result
from artauth.craquelure.loans.reports import TEMPLATE, build_shipment_document
from artauth.craquelure.loans.schemas import RESULT_FILE, Shipment
from artauth.craquelure.registry.store import RecordStore
from artauth.io.storage import StoragePath
from artauth.io.tables import write_csv
from artauth.reports.html import encode_data_uri, write_report
from artauth.reports.pdf import render_pdf

TABLE_FILE = "shipment.csv"
PDF_FILE = "report.pdf"
OUTPUT_FILES = TABLE_FILE, RESULT_FILE, PDF_FILE

_ROW_COLUMNS = "work area image outcome verdict damage other_work check score compared".split()  # noqa: SIM905


def write_outputs(directory: StoragePath, shipment: Shipment, store: RecordStore) -> None:
    """Write `OUTPUT_FILES` and `report.html`, which has images only where attention is needed."""
    (directory / RESULT_FILE).write(shipment.model_dump_json(indent=2))
    _write_table(directory / TABLE_FILE, shipment)
    document = build_shipment_document(store, shipment)
    write_report(
        directory,
        "shipment.html",
        name=shipment.name,
        skipped=(),
        summary=document.summary,
        checks=[page for page in document.checks if page.status.severity != "ok"],
        absent_works=shipment.describe_absent_works(),
        encode_data_uri=encode_data_uri,
    )
    (directory / PDF_FILE).write(render_pdf(TEMPLATE, document))


def _write_table(path: StoragePath, shipment: Shipment) -> None:
    """Write a row for each photograph, and then one for each area that was not photographed."""
    header = [*_ROW_COLUMNS, "finding_count", "detail"]
    rows = [
        row.model_dump() | {"finding_count": len(row.findings), "detail": describe_result(row)}
        for row in shipment.rows
    ]
    rows += [area.model_dump() | {"outcome": "not-photographed"} for area in shipment.missing_areas]
    write_csv(path, header, ([row.get(name) for name in header] for row in rows))
