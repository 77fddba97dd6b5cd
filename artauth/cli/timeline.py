"""The text that `artauth registry` prints for a work."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from artauth.cli.formatting import format_flags

if TYPE_CHECKING:
    from artauth.craquelure.registry.records import Check, Condition, Event, Reference, WorkRecord


def format_work_summary(work: WorkRecord) -> str:
    """Return the work's line in a list."""
    text = f"{work.work}: {len(work.active_references)} enrolled"
    if work.withdrawn:
        text += ", withdrawn"
    if any(reference.flags for reference in work.active_references):
        text += ", flagged"
    description = ", ".join(filter(None, (work.title, work.artist)))
    return f"{text} ({description})" if description else text


def format_work(work: WorkRecord) -> Iterator[str]:
    """Yield the lines of `artauth registry show`."""
    yield format_work_summary(work)
    yield from (f"  {header}: {text}" for header, text in work.metadata.items())
    area_names = [*map(work.get_area_name, work.references)]
    for area_name in dict.fromkeys(area_names):
        yield ""
        yield f"Area {area_name}"
        for reference, name in zip(work.references, area_names, strict=True):
            if name == area_name:
                yield f"  {_format_reference(reference)}"
    yield ""
    yield "Timeline (UTC)"
    for event in work.timeline:
        yield f"  {_format_event(event)}"
        if event.condition and (condition := _format_condition(event.condition)):
            yield f"      {condition}"
        if event.action == "checked" and event.check:
            yield from (f"      {line}" for line in format_check(work.get_check(event.check)))
    yield ""
    yield f"Head: {work.head or 'none until the registry is migrated'}"


def format_check(check: Check) -> Iterator[str]:
    """Yield a line for each finding, with the latest decision on it."""
    from artauth.craquelure.schemas import FINDING_TITLES

    for finding in check.verification.findings:
        review = check.get_review(finding.number)
        decision = f"{review.decision} by {review.by}: {review.note}" if review else "not reviewed"
        yield (
            f"{finding.number}. {FINDING_TITLES[finding.kind]}, {finding.format_size()}, "
            f"at {finding.x}, {finding.y}; {decision}"
        )


def _format_reference(reference: Reference) -> str:
    text = (
        f"{reference.image} ({reference.sha256[:8]}), {reference.width} x {reference.height}, "
        f"capture date {reference.captured or 'unknown'}, "
        f"enrolled {reference.enrolled_at:%F %R} UTC by {reference.enrolled_by}"
    )
    if reference.placement:
        x, y = (sum(values) / 4 for values in zip(*reference.placement.outline, strict=True))
        text += f", at {x:.0f}, {y:.0f} on the overview"
    return text + ", withdrawn" * reference.withdrawn + format_flags(reference.flags)


def _format_event(event: Event) -> str:
    subject = f"check {event.check}" if event.check else event.reference
    parts = subject, event.area and f"area {event.area}", event.detail, event.reason
    text = f"{event.at:%F %R} {event.action} by {event.by}"
    if description := "; ".join(filter(None, parts)):
        text += f": {description}"
    return f"{text} (sealed at migration, {event.sealed_at:%F})" if event.sealed_at else text


def _format_condition(condition: Condition) -> str:
    parts = []
    if condition.crack_density is not None:
        parts.append(f"crack density {condition.crack_density:.1%}")
    if condition.damaged_area_mm2 is not None:
        parts.append(f"damaged area {condition.damaged_area_mm2:,.2f} mm²")
        parts.append(f"new cracks {condition.new_crack_length_mm:,.1f} mm")
    elif condition.damaged_area_px is not None:
        parts.append(f"damaged area {condition.damaged_area_px:,.0f} px²")
        parts.append(f"new cracks {condition.new_crack_length_px:,.0f} px")
    return ", ".join(parts) + " since the first reference" * (len(parts) > 1)
