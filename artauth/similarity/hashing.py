"""Gray thumbnails and perceptual hashes, which identify copies of an image."""

from collections.abc import Iterable
from functools import cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.imaging.reader import RgbArray

GrayThumbnail = NDArray[np.uint8]
PerceptualHashes = NDArray[np.uint64]
"""An array of (4, n), with one 256-bit hash per column."""

GRAY_THUMBNAIL_SIZE = 48
GRAY_THUMBNAIL_SOURCE_SIZE = 2 * GRAY_THUMBNAIL_SIZE
"""The size at which to decode an image if only its gray thumbnail is needed."""

_FREQUENCY_COUNT = 16
_CROP_MARGINS = (-3, -1.5, 0, 1.5, 3)
"""In thumbnail pixels. A negative margin extends the image."""

_MAX_CANDIDATE_DISTANCE_BITS = 104
_MAX_CANDIDATES = 16
_MAX_MATCH_DISTANCE_BITS = 48


def compute_gray_thumbnail(pixels: RgbArray) -> GrayThumbnail:
    """Return `pixels`, of any shape, as a gray square of `GRAY_THUMBNAIL_SIZE`."""
    size = GRAY_THUMBNAIL_SIZE, GRAY_THUMBNAIL_SIZE
    resized = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY), np.uint8)


def decode_gray_thumbnail(content: bytes) -> GrayThumbnail:
    """Return the thumbnail whose `tobytes()` is `content`."""
    return np.frombuffer(content, np.uint8).reshape(GRAY_THUMBNAIL_SIZE, GRAY_THUMBNAIL_SIZE)


def compute_perceptual_hash(thumbnail: GrayThumbnail) -> bytes:
    """Return the signs of the 256 lowest DCT coefficients, without their magnitudes.

    Few of them change when an image is re-encoded or resized.
    """
    coefficients = cv2.dct(thumbnail.astype(np.float32))[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    return np.packbits(coefficients > 0).tobytes()


def stack_hashes(hashes: Iterable[bytes]) -> PerceptualHashes:
    """Return `hashes` in the layout that is fastest to search."""
    return np.frombuffer(b"".join(hashes), np.uint64).reshape(-1, 4).T.copy()


def find_nearest_hash(thumbnail: GrayThumbnail, hashes: PerceptualHashes) -> int | None:
    """Return the index of the hash that matches `thumbnail`, allowing a small crop, or None."""
    query = stack_hashes([compute_perceptual_hash(thumbnail)])
    (distances,) = _compute_hamming_distances(query, hashes)
    candidates = np.flatnonzero(distances <= _MAX_CANDIDATE_DISTANCE_BITS)
    if not len(candidates):
        return None
    candidates = candidates[np.argsort(distances[candidates], kind="stable")[:_MAX_CANDIDATES]]
    crop_distances = _compute_hamming_distances(hashes[:, candidates], _hash_crops(thumbnail))
    min_distances = crop_distances.min(axis=1)
    if min_distances.min() > _MAX_MATCH_DISTANCE_BITS:
        return None
    return int(candidates[min_distances.argmin()])


def _hash_crops(thumbnail: GrayThumbnail) -> PerceptualHashes:
    """Return the hash of `thumbnail` for each combination of `_CROP_MARGINS` on its four sides."""
    bases = _compute_crop_dct_bases()
    # The product has a 16 x 16 block per vertical and horizontal crop. A uint16 is a block's row.
    hash_rows = np.packbits(bases @ thumbnail @ bases.T > 0).view(np.uint16)
    blocks = hash_rows.reshape(-1, _FREQUENCY_COUNT, len(_CROP_MARGINS) ** 2).swapaxes(1, 2)
    return stack_hashes([blocks.tobytes()])


def _compute_hamming_distances(a: PerceptualHashes, b: PerceptualHashes) -> NDArray[np.uint16]:
    return np.asarray(np.bitwise_count(a[..., None] ^ b[:, None]).sum(0, dtype=np.uint16))


@cache
def _compute_crop_dct_bases() -> NDArray[np.float32]:
    """Return one matrix per pair of margins, stacked, that crops a line and takes its low DCT."""
    size = GRAY_THUMBNAIL_SIZE
    cosines = cv2.dct(np.eye(size), flags=cv2.DCT_ROWS).T[:_FREQUENCY_COUNT]
    bases = []
    for start, end in product(_CROP_MARGINS, repeat=2):
        positions = np.linspace(start, size - 1 - end, size).clip(0, size - 1)
        interpolation = (1 - np.abs(positions[:, None] - np.arange(size))).clip(0)
        bases.append(cosines @ interpolation)
    return np.concatenate(bases, dtype=np.float32)
