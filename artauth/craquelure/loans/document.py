"""The content of a condition report, as formatted text and images. `condition.typ` lays it out."""

from typing import Literal

from pydantic import BaseModel

type Severity = Literal["ok", "warning", "error"]
type LabelledValues = list[tuple[str, str]]


class Status(BaseModel):
    """A result in a few words. `severity` selects its colour."""

    text: str
    severity: Severity


class Checksum(BaseModel):
    """A table cell that is set in a monospaced font, on one line."""

    sha256: str


class Table(BaseModel):
    """A titled table. The column `wide_column_index` takes the width that the others leave."""

    title: str
    header: list[str]
    rows: list[list[str | Status | Checksum]]
    wide_column_index: int


class FindingRow(BaseModel):
    """A numbered finding, with its latest review and its enlarged `before` and `after` images."""

    number: int
    title: str
    size: str
    review: Status
    review_detail: str
    before: bytes | None = None
    after: bytes | None = None


class Figure(BaseModel):
    """An encoded image. `outlines` are labelled polygons, in fractions of its width and height."""

    image: bytes
    caption: str
    outlines: list[tuple[str, list[tuple[float, float]]]] = []


class Header(BaseModel):
    """The identity of a work or a shipment, at the top of a page."""

    title: str
    fields: LabelledValues


class CheckPage(BaseModel):
    """One photograph that was checked against a work."""

    header: Header
    area: str | None
    status: Status
    fields: LabelledValues
    figures: list[Figure]
    findings: list[FindingRow]
    notes: LabelledValues
    checksums: LabelledValues


class Summary(BaseModel):
    """The pages before the checks. `counts` are labelled totals."""

    header: Header
    counts: list[tuple[str, Status]] = []
    overview: Figure | None = None
    tables: list[Table]
    checksums: LabelledValues


class ConditionDocument(BaseModel):
    """A report. Its signature block ends `summary`, or the only check if there is no summary."""

    kind: str
    name: str
    printed: str
    summary: Summary | None
    checks: list[CheckPage]
