"""What a registry knows about a work. The fields of the Pydantic models are stored keys."""

import getpass
import os
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from artauth.craquelure.schemas import Flag, Verification
from artauth.errors import InputError, NotFoundError
from artauth.io.storage import compute_key

Decision = Literal["confirmed", "rejected"]

OVERVIEW_AREA = "overview"

_MAX_WORK_ID_LENGTH = 1000
_MAX_REASON_LENGTH = 10_000
_MIN_CHECKSUM_PREFIX_LENGTH = 8
_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


class Placement(BaseModel):
    """The corners (x, y) of a close-up, in the pixels of the overview `overview_sha256`."""

    overview_sha256: str
    outline: list[tuple[float, float]]


class ResolvedFlag(Flag):
    """A flag that no longer applies. `by` and `at` are null if its rival is no longer active."""

    reason: str
    by: str | None = None
    at: datetime | None = None


class Reference(BaseModel):
    """One enrolled photograph of a work.

    Attributes:
        image: Its id in its source collection.
        enrolled_at: The start time of its batch.
        flags: The flags that are not resolved.
        metadata: The catalogue's other columns, by header.
        crack_density: The fraction of its pixels that are cracks.
        quality_issue: Why its cracks are unlikely to give a match, if they are.
        predecessor_sha256: The earlier reference of the same surface that it was compared with.
    """

    work: str = Field(examples=["SK-A-2344"])
    image: str = Field(examples=["detail-2026.tif"])
    sha256: str
    width: int
    height: int
    mm_per_px: float | None = None
    captured: str | None = Field(default=None, examples=["2026-03-14"])
    title: str | None = None
    artist: str | None = None
    enrolled_at: datetime
    enrolled_by: str
    flags: list[Flag] = []
    resolved_flags: list[ResolvedFlag] = []
    area: str | None = Field(default=None, examples=["sky"])
    placement: Placement | None = None
    withdrawn: bool = False
    metadata: dict[str, str] = {}
    crack_density: float | None = None
    quality_issue: str | None = None
    predecessor_sha256: str | None = None

    @property
    def key(self) -> str:
        return compute_reference_key(self.work, self.sha256)

    @property
    def sort_key(self) -> tuple[datetime, str, str]:
        """The enrolment order: by batch, then capture date, then image id."""
        return self.enrolled_at, self.captured or "", self.image

    @property
    def recency_key(self) -> tuple[str, datetime, str, str]:
        """The order by capture date, which defaults to the enrolment date."""
        return self.captured or f"{self.enrolled_at:%F}", *self.sort_key

    @property
    def area_name(self) -> str:
        """The `area`, or the image id if there is none."""
        return self.area or self.image

    @property
    def is_overview(self) -> bool:
        return (self.area or "").casefold() == OVERVIEW_AREA

    @property
    def has_explicit_work_id(self) -> bool:
        """Whether the user supplied the work id, which otherwise defaults to the image id."""
        return self.work.removesuffix(f"~{self.sha256[:8]}") != normalize_text(self.image)

    @property
    def blocking_flags(self) -> list[Flag]:
        """The flags because of which a match with it proves nothing."""
        return [flag for flag in self.flags if flag.kind == "contradicts" or flag.conflicting_key]

    @property
    def is_disputed(self) -> bool:
        return bool(self.blocking_flags)

    def has_same_area(self, other: Self) -> bool:
        """Return whether both have an `area`, and the two differ at most in case."""
        return bool(self.area and other.area and self.area.casefold() == other.area.casefold())

    def is_other_view(self, other: Self) -> bool:
        """Return whether the two show different areas on one day, so neither is the old one.

        For two close-ups, a shared enrolment date is not enough: a later batch may be a retake.
        """
        if self.recency_key[0][:10] != other.recency_key[0][:10]:
            return False
        is_other_area = bool(self.area and other.area) and not self.has_same_area(other)
        is_one_session = self.enrolled_at == other.enrolled_at or bool(
            self.captured and other.captured
        )
        return (is_other_area and is_one_session) or self.is_overview != other.is_overview

    def is_older_than(self, other: Self) -> bool:
        """Return whether it is earlier than `other` by batch or capture date, and later by neither.

        Dates are compared at the lower of their two precisions.
        """
        date, other_date = self.captured or "", other.captured or ""
        common_length = min(len(date), len(other_date))
        date, other_date = date[:common_length], other_date[:common_length]
        return (self.enrolled_at, date) < (other.enrolled_at, other_date) and date <= other_date

    def with_flags(self, *flags: Flag) -> Self:
        """Return a copy with `flags` appended."""
        return self.model_copy(update={"flags": [*self.flags, *flags]})


