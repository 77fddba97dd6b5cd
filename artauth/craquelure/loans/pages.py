"""Describe a work and its stored checks, for the pages of a condition report."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

import pyvips

from artauth.craquelure.loans.document import (
    CheckPage,
    Figure,
    FindingRow,
    Header,
    LabelledValues,
    Severity,
    Status,
)
from artauth.craquelure.loans.schemas import (
    OUTCOME_TITLES,
    Outcome,
    derive_outcome,
    derive_reviewed_outcome,
    list_decisions,
)
from artauth.craquelure.registry.records import Check, Reference, WorkRecord, normalize_work_id
from artauth.craquelure.registry.signing import read_trusted_keys
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import (
    CAUSE_DESCRIPTIONS,
    FINDING_TITLES,
    Finding,
    UnassessedCause,
    Verification,
)
from artauth.errors import InputError
from artauth.imaging.encoding import encode_jpeg
from artauth.reports.html import redact_parent_directories
from artauth.reports.pdf import isolate_text_direction

SEVERITIES: dict[Outcome, Severity] = {
    "damaged": "error",
    "other-work": "error",
    "retake": "warning",
    "not-checked": "warning",
    "condition-only": "warning",
    "intact": "ok",
}
MAX_IMAGE_SIDE = 1040
"""300 dots per inch in a figure. Typst keeps every image of a document decoded in memory."""

_NOT_RECORDED = "Not recorded"


def find_works(store: RecordStore, work_ids: Iterable[str]) -> list[WorkRecord]:
    """Return the enrolled works among a catalogue's `work_ids`, which may be invalid."""
    valid_ids = set()
    for work_id in work_ids:
        with suppress(InputError):
            valid_ids.add(normalize_work_id(work_id))
    return [*filter(None, store.directory.map_concurrently(store.find_work, sorted(valid_ids)))]


def list_non_overview_areas(work: WorkRecord) -> list[str]:
    """Return the areas of `work` without its overview, unless it has no other."""
    overview_area = work.overview and work.get_area_name(work.overview)
    return [area for area in work.areas if area != overview_area] or work.areas


def format_time(time: datetime) -> str:
    """Return `time` to the minute, in UTC."""
    return f"{time.astimezone(UTC):%F %H:%M} UTC"


def format_name(name: str) -> str:
    """Return a user's text or an image id, for use inside a sentence."""
    return isolate_text_direction(str(redact_parent_directories(name)))


def format_status(outcome: Outcome) -> Status:
    """Return the title of `outcome`, with its severity."""
    return Status(text=OUTCOME_TITLES[outcome], severity=SEVERITIES[outcome])


def describe_result(verification: Verification, check: Check | None = None) -> str:
    """Return the damage and the reason of `verification` in one line, with `check`'s reviews."""
    parts = []
    if verification.findings:
        parts.append(_format_finding_counts(verification))
        decisions = Counter(filter(None, list_decisions(check) if check else ()))
        parts += [f"{count} {decision}" for decision, count in sorted(decisions.items())]
    elif verification.damage != "not-assessed":
        damage = "damage" if verification.damage == "none" else "change since the latest reference"
        parts.append(
            f"no {damage} in the {_compute_examined_percent(verification)}% that was examined"
        )
    elif verification.verdict == "match":
        parts.append("damage was not assessed")
    if verification.since_first and verification.since_first.findings:
        parts.append(
            f"since the first reference: {_format_finding_counts(verification.since_first)}"
        )
    elif any(flag.kind == "damaged" for flag in verification.flags):
        parts.append("its reference shows damage that has not been reviewed")
    if derive_outcome(verification) == "condition-only":
        parts.append("its reference has no cracks to prove identity")
    elif verification.reason:
        prefix = "identity is not confirmed: " if parts else ""
        parts.append(prefix + verification.reason)
    return "; ".join(parts)


