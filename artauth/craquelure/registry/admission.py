"""Compare a new reference with the others of its work: place it, flag it, and record its damage."""

import copy
from collections.abc import Iterator, Sequence

from artauth.craquelure.matching.verdict import Comparison
from artauth.craquelure.photo import Photo
from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.checks import draft_check, write_check_files
from artauth.craquelure.registry.comparisons import ReferenceComparison
from artauth.craquelure.registry.entries import (
    Entry,
    FlagsRaised,
    FlagsResolved,
    ReferenceAdded,
    ReferenceAmended,
    ReferencePlaced,
)
from artauth.craquelure.registry.placement import extract_close_up_features, locate_close_up
from artauth.craquelure.registry.records import Check, Placement, Reference, WorkRecord
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.registry.selection import ReferenceSelector, Selection, get_zoom
from artauth.craquelure.registry.staging import Amendment
from artauth.craquelure.registry.store import WorkEditor
from artauth.craquelure.registry.verification import assess_selection
from artauth.craquelure.schemas import Flag, Verification
from artauth.datasets.inputs import InputImage
from artauth.datasets.records import ImageRecord
from artauth.imaging.reader import Box

_MAX_COMPARABLE_ZOOM = 3.5
_MIN_SAME_AREA_FRACTION = 0.5
_MAX_EXHAUSTIVE_COMPARISONS = 4
_UNINFORMATIVE_REASONS = {Reason.LOW_OVERLAP, Reason.FEW_CRACKS, Reason.NO_CRAQUELURE}


def admit_reference(registry: Registry, editor: WorkEditor, entry: ReferenceAdded) -> None:
    """Append `entry`, with the flags, placements and damage that follow from it, all or none."""
    work, reference = editor.work, entry.record
    entries: list[Entry] = [entry]
    if work.references:
        selector = ReferenceSelector(editor.store, read_photo(registry, reference), work.references)
        selection = selector.select(registry.open_fingerprint(reference.key).features)
        entries += _flag_contradictions(selector, selection, reference, entry.by)
        entries += _record_enrolment_damage(
            registry, selector, selection, work, reference, entry.by
        )
        extended_work = work.model_copy(update={"references": [*work.references, reference]})
        entries += _place_on_overview(registry, extended_work, reference, entry.by)
    editor.append(*entries)


def amend_reference(
    registry: Registry, editor: WorkEditor, sha256: str, amendment: Amendment
) -> None:
    """Append `amendment`. A new date can end a contradiction, and a new area start one."""
    if not (previous := editor.work.find_reference(sha256)):
        return
    changes, actor = amendment
    reference = previous.model_copy(update=changes)
    others = [other for other in editor.work.references if other is not previous]
    work = editor.work.model_copy(update={"references": [*others, reference]})
    entries: list[Entry] = [ReferenceAmended(sha256=sha256, changes=changes, by=actor)]
    if replaced := [
        f"{name} was {value}"
        for name in ("captured", "mm_per_px")
        if name in changes and (value := getattr(previous, name))
    ]:
        detail = f"{', '.join(replaced)} until {actor} changed it on {entries[0].at:%F}"
        entries.append(
            FlagsRaised(sha256=sha256, flags=[Flag(kind="amended", detail=detail)], by=actor)
        )
    if "captured" in changes:
        entries += _reassign_contradiction_flags(work, actor)
    if "area" in changes:
        entries += _place_on_overview(registry, work, reference, actor)
    editor.append(*entries)


def read_photo(registry: Registry, reference: Reference) -> Photo:
    """Return the gray image that the fingerprint of `reference` stores."""
    box = Box(0, 0, reference.width, reference.height)
    return Photo(registry.open_fingerprint(reference.key).read_region(box), registry.model)