class Review(BaseModel):
    """A person's decision on the finding numbered `finding`."""

    finding: int
    decision: Decision
    note: str
    at: datetime
    by: str


class Check(BaseModel):
    """A stored comparison of a photograph with a work.

    Attributes:
        number: Counts from 1 within the work.
        key: Identifies the request, so that a retry stores no second check.
        kind: "enrolment" if the photograph is a new reference.
        captured: The photograph's capture date.
        pictures_sha256: The checksum of the archive of before-and-after images.
        crack_density: The fraction of crack pixels, at the scale of the area's first reference.
        reviews: Every decision, oldest first.
    """

    number: int = 0
    key: str
    kind: Literal["verification", "enrolment"] = "verification"
    at: datetime
    by: str
    captured: str | None = None
    image_sha256: str
    reference_sha256: str | None
    model_sha256: str
    pictures_sha256: str = ""
    verification: Verification
    crack_density: float | None = None
    reviews: list[Review] = []

    def get_review(self, finding_number: int) -> Review | None:
        """Return the latest decision on a finding, or None if there is none."""
        return {review.finding: review for review in self.reviews}.get(finding_number)


class Condition(BaseModel):
    """An area's crack density, and its total change since its first reference.

    Rejected findings are excluded. A size is null if it was not measured, or has no scale.
    """

    crack_density: float | None = None
    damaged_area_px: float | None = None
    damaged_area_mm2: float | None = None
    new_crack_length_px: float | None = None
    new_crack_length_mm: float | None = None


class Event(BaseModel):
    """One record of a work's history. `sealed_at` is set if it was signed only at migration."""

    action: str = Field(examples=["withdrawn"])
    at: datetime
    by: str
    reason: str | None = None
    reference: str | None = None
    area: str | None = None
    detail: str | None = None
    check: int | None = None
    condition: Condition | None = None
    sealed_at: datetime | None = None


