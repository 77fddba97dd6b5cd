"""Which labels attribute an image to one artist, for both training and evaluation."""

from collections.abc import Iterable

from artauth.datasets.authorship import parse_authorship
from artauth.datasets.catalog.columns import format_column_hint
from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.errors import UntrainableDatasetError


def get_exclusion_reason(label: str | None) -> str | None:
    """Return the reason why `label` is not an unqualified attribution to one artist, or None."""
    if label is None:
        return "it has no artist"
    authorship = parse_authorship(label)
    if authorship.is_autograph:
        return None
    if not authorship.artists:
        return f"{label!r} is anonymous"
    return f"{label!r} is a {'qualified' if authorship.qualifier else 'joint'} attribution"


def find_unattributed_images(images: Iterable[ImageRecord]) -> list[Skipped]:
    """Return an entry for each of `images` that is unlabeled, anonymous, qualified or joint."""
    return [
        Skipped(image.id, reason)
        for image in images
        if (reason := get_exclusion_reason(image.label))
    ]


def require_labels(collection: Collection) -> None:
    """Raise `UntrainableDatasetError`, listing the accepted headers, if no image has a label."""
    if not collection.labels:
        raise UntrainableDatasetError(
            f"{collection.name} has fewer than two artists, as no image has a label; use a "
            f"subdirectory per artist or, for a catalogue, {format_column_hint('artist')}"
        )
