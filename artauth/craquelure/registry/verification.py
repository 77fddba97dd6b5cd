"""Verify a photograph against the references of one enrolled work."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from artauth.craquelure.damage.assessment import DamageAssessment, MatchedReference
from artauth.craquelure.damage.color_image import ColorImage
from artauth.craquelure.matching.verdict import Comparison
from artauth.craquelure.photo import Photo
from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.comparisons import (
    ReferenceComparison,
    build_result_fields,
    select_best_comparison,
)
from artauth.craquelure.registry.placement import (
    extract_close_up_features,
    is_reliable_size,
    locate_close_up,
)
from artauth.craquelure.registry.records import OVERVIEW_AREA, Reference, WorkRecord
from artauth.craquelure.registry.selection import ReferenceSelector, Selection
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import Flag, Verification
from artauth.datasets.inputs import InputImage
from artauth.errors import WithdrawnError

_MAX_LISTED_AREAS = 30


@dataclass(frozen=True, eq=False)
class WorkAssessment(DamageAssessment):
    """A `DamageAssessment` against a work's latest references.

    Attributes:
        since_first: The assessment against its first references, if they are others.
        photo: The decoded photograph.
        first_comparison: Its comparison with the first reference, if they align.
    """

    since_first: DamageAssessment | None = field(default=None, repr=False)
    photo: Photo | None = field(default=None, repr=False)
    first_comparison: Comparison | None = field(default=None, repr=False)


def verify_against_work(
    store: RecordStore, work_id: str, photo: Photo, image: InputImage, mm_per_px: float | None
) -> WorkAssessment:
    """Compare `photo`, decoded from `image` at `mm_per_px`, with the references of `work_id`."""
    work = store.read_work(work_id)
    if work.withdrawn:
        raise WithdrawnError(f"the work {work_id!r} is withdrawn; restore it first")
    if not work.active_references:
        raise WithdrawnError(f"the work {work_id!r} has no active reference; restore or enrol one")
    selector = ReferenceSelector(store, photo, work.active_references)
    selection = selector.select()
    comparisons = [*selection.comparisons, *_compare_unregistered(selector, selection)]
    if not any(comparison.alignment for _, comparison in comparisons):
        verification = _create_unaligned_result(selector, work, comparisons[0], image.id)
        checksum = comparisons[0][0].sha256 if verification.reference else None
        return WorkAssessment.from_references(
            verification, [], photo, image.source, mm_per_px, reference_checksum=checksum
        )
    assessment = assess_selection(
        selector, work, selection._replace(comparisons=comparisons), image, mm_per_px
    )
    verification, overview = assessment.verification, work.overview
    is_on_overview = overview and overview.sha256 == assessment.reference_checksum
    if is_on_overview and verification.verdict == "inconclusive" and len(work.areas) > 1:
        verification.reason = (
            f"{verification.reason}; the enrolled areas are {_format_area_names(work)}"
        )
    return assessment


def assess_selection(
    selector: ReferenceSelector,
    work: WorkRecord,
    selection: Selection,
    image: InputImage,
    mm_per_px: float | None,
) -> WorkAssessment:
    """Decide the verdict, and assess the damage since the latest and the first references."""

    def assess(comparisons: Sequence[ReferenceComparison]) -> WorkAssessment:
        reference, comparison = comparisons[0]
        verification = Verification(
            image=image.id,
            area=work.get_area_name(reference),
            **build_result_fields(reference, comparison),
        )
        return WorkAssessment.from_references(
            verification,
            [_create_matched_reference(selector, *item) for item in comparisons],
            selector.photo,
            image.source,
            mm_per_px,
            reference_checksum=reference.sha256,
        )

    best = select_best_comparison([item for item in selection.comparisons if item[1].alignment])
    if best[1].verdict == "match" and not any(item.is_identified for _, item in selection.latest):
        selection = selection._replace(
            latest=[best], first=[best]
        )  # Its features did not register.
    can_decide = best[1].verdict == "match" or (
        best[1].verdict == "inconclusive" and best[1].is_assessable
    )
    if not (can_decide and selection.latest):
        return replace(assess([best]), photo=selector.photo, first_comparison=best[1])

    latest, first = selection.latest, selection.first or selection.latest
    assessment, since_first = assess(latest), None
    if first[0][0].key != latest[0][0].key:
        since_first = assess(first)
        _add_change_since_first(assessment.verification, since_first.verification, selection.series)
    # The first reference can be flagged against an earlier one that is now withdrawn or moved.
    _apply_damage_flags(assessment.verification, _list_damage_flags([first[0][0]]))
    return replace(
        assessment, since_first=since_first, photo=selector.photo, first_comparison=first[0][1]
    )


def _create_matched_reference(
    selector: ReferenceSelector, reference: Reference, comparison: Comparison
) -> MatchedReference:
    original_path = selector.store.get_original_path(reference.key)
    color_image = ColorImage(selector.open_fingerprint(reference), original_path)
    return MatchedReference(reference.image, comparison, reference.mm_per_px, color_image)


def _add_change_since_first(
    verification: Verification, since_first: Verification, series: Sequence[Reference]
) -> None:
    """Attach `since_first`. Its findings count as damage until a person has accepted them."""
    verification.since_first = since_first
    if since_first.damage != "found":
        return
    flags = _list_damage_flags(series)
    is_accepted = any(flag.kind == "damaged" for item in series for flag in item.resolved_flags)
    if not (flags or is_accepted or verification.damage == "found"):
        detail = f"the damage since {since_first.reference} has not been reviewed"
        flags = [Flag(kind="damaged", detail=detail)]
    _apply_damage_flags(verification, flags)


def _list_damage_flags(references: Sequence[Reference]) -> list[Flag]:
    return [flag for item in references for flag in item.flags if flag.kind == "damaged"]


def _apply_damage_flags(verification: Verification, flags: Sequence[Flag]) -> None:
    """Set `damage` to "found" if there are `flags`, and add those that `verification` lacks."""
    if flags:
        verification.damage = "found"
        new_flags = [flag for flag in flags if flag not in verification.flags]
        verification.flags = [*verification.flags, *new_flags]


def _compare_unregistered(
    selector: ReferenceSelector, selection: Selection
) -> list[ReferenceComparison]:
    """Search exhaustively in the references whose stored features may have misled."""
    compared_keys = {reference.key for reference, _ in selection.comparisons}
    others = [reference for reference in selector.references if reference.key not in compared_keys]
    if not any(comparison.alignment for _, comparison in selection.comparisons):
        if selection.comparisons and selector.photo.quality_issue:
            return []  # It must not match an overview that is as coarse as it is blurred.
        others.sort(key=lambda item: (item.is_overview, item.recency_key), reverse=True)
        return [*map(selector.compare, others[:1])]
    # Format 1 flagged a reference as unconfirmed without ruling out that it shows a replica.
    unconfirmed = [
        reference
        for reference, _ in selection.latest
        if any(flag.kind == "unconfirmed" for flag in reference.flags)
    ]
    return [
        selector.compare(other)
        for other in others
        if any(not reference.is_older_than(other) for reference in unconfirmed)
    ]


def _create_unaligned_result(
    selector: ReferenceSelector, work: WorkRecord, attempt: ReferenceComparison, image_id: str
) -> Verification:
    """Return the result for a photograph that aligns with no reference."""
    verification = Verification(image=image_id, **build_result_fields(*attempt))
    if len(work.active_references) > 1:
        verification.reference, verification.flags = None, []
    if not attempt[1].is_other_surface:
        return verification
    areas, overview = _format_area_names(work), work.overview
    if overview and locate_close_up(
        extract_close_up_features(selector.photo.gray), selector.open_fingerprint(overview)
    ):
        verification.reason = (
            f"it is on the overview, but no close-up shows it; the enrolled areas are {areas}"
        )
    elif _can_exclude_other_areas(work):
        verification.verdict = "mismatch"
        verification.reason = (
            f"{Reason.OTHER_SURFACE.format_message()}; the enrolled areas are {areas}"
        )
    else:
        verification.reason = Reason.AREA_NOT_ENROLLED.format_message(areas=areas)
    return verification


def _can_exclude_other_areas(work: WorkRecord) -> bool:
    """Return whether any close-up of `work` should have been found in one of its references."""
    references, overview = work.active_references, work.overview
    if overview is None:  # One unnamed surface is all that is known of the work.
        return len(work.areas) == 1 and any(
            not (reference.area or reference.quality_issue) for reference in references
        )
    close_ups = [item for item in references if not (item.is_overview or item == overview)]
    if close_ups:
        return all(
            item.is_disputed
            or (item.placement and is_reliable_size(item.placement.outline, overview))
            for item in close_ups
        )
    return not overview.quality_issue


def _format_area_names(work: WorkRecord) -> str:
    names = [name for name in work.areas if name.casefold() != OVERVIEW_AREA] or work.areas
    return ", ".join(names[:_MAX_LISTED_AREAS]) + " and others" * (len(names) > _MAX_LISTED_AREAS)