def _flag_contradictions(
    selector: ReferenceSelector, selection: Selection, reference: Reference, actor: str
) -> Iterator[Entry]:
    """Flag whichever side of each contradiction is not known to be older.

    `reference` is changed in place, and the entries are for the other references.
    """
    comparisons = [*selection.comparisons]
    if not selection.latest:
        # The thumbnails can miss a replica that overlaps a reference only in part.
        others = [
            other
            for other in selector.references
            if other.has_same_area(reference) or not (other.area and reference.area)
        ]
        others.sort(key=lambda other: not other.has_same_area(reference))
        comparisons += map(selector.compare, others[:_MAX_EXHAUSTIVE_COMPARISONS])
    for other, comparison in {item[0].key: item for item in comparisons}.values():
        if comparison.is_identified:
            reference.flags += [
                flag for flag in other.blocking_flags if flag not in reference.flags
            ]
        elif not other.is_disputed and _is_contradiction(reference, other, comparison, selection):
            is_mismatch = comparison.verdict == "mismatch"
            # Short of a mismatch, only a usable photograph is evidence against the other.
            if not reference.is_older_than(other) and (is_mismatch or not other.quality_issue):
                reference.flags.append(_create_contradiction_flag(other, is_mismatch=is_mismatch))
            if not other.is_older_than(reference) and (is_mismatch or not reference.quality_issue):
                flag = _create_contradiction_flag(reference, is_mismatch=is_mismatch)
                yield FlagsRaised(sha256=other.sha256, flags=[flag], by=actor)


def _is_contradiction(
    reference: Reference, other: Reference, comparison: Comparison, selection: Selection
) -> bool:
    """Return whether the two should have matched, given that they did not."""
    zoom = get_zoom(comparison)
    if zoom and not 1 / _MAX_COMPARABLE_ZOOM < zoom < _MAX_COMPARABLE_ZOOM:
        return False
    if comparison.verdict == "mismatch":
        return True
    is_confirmed = any(item.is_identified for _, item in selection.latest)
    if is_confirmed or reference.is_overview or other.is_overview:
        return False
    if not zoom:
        return reference.has_same_area(other)
    are_usable = not (reference.quality_issue or other.quality_issue)
    return are_usable and comparison.reason_code not in _UNINFORMATIVE_REASONS


def _create_contradiction_flag(other: Reference, *, is_mismatch: bool = True) -> Flag:
    detail = (
        f"it shows {other.image} with other cracks"
        if is_mismatch
        else f"it does not match {other.image}, which shows the same area"
    )
    return Flag(kind="contradicts", detail=detail, rival=other.key)


def _reassign_contradiction_flags(work: WorkRecord, actor: str) -> Iterator[Entry]:
    """Move each "contradicts" flag of `work` to the sides that are not known to be older."""
    for reference in work.references:
        for other in work.references:
            expected = _create_contradiction_flag(other)
            for flag in reference.flags:
                # A flag of format 1 has no rival.
                if flag.conflicting_key != other.key and flag.detail != expected.detail:
                    continue
                if reference.is_older_than(other):
                    yield FlagsResolved(
                        sha256=reference.sha256,
                        kinds=["contradicts"],
                        rival=flag.conflicting_key,
                        reason=f"it is now known to be older than {other.image}",
                        by=actor,
                    )
                if not other.is_older_than(reference) and not other.is_disputed:
                    is_mismatch = flag.detail == expected.detail
                    flags = [_create_contradiction_flag(reference, is_mismatch=is_mismatch)]
                    yield FlagsRaised(sha256=other.sha256, flags=flags, by=actor)


