"""Select the comparison that decides the verdict, among those with several references."""

import copy
from collections.abc import Sequence
from typing import TypedDict

from artauth.craquelure.matching.verdict import Comparison
from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.schemas import Flag, Verdict

ReferenceComparison = tuple[Reference, Comparison]

_MIN_RELATIVE_COVERAGE = 0.8
"""A match is preferred if it compared this fraction of the pixels that the largest match did."""


class ResultFields(TypedDict):
    """The fields of an `Identification` that describe the deciding comparison."""

    reference: str
    work: str
    flags: list[Flag]
    verdict: Verdict
    score: float
    reason: str | None


def filter_undisputed_matches(
    comparisons: Sequence[ReferenceComparison],
) -> list[ReferenceComparison]:
    """Return the matches that no reference of the same work contradicts, newest first."""
    contradicted_work_ids = _find_contradicted_works(comparisons)
    matches = [
        (reference, comparison)
        for reference, comparison in comparisons
        if comparison.verdict == "match"
        and not reference.is_disputed
        and reference.work not in contradicted_work_ids
    ]
    return sorted(matches, key=lambda match: match[0].recency_key, reverse=True)


def select_best_comparison(comparisons: Sequence[ReferenceComparison]) -> ReferenceComparison:
    """Return the deciding comparison. A disputed match is returned as "inconclusive".

    Finding that the photograph is a reference's own capture overrides every other result. Otherwise
    the newest undisputed match that covers most of the photograph decides.
    """
    undisputed_matches = [comparison for _, comparison in filter_undisputed_matches(comparisons)]
    max_pixel_count = max((match.compared_pixel_count for match in undisputed_matches), default=0)

    def is_undisputed_match(comparison: Comparison) -> bool:
        return any(comparison is match for match in undisputed_matches)

    def compute_priority(candidate: ReferenceComparison) -> tuple[object, ...]:
        reference, comparison = candidate
        coverage_and_recency: tuple[object, ...] = ()
        if is_undisputed := is_undisputed_match(comparison):
            is_large = comparison.compared_pixel_count >= _MIN_RELATIVE_COVERAGE * max_pixel_count
            coverage_and_recency = is_large, reference.recency_key
        return (
            comparison.reason_code is Reason.SAME_CAPTURE,
            is_undisputed,
            comparison.verdict == "match",
            -sum(flag.kind == "other-work" for flag in reference.flags),
            coverage_and_recency,
            comparison.score,
        )

    reference, comparison = max(comparisons, key=compute_priority)
    is_overruled = comparison.verdict == "match" and not is_undisputed_match(comparison)
    if is_overruled or (reference.is_disputed and comparison.is_assessable):
        is_duplicate = _find_other_work(reference) is not None
        reason_code = Reason.DUPLICATE_SURFACE if is_duplicate else Reason.DISPUTED_REFERENCE
        comparison = copy.replace(comparison, verdict="inconclusive", reason_code=reason_code)
    return reference, comparison


def build_result_fields(reference: Reference, comparison: Comparison) -> ResultFields:
    """Return the keyword arguments that put `comparison` into an `Identification`."""
    reason_code = comparison.reason_code
    return ResultFields(
        reference=reference.image,
        work=reference.work,
        flags=reference.flags,
        verdict=comparison.verdict,
        score=comparison.score,
        reason=reason_code and reason_code.format_message(work_id=_find_other_work(reference)),
    )


def _find_other_work(reference: Reference) -> str | None:
    """Return the id of the work because of which `reference` gives no match, if there is one."""
    return next(filter(None, (flag.other_work for flag in reference.blocking_flags)), None)


def _find_contradicted_works(comparisons: Sequence[ReferenceComparison]) -> set[str]:
    """Return the ids of works with a mismatching reference and no older or accepted match."""
    matched_references = [
        reference
        for reference, comparison in comparisons
        if comparison.verdict == "match" and not reference.is_disputed
    ]
    return {
        reference.work
        for reference, comparison in comparisons
        if comparison.verdict == "mismatch"
        and reference not in matched_references  # Otherwise only one alignment was wrong.
        and not any(
            matched.work == reference.work
            and (
                matched.is_older_than(reference)
                or any(flag.kind == "contradicts" and flag.by for flag in matched.resolved_flags)
            )
            for matched in matched_references
        )
    }
