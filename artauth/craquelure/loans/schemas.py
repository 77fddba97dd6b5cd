"""The result of checking a shipment, on the command line, in Python and in `shipment.json`."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ValidationError, computed_field

from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.records import Check, Decision
from artauth.craquelure.schemas import Verification
from artauth.errors import InputError
from artauth.io.storage import PathOrUri, StoragePath

Outcome = Literal["damaged", "other-work", "retake", "not-checked", "condition-only", "intact"]

RESULT_FILE = "shipment.json"
FORMAT_VERSION = 1
MAX_ABSENT_WORKS = 100
OUTCOME_TITLES: dict[Outcome, str] = {
    "damaged": "Damaged",
    "other-work": "Another work",
    "retake": "Retake",
    "not-checked": "Not checked",
    "condition-only": "Condition only",
    "intact": "Match",
}
"""In the order of a report, which starts with the photographs that need attention."""


class ShipmentRow(Verification):
    """The result for one photograph, which was checked against `work`.

    Attributes:
        area: The area that it shows, or if that is unknown the area that its catalogue states.
        check: The number of its stored check of `work`, or null if there is none.
        sha256: Its checksum, or null if it could not be read.
    """

    check: int | None = None
    sha256: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Outcome:
        """The verdict and the damage as one value. "not-checked" is an unusable file or work id."""
        if self.sha256 is None or (self.work and not self.check and not self.other_work):
            return "not-checked"
        return derive_outcome(self)


class MissingArea(BaseModel):
    """An enrolled area that no photograph of the shipment shows."""

    work: str
    area: str


class Shipment(BaseModel):
    """The contents of `shipment.json`.

    Attributes:
        rows: One per photograph, in order of image id.
        missing_areas: The areas that were not photographed, of the works that `rows` name.
        absent_works: The first `MAX_ABSENT_WORKS` active works of the registry that no row names.
    """

    format: int = FORMAT_VERSION
    name: str
    checked_at: datetime
    checked_by: str
    rows: list[ShipmentRow]
    missing_areas: list[MissingArea]
    absent_works: list[str]

    @classmethod
    def read(cls, directory: PathOrUri) -> Self:
        """Read the result in `directory`, the `out` of `verify_shipment`."""
        path = StoragePath.from_uri(directory) / RESULT_FILE
        try:
            shipment = cls.model_validate_json(path.read())
        except FileNotFoundError, NotADirectoryError, ValidationError:
            raise InputError(
                f"{path.parent} has no readable {RESULT_FILE}; "
                "pass the --out of artauth verify RETURNED --registry DIR"
            ) from None
        if shipment.format > FORMAT_VERSION:
            raise InputError(f"{path} has format {shipment.format}; upgrade artauth to read it")
        return shipment

    def describe_absent_works(self) -> str:
        """Return the ids of `absent_works`, which are not in the PDF since that is passed on."""
        suffix = ", …" if len(self.absent_works) == MAX_ABSENT_WORKS else ""
        return ", ".join(self.absent_works) + suffix


def derive_outcome(verification: Verification) -> Outcome:
    """Return the outcome of a photograph that was compared. Damage outranks a need to retake."""
    if verification.verdict == "mismatch":
        return "other-work"
    if verification.damage == "found":
        return "damaged"
    if verification.verdict == "match":
        return "intact"
    # No new photograph can match a reference without cracks, such as an overview.
    lacks_cracks = (verification.reason or "").startswith(Reason.NO_CRAQUELURE.format_message())
    return "condition-only" if lacks_cracks and verification.damage == "none" else "retake"


def list_decisions(check: Check) -> list[Decision | None]:
    """Return the latest decision on each finding of `check`, which is None before a review."""
    reviews = (check.get_review(finding.number) for finding in check.verification.findings)
    return [review.decision if review else None for review in reviews]


def derive_reviewed_outcome(check: Check) -> Outcome:
    """Return the outcome of `check`, which is not "damaged" once every finding is rejected."""
    verification = check.verification
    is_earlier_damage_open = any(flag.kind == "damaged" for flag in verification.flags)
    if {*list_decisions(check)} == {"rejected"} and not is_earlier_damage_open:
        verification = verification.model_copy(update={"damage": "none"})
    return derive_outcome(verification)
