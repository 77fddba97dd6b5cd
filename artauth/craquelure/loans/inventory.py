"""`artauth registry export`: a spreadsheet with a row for each reference of a registry."""

import io
from collections.abc import Iterator, Sequence

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from pydantic import BaseModel

from artauth.craquelure.loans.schemas import Outcome, derive_reviewed_outcome, list_decisions
from artauth.craquelure.registry.records import WorkRecord
from artauth.craquelure.registry.store import RecordStore, open_record_store
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, StoragePath
from artauth.io.tables import write_csv


class InventoryRow(BaseModel):
    """One reference, with its work, and the checks of its area.

    Attributes:
        withdrawn: Whether it or its work is withdrawn.
        flags: The kinds of its open flags.
        unreviewed_findings: The number of findings in its area that have no decision.
        head: The head of its work's hash chain.
        metadata: The other catalogue columns of its work.
    """

    work: str
    title: str | None
    artist: str | None
    area: str
    image: str
    withdrawn: bool
    captured: str | None
    enrolled_at: str
    enrolled_by: str
    flags: str
    last_checked_at: str | None
    last_outcome: Outcome | None
    confirmed_findings: int
    unreviewed_findings: int
    sha256: str
    head: str
    metadata: dict[str, str]


def iterate_inventory(registry: RecordStore | PathOrUri) -> Iterator[InventoryRow]:
    """Yield a row for each reference, including withdrawn ones, in order of work."""
    store = registry if isinstance(registry, RecordStore) else open_record_store(registry)
    for work in store.iterate_works():
        yield from _iterate_work_rows(work)


def write_inventory(rows: Sequence[InventoryRow], out: PathOrUri) -> None:
    """Write `rows` to `out`, a .csv or .xlsx file, with a column for each key of `metadata`."""
    path = StoragePath.from_uri(out)
    writers = {".csv": write_csv, ".xlsx": _write_workbook}
    if path.suffix not in writers:
        raise InputError(f"{path.name} is not a .csv or .xlsx file; pass one as --out")
    fields = [name for name in InventoryRow.model_fields if name != "metadata"]
    keys = [*dict.fromkeys(key for row in rows for key in row.metadata)]
    header = fields + [f"catalogue {key}" if key.lower() in fields else key for key in keys]
    cells = [
        [*(getattr(row, name) for name in fields), *map(row.metadata.get, keys)] for row in rows
    ]
    writers[path.suffix](path, header, cells)


def _iterate_work_rows(work: WorkRecord) -> Iterator[InventoryRow]:
    for reference in work.references:
        area = work.get_area_name(reference)
        checks = [check for check in work.checks if check.verification.area == area]
        decisions = [decision for check in checks for decision in list_decisions(check)]
        yield InventoryRow(
            work=work.work,
            title=work.title,
            artist=work.artist,
            area=area,
            image=reference.image,
            withdrawn=work.withdrawn or reference.withdrawn,
            captured=reference.captured,
            enrolled_at=reference.enrolled_at.isoformat(timespec="seconds"),
            enrolled_by=reference.enrolled_by,
            flags=" ".join(flag.kind for flag in reference.flags),
            last_checked_at=checks[-1].at.isoformat(timespec="seconds") if checks else None,
            last_outcome=derive_reviewed_outcome(checks[-1]) if checks else None,
            confirmed_findings=decisions.count("confirmed"),
            unreviewed_findings=decisions.count(None),
            sha256=reference.sha256,
            head=work.head,
            metadata=work.metadata | reference.metadata,
        )


def _write_workbook(
    path: StoragePath, header: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    """Write one sheet, in which a string is never a formula."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Inventory")

    def create_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"
        return cell

    for row in [header, *rows]:
        sheet.append([*map(create_cell, row)])
    content = io.BytesIO()
    workbook.save(content)
    path.write(content.getvalue())