def _record_enrolment_damage(
    registry: Registry,
    selector: ReferenceSelector,
    selection: Selection,
    work: WorkRecord,
    reference: Reference,
    actor: str,
) -> Iterator[Entry]:
    """Check the newer of `reference` and the latest of its area against the older."""
    comparable = [
        (other, comparison)
        for other, comparison in selection.latest
        if get_zoom(comparison) > 1 / _MAX_COMPARABLE_ZOOM and not reference.is_other_view(other)
    ]
    if not comparable:
        return
    predecessor, comparison = comparable[0]
    shared_fraction = comparison.compared_pixel_count / selector.photo.gray.size
    if (
        shared_fraction >= _MIN_SAME_AREA_FRACTION
        and predecessor.is_overview == reference.is_overview
    ):
        reference.predecessor_sha256 = predecessor.sha256
    if reference.is_disputed:
        return
    newer, selection = reference, selection._replace(latest=comparable)
    if reference.recency_key < predecessor.recency_key:
        newer, work = predecessor, work.model_copy(update={"references": [reference]})
        selector = ReferenceSelector(selector.store, read_photo(registry, newer), [reference])
        selection = selector.select(registry.open_fingerprint(newer.key).features)
    if selection.latest:
        yield from _store_enrolment_check(selector, selection, work, newer, actor)


def _store_enrolment_check(
    selector: ReferenceSelector,
    selection: Selection,
    work: WorkRecord,
    reference: Reference,
    actor: str,
) -> Iterator[Entry]:
    store = selector.store
    latest, first = _accept_same_capture(selection.latest), _accept_same_capture(selection.first)
    selection = Selection(latest, latest, first, selection.series)
    path = store.get_original_path(reference.key)
    image = InputImage(path, id=reference.image)
    assessment = assess_selection(selector, work, selection, image, reference.mm_per_px)
    verification = assessment.verification
    reference.mm_per_px = reference.mm_per_px or verification.mm_per_px
    if check := _find_reviewed_check(work, reference, verification):
        reason = f"each finding of check {check.number} was reviewed"
        yield FlagsResolved(sha256=reference.sha256, kinds=["damaged"], reason=reason, by=actor)
        return
    if not verification.findings and latest[0][0].enrolled_at == reference.enrolled_at:
        return
    draft = draft_check(
        assessment, ImageRecord(reference.image, path, 0, "", captured=reference.captured)
    )
    draft.check.kind = "enrolment"
    yield write_check_files(store, draft, actor)
    if verification.findings:
        detail = (
            f"it shows damage since {verification.reference}; "
            f"review the findings of check {len(work.checks) + 1}"
        )
        yield FlagsRaised(
            sha256=reference.sha256, flags=[Flag(kind="damaged", detail=detail)], by=actor
        )


def _find_reviewed_check(
    work: WorkRecord, reference: Reference, verification: Verification
) -> Check | None:
    """Return an earlier check of the same file in which a person reviewed the same findings."""

    def list_boxes(result: Verification) -> list[tuple[object, ...]]:
        return [(item.kind, item.x, item.y, item.width, item.height) for item in result.findings]

    for check in work.checks:
        if (
            check.reviews
            and check.image_sha256 == reference.sha256
            and list_boxes(check.verification) == list_boxes(verification)
            and all(check.get_review(finding.number) for finding in verification.findings)
        ):
            return check
    return None


def _accept_same_capture(comparisons: Sequence[ReferenceComparison]) -> list[ReferenceComparison]:
    """Treat an edited copy as a match, so that an edit cannot add damage unnoticed."""
    return [
        (reference, copy.replace(item, verdict="match", reason_code=None))
        if item.is_identified
        else (reference, item)
        for reference, item in comparisons
    ]


def _place_on_overview(
    registry: Registry, work: WorkRecord, reference: Reference, actor: str
) -> Iterator[Entry]:
    """Place `reference` on the work's overview, and the others too if that overview is new."""
    if not (overview := work.overview):
        return
    was_known = any(other.area and other is not reference for other in work.references)
    for other in work.references if overview is reference or not was_known else [reference]:
        if other is overview or other.is_overview:
            continue
        close_up = extract_close_up_features(read_photo(registry, other).gray)
        overview_file = registry.open_fingerprint(overview.key)
        if outline := locate_close_up(close_up, overview_file):
            placement = Placement(overview_sha256=overview.sha256, outline=outline)
            if placement != other.placement:
                yield ReferencePlaced(sha256=other.sha256, placement=placement, by=actor)
