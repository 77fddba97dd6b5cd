"""The entries of a work's history, and how each changes its `WorkRecord`. They are stored data."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from artauth.craquelure.registry.records import (
    Check,
    Condition,
    Decision,
    Event,
    Placement,
    Reference,
    ResolvedFlag,
    Review,
    WorkRecord,
    get_current_user,
)
from artauth.craquelure.schemas import Flag, FlagKind

type AmendedValues = dict[str, str | float | dict[str, str] | None]


class _BaseEntry(BaseModel):
    """`sha256` names the reference that it concerns. `sealed_at` is the time of a migration."""

    at: datetime = Field(default_factory=partial(datetime.now, UTC))
    by: str = Field(default_factory=get_current_user)
    reason: str | None = None
    sha256: str | None = None
    sealed_at: datetime | None = None


class ReferenceAdded(_BaseEntry):
    """A reference was enrolled, or moved here from `other_work`."""

    action: Literal["enrolled", "moved-in"] = "enrolled"
    record: Reference
    other_work: str | None = None


class ReferenceMoved(_BaseEntry):
    """A reference was moved to `other_work`."""

    action: Literal["moved-out"] = "moved-out"
    other_work: str


class ReferenceAmended(_BaseEntry):
    """A catalogue gave new values for fields of a reference."""

    action: Literal["amended"] = "amended"
    changes: AmendedValues


class ReferencePlaced(_BaseEntry):
    """A close-up was found on the overview."""

    action: Literal["placed"] = "placed"
    placement: Placement


class FlagsRaised(_BaseEntry):
    """A reference gained `flags` after its enrolment record."""

    action: Literal["flagged"] = "flagged"
    flags: list[Flag]


class FlagsResolved(_BaseEntry):
    """With `rival`, it applies only to the flags that name that reference key."""

    action: Literal["resolved"] = "resolved"
    kinds: list[FlagKind]
    rival: str | None = None


class StatusChanged(_BaseEntry):
    """Without `sha256`, it applies to the whole work."""

    action: Literal["withdrawn", "restored"]


class CheckStored(_BaseEntry):
    """A photograph was compared with the work."""

    action: Literal["checked"] = "checked"
    check: Check


class FindingsReviewed(_BaseEntry):
    """A person decided on findings of a check. `reason` is the note."""

    action: Decision
    check_number: int
    finding_numbers: list[int]


class TextRedacted(_BaseEntry):
    """A purged work's id was removed from earlier records. `digests` has their new text digests."""

    action: Literal["redacted"] = "redacted"
    digests: dict[str, str]


type Entry = (
    ReferenceAdded
    | ReferenceMoved
    | ReferenceAmended
    | ReferencePlaced
    | FlagsRaised
    | FlagsResolved
    | StatusChanged
    | CheckStored
    | FindingsReviewed
    | TextRedacted
)
ENTRY_ADAPTER = TypeAdapter[Entry](Annotated[Entry, Field(discriminator="action")])


def replay_entries(entries: Iterable[Entry]) -> WorkRecord:
    """Return the state after `entries`. The first is a `ReferenceAdded`, which names the work."""
    work = WorkRecord(work="")
    for entry in entries:
        event = Event(
            action=entry.action,
            at=entry.at,
            by=entry.by,
            reason=entry.reason,
            sealed_at=entry.sealed_at,
        )
        reference = work.find_reference(entry.sha256)
        if isinstance(entry, ReferenceAdded):
            reference = _add_reference(work, entry, event)
        elif reference:
            _apply_to_reference(work, reference, entry, event)
        else:
            _apply_to_work(work, entry, event)
        if reference:
            event.reference, event.area = reference.image, reference.area
        work.timeline.append(event)
    work.references.sort(key=lambda reference: reference.sort_key)
    for event in work.timeline:
        if event.action == "checked" and event.check:
            event.condition = _summarize_condition(work.get_check(event.check))
    return work


def _add_reference(work: WorkRecord, entry: ReferenceAdded, event: Event) -> Reference:
    reference = entry.record.model_copy()
    work.work = reference.work
    work.references.append(reference)
    work.title, work.artist = reference.title or work.title, reference.artist or work.artist
    work.metadata |= reference.metadata
    event.condition = Condition(crack_density=reference.crack_density)
    event.detail = entry.other_work and f"from {entry.other_work}"
    return reference