class WorkRecord(BaseModel):
    """A work's current state, and its history.

    Attributes:
        references: All that it has, including withdrawn ones, in enrolment order.
        events: The withdrawals and restorations of the whole work.
        timeline: One event for each record of its hash chain.
        head: The hash of the last record, which depends on all of them.
        signers: The Ed25519 public keys that signed the records.
        moved_checksums: The SHA-256 of each reference that was moved to another work.
    """

    work: str = Field(examples=["SK-A-2344"])
    withdrawn: bool = False
    title: str | None = None
    artist: str | None = None
    metadata: dict[str, str] = {}
    references: list[Reference] = []
    events: list[Event] = []
    checks: list[Check] = []
    timeline: list[Event] = []
    head: str = ""
    record_count: int = 0
    signers: list[str] = []
    moved_checksums: list[str] = []

    @property
    def active_references(self) -> list[Reference]:
        return [reference for reference in self.references if not reference.withdrawn]

    @property
    def areas(self) -> list[str]:
        """The distinct results of `get_area_name` for the active references."""
        return [*dict.fromkeys(map(self.get_area_name, self.active_references))]

    @property
    def overview(self) -> Reference | None:
        """The latest overview, or else the only unnamed reference among named ones."""
        references = [
            reference for reference in self.active_references if not reference.is_disputed
        ]
        overviews = [reference for reference in references if reference.is_overview]
        unnamed = [item for item in references if not (item.area or item.predecessor_sha256)]
        if not overviews and len(unnamed) == 1 and any(item.area for item in references):
            overviews = unnamed
        return max(overviews, key=lambda reference: reference.recency_key, default=None)

    def get_area_name(self, reference: Reference) -> str:
        """Return the name of the area of `reference`, as its first reference spells it."""
        for earlier in self.references:
            if earlier.has_same_area(reference):
                return earlier.area_name
        return find_series_root(self.references, reference).area_name

    def find_reference(self, sha256: str | None) -> Reference | None:
        return next((item for item in self.references if item.sha256 == sha256), None)

    def get_reference(self, name: str) -> Reference:
        """Return the reference whose image id is `name`, or whose SHA-256 starts with it."""
        matches = [
            reference
            for reference in self.references
            if normalize_text(reference.image) == normalize_text(name)
            or (len(name) >= _MIN_CHECKSUM_PREFIX_LENGTH and reference.sha256.startswith(name))
        ]
        if len(matches) == 1:
            return matches[0]
        choices = ", ".join(
            f"{reference.image} ({reference.sha256[:_MIN_CHECKSUM_PREFIX_LENGTH]})"
            for reference in (matches or self.references)[:20]
        )
        raise (InputError if matches else NotFoundError)(
            f"the work {self.work!r} has {len(matches) or 'no'} references named {name!r}; "
            f"pass an image id or checksum among: {choices or 'none'}"
        )

    def get_check(self, number: int) -> Check:
        if not 1 <= number <= len(self.checks):
            raise NotFoundError(
                f"the work {self.work!r} has no check {number}; "
                f"its {len(self.checks)} checks are numbered from 1"
            )
        return self.checks[number - 1]


class WorkPage(BaseModel):
    """Some `works` in order of id, and the `total` number that match the search."""

    total: int
    works: list[WorkRecord]


def find_series_root(references: Iterable[Reference], reference: Reference) -> Reference:
    """Follow `predecessor_sha256` from `reference`, as far as it leads within `references`."""
    remaining = {item.sha256: item for item in references}
    while predecessor := remaining.pop(reference.predecessor_sha256 or "", None):
        reference = predecessor
    return reference


def normalize_work_id(text: str) -> str:
    """Return the stored form of a work id. Raise `InputError` if `text` is not a valid id."""
    if not text.strip() or len(text) > _MAX_WORK_ID_LENGTH or _UNPRINTABLE_PATTERN.search(text):
        raise InputError(
            f"{text[:60]!r} is not a valid work id; "
            f"pass 1 to {_MAX_WORK_ID_LENGTH} printable characters"
        )
    return normalize_text(text)


def normalize_reason(text: str | None, parameter_name: str = "reason") -> str:
    """Return the stored form of a reason or note. Raise `InputError` if it is empty or too long."""
    if not text or not text.strip() or len(text) > _MAX_REASON_LENGTH:
        raise InputError(
            f"this needs a {parameter_name} of 1 to {_MAX_REASON_LENGTH:,} characters; "
            f"pass --{parameter_name}"
        )
    return normalize_text(text.encode(errors="replace").decode())


def normalize_text(text: str) -> str:
    """Strip `text` and compose its accents (NFC), so that equivalent spellings compare equal."""
    return unicodedata.normalize("NFC", text.strip())


def compute_reference_key(work_id: str, sha256: str) -> str:
    """Return "WORK_KEY/IMAGE_KEY", which names a reference in the files and in the index."""
    return f"{compute_key(work_id)}/{sha256[:24]}"


def get_work_key(reference_key: str) -> str:
    """Return the part of `reference_key` that is the hash of its work id."""
    return reference_key.partition("/")[0]


def get_current_user() -> str:
    """Return `ARTAUTH_USER`, or else the login name."""
    return os.environ.get("ARTAUTH_USER") or getpass.getuser()