def build_work_header(work: WorkRecord) -> Header:
    """Return the identity of `work`. Its value and notes are omitted, as a report is passed on."""
    fields = [("Work", work.work), ("Artist", (work.artist or _NOT_RECORDED).replace("_", " "))]
    fields += [
        ("Lender", value) for name, value in work.metadata.items() if name.lower() == "lender"
    ]
    if work.withdrawn:
        fields.append(("Status", "Withdrawn"))
    return Header(
        title=format_name(work.title or work.work),
        fields=[(name, format_name(value)) for name, value in fields]
        + list_signer_warnings(work.signers),
    )


def list_chain_checksums(work: WorkRecord) -> LabelledValues:
    """Return the values with which a reader can later detect a change to the history of `work`."""
    return [
        (f"Chain head, {work.record_count:,} records", work.head or "not sealed yet"),
        *label_signers(work.signers),
    ]


def label_signers(signers: Collection[str]) -> LabelledValues:
    """Return the public keys `signers`, each labelled as untrusted if `check` would reject it."""
    keys = _read_available_trusted_keys()
    return [
        (f"{'Untrusted' if keys and signer not in keys else 'Signing'} key (Ed25519)", signer)
        for signer in signers
    ]


def list_signer_warnings(signers: Collection[str]) -> LabelledValues:
    """Return a header field, unless this user trusts all of the public keys `signers`."""
    keys = _read_available_trusted_keys()
    if keys.issuperset(signers):
        return []
    return [("History", "Signed by an untrusted key" if keys else "Signer not verified")]


def _read_available_trusted_keys() -> set[str]:
    """Return no keys if their files are unreadable or invalid, since a report signs nothing."""
    try:
        return read_trusted_keys()
    except InputError, OSError:
        return set()


def build_check_page(
    store: RecordStore, work: WorkRecord, check: Check, max_side: int = MAX_IMAGE_SIDE
) -> CheckPage:
    """Return the page of `check`, with its latest reviews, and its images within `max_side`."""
    verification = check.verification
    reference = work.find_reference(check.reference_sha256)
    pictures = {
        name: _downscale_jpeg(jpeg, max_side)
        for name, jpeg in store.read_check_pictures(work.work, check).items()
    }
    checksums = {
        "SHA-256 of the reference": check.reference_sha256,
        "SHA-256 of the photograph": check.image_sha256,
        "SHA-256 of the model": check.model_sha256,
    }
    kind = "Enrolment check" if check.kind == "enrolment" else "Check"
    return CheckPage(
        header=build_work_header(work),
        area=verification.area and format_name(verification.area),
        status=format_status(derive_reviewed_outcome(check)),
        fields=[
            ("Reference taken", _format_reference_date(reference)),
            ("Photograph taken", check.captured or _NOT_RECORDED),
            (f"{kind} {check.number}", format_time(check.at)),
            ("Operator", format_name(check.by)),
        ],
        figures=[*_iterate_figures(work, verification, pictures)],
        findings=[_build_finding_row(item, check, pictures) for item in verification.findings],
        notes=[*_iterate_notes(verification)],
        checksums=[
            *((name, value) for name, value in checksums.items() if value),
            *list_chain_checksums(work),
        ],
    )


def _downscale_jpeg(jpeg: bytes, max_side: int) -> bytes:
    header = pyvips.Image.new_from_buffer(jpeg, "")
    if max(header.width, header.height) <= max_side:
        return jpeg
    return encode_jpeg(pyvips.Image.thumbnail_buffer(jpeg, max_side).numpy())


def _compute_examined_percent(verification: Verification) -> int:
    """Round down, so that 100 means that nothing was left out."""
    return int(round(100 * verification.compared, 6))


def _format_finding_counts(verification: Verification) -> str:
    counts = Counter(FINDING_TITLES[finding.kind].lower() for finding in verification.findings)
    return ", ".join(
        f"{count} {title}{'' if count == 1 else 'es' if title.endswith('s') else 's'}"
        for title, count in counts.items()
    )