def _apply_to_reference(work: WorkRecord, reference: Reference, entry: Entry, event: Event) -> None:
    match entry:
        case ReferenceMoved():
            work.references.remove(reference)
            work.moved_checksums.append(reference.sha256)
            event.detail = f"to {entry.other_work}"
        case ReferenceAmended():
            event.detail = ", ".join(
                f"{name} was {getattr(reference, name) or 'empty'}" for name in entry.changes
            )
            for name, value in entry.changes.items():
                if isinstance(value, dict):
                    work.metadata |= dict(value.items() - reference.metadata.items())
                elif name in {"title", "artist"}:
                    setattr(work, name, value)
                setattr(reference, name, value)
        case ReferencePlaced():
            reference.placement = entry.placement
        case FlagsRaised():
            reference.flags = [*reference.flags, *entry.flags]
            event.detail = "; ".join(flag.detail for flag in entry.flags)
        case FlagsResolved():
            flags = [
                flag
                for flag in reference.flags
                if flag.kind in entry.kinds and entry.rival in {None, flag.conflicting_key}
            ]
            if entry.kinds == ["damaged"] and not flags:
                flags = [Flag(kind="damaged", detail="it differs from the first reference")]
            resolve_flags(reference, flags, entry.reason or "", by=entry.by, at=entry.at)
            event.detail = ", ".join(entry.kinds)
        case StatusChanged():
            reference.withdrawn = entry.action == "withdrawn"


def _apply_to_work(work: WorkRecord, entry: Entry, event: Event) -> None:
    match entry:
        case StatusChanged() if entry.sha256 is None:
            work.withdrawn = entry.action == "withdrawn"
            work.events.append(event)
        case CheckStored():
            work.checks.append(entry.check.model_copy(update={"number": len(work.checks) + 1}))
            verification = entry.check.verification
            event.check, event.area = len(work.checks), verification.area
            event.reference = verification.reference
            event.detail = (
                f"{verification.image}: {verification.verdict}, damage {verification.damage}"
            )
        case FindingsReviewed():
            check = work.get_check(entry.check_number)
            check.reviews = check.reviews + [
                Review(
                    finding=number,
                    decision=entry.action,
                    note=entry.reason or "",
                    at=entry.at,
                    by=entry.by,
                )
                for number in entry.finding_numbers
            ]
            event.check = check.number
            event.detail = f"finding {', '.join(map(str, entry.finding_numbers))}"
        case TextRedacted():
            event.detail = "the id of a purged work was removed from earlier records"


def resolve_flags(
    reference: Reference,
    flags: list[Flag],
    reason: str,
    *,
    by: str | None = None,
    at: datetime | None = None,
) -> None:
    """Move `flags` to the `resolved_flags` of `reference`, in place."""
    reference.flags = [flag for flag in reference.flags if flag not in flags]
    reference.resolved_flags = reference.resolved_flags + [
        ResolvedFlag(**dict(flag), reason=reason, by=by, at=at) for flag in flags
    ]


def _summarize_condition(check: Check) -> Condition:
    """Sum the findings since the first reference, except those that overlap a rejected finding."""
    latest = check.verification
    if latest.damage == "not-assessed":
        return Condition(crack_density=check.crack_density)
    rejected = [
        finding
        for finding in latest.findings
        if (review := check.get_review(finding.number)) and review.decision == "rejected"
    ]
    total = latest.since_first or latest
    kept_numbers = {
        finding.number
        for finding in total.findings
        if not any(
            finding.kind == other.kind
            and abs(finding.x + finding.width / 2 - other.x - other.width / 2) <= other.width / 4
            and abs(finding.y + finding.height / 2 - other.y - other.height / 2) <= other.height / 4
            for other in rejected
        )
    }
    area_px = sum(loss.area_px for loss in total.losses if loss.number in kept_numbers)
    length_px = sum(crack.length_px for crack in total.new_cracks if crack.number in kept_numbers)
    mm_per_px = latest.mm_per_px or total.mm_per_px
    return Condition(
        crack_density=check.crack_density,
        damaged_area_px=round(area_px, 1),
        damaged_area_mm2=mm_per_px and round(area_px * mm_per_px**2, 2),
        new_crack_length_px=round(length_px, 1),
        new_crack_length_mm=mm_per_px and round(length_px * mm_per_px, 2),
    )
