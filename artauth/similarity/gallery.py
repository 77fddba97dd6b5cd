"""The duplicates of a run, as rows of `duplicates.csv` and `groups.csv`, and as a gallery."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from artauth.datasets.records import ImageRecord
from artauth.imaging.decoding import open_image
from artauth.reports.html import encode_jpeg_uri
from artauth.similarity.differences import (
    Copy,
    build_groups,
    describe_difference,
    find_framed_outline,
)
from artauth.similarity.duplicates import Duplicate
from artauth.similarity.sketches import Sketch

AGAINST_PREFIX = "--against "
"""Starts the internal ids of the second collection, whose own ids may repeat the first's."""

_MAX_SHOWN_GROUPS = 48
_MAX_SHOWN_MEMBERS = 8
_PREVIEW_SIDE = 240


class DuplicateRow(NamedTuple):
    """A row of `duplicates.csv`. `difference` is how `b` differs from `a`."""

    a: str
    b: str
    ssim: float
    artist_a: str | None
    artist_b: str | None
    cross_artist: bool
    group: int | None = None
    difference: str | None = None


class MemberRow(NamedTuple):
    """A row of `groups.csv`. `difference` is how `image` differs from the best copy."""

    group: int
    image: str
    best: bool
    difference: str
    width: int
    height: int
    artist: str | None
    against: bool


class GalleryGroup(NamedTuple):
    """The first members of a group, each with the data URI of its preview."""

    members: list[tuple[MemberRow, str]]
    member_count: int
    is_cross_artist: bool


class DuplicateTables(NamedTuple):
    """The rows of both tables, and the groups that the report shows."""

    pairs: list[DuplicateRow]
    members: list[MemberRow]
    gallery: list[GalleryGroup]


def build_duplicate_tables(
    images: Sequence[ImageRecord], sketches: Sequence[bytes], duplicates: Sequence[Duplicate]
) -> DuplicateTables:
    """Describe `duplicates`. Groups with different labels matter most, so they come first."""
    indices = sorted({index for pair in duplicates for index in (pair.a, pair.b)})
    copies = {i: Copy(Sketch.from_bytes(sketches[i]), images[i].byte_count) for i in indices}
    for a, b, _, matrix in duplicates:
        for inner, outer, to_outer in (a, b, matrix), (b, a, np.linalg.inv(matrix)):
            canvas = find_framed_outline(copies[inner].sketch, copies[outer].sketch, to_outer)
            if canvas is not None:
                copies[outer] = copies[outer]._replace(canvas=canvas)

    groups = sorted(
        build_groups(duplicates, copies),
        key=lambda group: (
            not _has_multiple_labels([images[index] for index, _ in group]),
            -len(group),
        ),
    )
    rows = {
        index: MemberRow(
            number,
            images[index].id.removeprefix(AGAINST_PREFIX),
            index == group[0].image_index,
            difference,
            *copies[index].sketch.shape[::-1],
            images[index].label,
            images[index].id.startswith(AGAINST_PREFIX),
        )
        for number, group in enumerate(groups, start=1)
        for index, difference in group
    }
    pairs = [
        DuplicateRow(
            rows[a].image,
            rows[b].image,
            round(ssim, 4),
            rows[a].artist,
            rows[b].artist,
            _has_multiple_labels([images[a], images[b]]),
            rows[a].group,
            describe_difference(copies[b], copies[a], np.asarray(np.linalg.inv(matrix), float)),
        )
        for a, b, ssim, matrix in duplicates
    ]
    gallery = [
        GalleryGroup(
            [(rows[i], _render_preview_uri(images[i])) for i, _ in group[:_MAX_SHOWN_MEMBERS]],
            len(group),
            _has_multiple_labels([images[index] for index, _ in group]),
        )
        for group in groups[:_MAX_SHOWN_GROUPS]
    ]
    return DuplicateTables(pairs, [*rows.values()], gallery)


def _has_multiple_labels(images: Sequence[ImageRecord]) -> bool:
    return len({image.label for image in images if image.label}) > 1


def _render_preview_uri(image: ImageRecord) -> str:
    return encode_jpeg_uri(open_image(image.file, lambda reader: reader.read_within(_PREVIEW_SIDE)))
