"""Select the images that an artist model can be trained on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from artauth.attribution.labels import find_unattributed_images, require_labels
from artauth.datasets.authorship import parse_authorship
from artauth.datasets.labels import normalize_label
from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.errors import UntrainableDatasetError

_IMITATION_QUALIFIER = re.compile(
    r"""
    workshop|wkshp|studio|shop|circle|follow|school|imita|assistant|pupil|student|apprentice|discip
    |cop[iy]|kopie|replica|pastiche|fake|forger|pseudo|rejected|after|manner|manier|style|milieu
    |atelier|bottega|umkreis|umfeld|entourage|cerchi|ambito|nach|suiveur|seguace|seguidor|ecole
    |scuola|escuela|skola|apres|navolger|omgeving|werkplaats|werkstatt|obrador|taller|circulo|eleve
    |allievo|leerling|schule|kreis|kring|trant|naar|gout|based\ on
    """,
    re.VERBOSE,
)
_PARTLY_AUTOGRAPH_QUALIFIER = re.compile(r"[&?]|\b(?:and|or|with|und|et|role|possibly|perhaps)\b")
_IMITATION_LABEL = "Imitation"
"""It is a qualifier without a name, so it is never an artist."""
_IMITATION_ID_PREFIX = "imitations: "


def is_imitation(image: ImageRecord) -> bool:
    """Return whether a trainable `image` is a negative example, and not a genuine work."""
    return not image.authorship.is_autograph


def is_derivative_label(label: str | None) -> bool:
    """Return whether `label` denies the named artist's hand, as "Workshop of Rubens" does.

    "Attributed to Rubens" and "Rubens and workshop" do not, nor does "Rubens after Titian".
    """
    authorship = parse_authorship(label)
    qualifier = normalize_label(authorship.qualifier)
    if len(authorship.artists) != 1 or _PARTLY_AUTOGRAPH_QUALIFIER.search(qualifier):
        return False
    return bool(_IMITATION_QUALIFIER.search(qualifier))


def add_imitations(collection: Collection, imitations: Collection) -> Collection:
    """Return `collection` followed by `imitations`, which replace any images of the same files."""
    imitation_paths = {image.file.path for image in imitations.images}
    works = [image for image in collection.images if image.file.path not in imitation_paths]
    negatives = [
        replace(image, id=_IMITATION_ID_PREFIX + image.id, label=_IMITATION_LABEL, split=None)
        for image in imitations.images
    ]
    skipped = (Skipped(_IMITATION_ID_PREFIX + path, reason) for path, reason in imitations.skipped)
    return Collection(collection.name, (*works, *negatives), (*collection.skipped, *skipped))


def select_labeled_images(
    collection: Collection, *, use_imitations: bool
) -> tuple[list[ImageRecord], list[Skipped]]:
    """Return the genuine works followed by any imitations, and the images that are neither."""
    require_labels(collection)
    works = [image for image in collection.images if image.authorship.is_autograph]
    imitations = dict.fromkeys(
        image
        for image in collection.images
        if use_imitations and (image.label == _IMITATION_LABEL or is_derivative_label(image.label))
    )
    others = (image for image in collection.images if image not in imitations)
    return [*works, *imitations], find_unattributed_images(others)


def partition_trainable_images(
    collection: Collection, min_works: int, *, use_imitations: bool = True
) -> tuple[list[ImageRecord], list[Skipped]]:
    """Return the trainable images and the excluded ones, from labels alone. Opens no file."""
    images, excluded = select_labeled_images(collection, use_imitations=use_imitations)
    excluded += find_rare_labels({image: index for index, image in enumerate(images)}, min_works)
    all_skipped = [*collection.skipped, *excluded]
    return require_two_artists(collection.name, images, all_skipped, min_works), excluded


def find_rare_labels(group_ids: Mapping[ImageRecord, int], min_works: int) -> list[Skipped]:
    """Return an entry for each work whose artist has fewer than `min_works` distinct groups."""
    groups_by_label = defaultdict(set)
    for image, group_id in group_ids.items():
        groups_by_label[image.label].add(group_id)
    return [
        Skipped(
            image.id,
            f"{image.label!r} has {work_count} distinct works, and --min-works is {min_works}",
        )
        for image in group_ids
        if not is_imitation(image) and (work_count := len(groups_by_label[image.label])) < min_works
    ]


def require_two_artists(
    collection_name: str, images: Iterable[ImageRecord], excluded: list[Skipped], min_works: int
) -> list[ImageRecord]:
    """Return the `images` not in `excluded`. Raise if they have fewer than two artists."""
    excluded_ids = {entry.path for entry in excluded}
    remaining = [image for image in images if image.id not in excluded_ids]
    if len({image.label for image in remaining if not is_imitation(image)}) < 2:
        cause = f" (excluded {excluded[0].path}: {excluded[0].reason})" if excluded else ""
        raise UntrainableDatasetError(
            f"{collection_name} has fewer than two artists to train on{cause}; add a subdirectory "
            f"or catalogue rows for each, with {min_works} or more works"
        )
    return remaining