def _format_reference_date(reference: Reference | None) -> str:
    if reference is None:
        return _NOT_RECORDED
    return reference.captured or f"{_NOT_RECORDED}; enrolled {reference.enrolled_at:%F}"


def _iterate_figures(
    work: WorkRecord, verification: Verification, pictures: Mapping[str, bytes]
) -> Iterator[Figure]:
    image_name = format_name(verification.image)
    if "before" not in pictures:
        if "after" in pictures:
            yield Figure(image=pictures["after"], caption=image_name)
        return
    references = [verification.reference or "", *verification.other_references]
    names = ", ".join(map(format_name, references))
    scale_note = "" if verification.mm_per_px else ". No scale was recorded"
    yield Figure(image=pictures["before"], caption=f"Before: {names}, aligned")
    yield Figure(image=pictures["marked"], caption=f"After: {image_name}{scale_note}")
    first = verification.since_first
    if first and first.findings and "first-before" in pictures:
        first_reference = next((r for r in work.references if r.image == first.reference), None)
        name, date = format_name(first.reference or ""), _format_reference_date(first_reference)
        yield Figure(image=pictures["first-before"], caption=f"First reference: {name} ({date})")
        yield Figure(image=pictures["first-marked"], caption="Changes since the first reference")


def _build_finding_row(finding: Finding, check: Check, pictures: Mapping[str, bytes]) -> FindingRow:
    status, detail = Status(text="Not reviewed", severity="warning"), ""
    if review := check.get_review(finding.number):
        severity: Severity = "error" if review.decision == "confirmed" else "ok"
        status = Status(text=review.decision.capitalize(), severity=severity)
        detail = f"{format_name(review.by)}, {review.at:%F}: {format_name(review.note)}"
    return FindingRow(
        number=finding.number,
        title=FINDING_TITLES[finding.kind],
        size=finding.format_size(),
        review=status,
        review_detail=detail,
        before=pictures.get(f"{finding.number}-before"),
        after=pictures.get(f"{finding.number}-after"),
    )


def _iterate_notes(verification: Verification) -> Iterator[tuple[str, str]]:
    if verification.verdict == "match":
        yield (
            "Identity",
            f"The same surface. The cracks agree with a score of {verification.score:.2f}.",
        )
    else:
        yield "Identity", f"{verification.verdict.capitalize()}: {verification.reason}."
    if verification.damage == "not-assessed":
        yield "Not assessed", "The whole photograph."
    else:
        count = len(verification.findings)
        found = f"{count} finding{'s' * (count > 1)}" if count else "No change"
        yield (
            "Condition",
            f"{found} in the {_compute_examined_percent(verification)}% that was examined.",
        )
        yield "Not assessed", _describe_unassessed_areas(verification)
    if first := verification.since_first:
        findings = "; ".join(
            f"{finding.number}. {FINDING_TITLES[finding.kind]}, {finding.format_size()}"
            for finding in first.findings
        )
        fallback = "Not assessed" if first.damage == "not-assessed" else "No change"
        yield "Since the first reference", f"{findings or fallback}."
    for flag in verification.flags:
        yield "Flag on the reference", f"{flag.kind}: {flag.detail}."


def _describe_unassessed_areas(verification: Verification) -> str:
    areas_px: dict[UnassessedCause, float] = {}
    for area in verification.not_assessed:
        areas_px[area.cause] = areas_px.get(area.cause, 0) + area.area_px
    scale = verification.mm_per_px
    descriptions = [
        f"{CAUSE_DESCRIPTIONS[cause]} "
        + (f"({area_px * scale**2:,.1f} mm²)" if scale else f"({area_px:,.0f} px²)")
        for cause, area_px in areas_px.items()
    ]
    if verification.compared == 1 and not descriptions:
        return "None."
    summary = f"{100 - _compute_examined_percent(verification)}% of the photograph"
    return f"{summary}, hatched. {'. '.join(descriptions)}." if descriptions else f"{summary}."
