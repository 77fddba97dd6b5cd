"""Text output that several commands share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from artauth.craquelure.schemas import Flag, Identification

ACCURACY_TEMPLATE = (
    "Top-1 accuracy: {top1:.1%} on {works:,} works "
    "(95% interval {top1_interval[0]:.0%} to {top1_interval[1]:.0%})."
)


def format_identification(result: Identification) -> str:
    """Return the verdict, reference and flags of `result` as one line."""
    reference = f" with {result.reference}" if result.reference else ""
    work = f", work {result.work}" if result.work not in {None, result.reference} else ""
    detail = result.reason or f"score {result.score:.2f}"
    flags = format_flags(result.flags)
    return f"{result.image}: {result.verdict}{reference}{work} ({detail}){flags}"


def format_flags(flags: list[Flag]) -> str:
    """Return a line suffix with the details of `flags`."""
    return "".join(f"; flagged: {flag.detail}" for flag in flags)
