"""Find the pictures that share features with a query, in a hash table of 12 bytes per feature.

A visual word alone is weak evidence: a detail shares about five with its picture, as hundreds of
unrelated pictures do. Each hit is therefore checked against all sign bits of the feature, and the
hits in one picture must agree on a similarity transform.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from artauth.features.matching import Similarities
from artauth.features.pictures import mirror_features
from artauth.features.sift import Features
from artauth.features.vocabulary import CODE_LENGTH, compute_probe_words

SIGNATURE_DTYPE = np.dtype([("bits", "<i8"), ("frame", np.uint8, 4)])
Signatures = NDArray[np.void]
"""Records of `SIGNATURE_DTYPE`: the signs of a feature's code, and its quantized frame."""

_FRAME_STEPS = np.array([1.5, 1.5, 0.125, 2 * np.pi / 256], np.float32)
_MIN_WORD_BIT_COUNT = 12
_WEIGHT_BITS = 3
_ZERO_WEIGHT_DISTANCE = 12
"""A hit's weight is 1 for each `_WEIGHT_BITS` that its Hamming distance is below this."""
_MAX_BUCKET_SCAN = 8
"""At most this multiple of the mean bucket size is read, so equal pictures cost linear time."""
_VOTER_COUNT = 12


class RankedPicture(NamedTuple):
    """The index of a picture in the table, and the weight of its hits that agree."""

    picture_index: int
    score: float


def compute_signatures(features: Features) -> Signatures:
    """Return the signatures of `features`. Coordinates above 382 are clipped."""
    signatures = np.empty(len(features), SIGNATURE_DTYPE)
    signatures["bits"] = compute_probe_words(features["code"], CODE_LENGTH, 1)[:, 0]
    signatures["frame"] = (features["frame"] / _FRAME_STEPS).round().clip(0, 255)
    return signatures


class SignatureTable:
    """The signatures of many pictures, in buckets of about `bucket_size`. It is immutable."""

    def __init__(self, pictures: Sequence[Signatures], bucket_size: int) -> None:
        signatures = np.frombuffer(b"".join(pictures), SIGNATURE_DTYPE)
        self._picture_count = len(pictures)
        self._bit_count = max(_MIN_WORD_BIT_COUNT, (len(signatures) // bucket_size).bit_length())
        self._max_scan_length = _MAX_BUCKET_SCAN * bucket_size
        words = signatures["bits"] & (2**self._bit_count - 1)
        # Sorting each word with its index is several times faster than argsort.
        order = np.sort(words << 32 | np.arange(len(words))) & (2**32 - 1)
        self._offsets = np.append(0, np.bincount(words, minlength=2**self._bit_count).cumsum())
        self._bits = signatures["bits"][order]
        self._frames = np.take(signatures["frame"], order, axis=0)
        feature_counts = [len(picture) for picture in pictures]
        self._owners = np.repeat(np.arange(len(pictures), dtype=np.int32), feature_counts)[order]

    def search(
        self,
        queries: Sequence[Features],
        *,
        probe_count: int,
        max_distance: int,
        min_score: float,
        limit: int,
    ) -> list[list[RankedPicture]]:
        """Return up to `limit` pictures for each query or its mirror image, best first.

        Each feature reads `probe_count` buckets, and hits those within `max_distance` bits of it.
        """
        features = np.concatenate(queries)
        query_indices = np.repeat(np.arange(len(queries)), [len(query) for query in queries])
        features = np.concatenate([features, mirror_features(features)])
        view_indices = np.concatenate([2 * query_indices, 2 * query_indices + 1])
        feature_indices, rows, distances = self._find_hits(features, probe_count, max_distance)
        pair_ids = view_indices[feature_indices] * self._picture_count + self._owners[rows]
        order = np.argsort(pair_ids * CODE_LENGTH + distances)
        matches = Similarities.from_frames(
            features["frame"][feature_indices[order]], self._frames[rows[order]] * _FRAME_STEPS
        )
        weights = (_ZERO_WEIGHT_DISTANCE - distances[order]) / _WEIGHT_BITS
        pair_ids, scores = _compute_geometric_votes(pair_ids[order], matches, weights)
        rankings: list[dict[int, float]] = [{} for _ in queries]
        accepted = np.flatnonzero(scores >= min_score)
        accepted = accepted[np.argsort(-scores[accepted], kind="stable")]
        for pair_id, score in zip(*(a[accepted].tolist() for a in (pair_ids, scores)), strict=True):
            view_index, picture_index = divmod(pair_id, self._picture_count)
            if len(ranking := rankings[view_index // 2]) < limit:
                ranking.setdefault(picture_index, score)
        return [[RankedPicture(*entry) for entry in ranking.items()] for ranking in rankings]

    def _find_hits(
        self, features: Features, probe_count: int, max_distance: int
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """Return the feature index, the table row and the Hamming distance of each close pair."""
        words = compute_probe_words(features["code"], self._bit_count, probe_count)
        starts = self._offsets[words]
        lengths = np.minimum(self._offsets[words + 1] - starts, self._max_scan_length)
        rows = _concatenate_ranges(starts.ravel(), lengths.ravel())
        row_counts = lengths.sum(axis=1)
        query_bits = np.repeat(compute_signatures(features)["bits"], row_counts)
        distances = np.bitwise_count(self._bits[rows] ^ query_bits)
        hits = np.flatnonzero(distances <= max_distance)
        feature_indices = np.searchsorted(row_counts.cumsum(), hits, side="right")
        return feature_indices, rows[hits], distances[hits].astype(np.intp)


def _compute_geometric_votes(
    pair_ids: NDArray[np.intp], matches: Similarities, weights: NDArray[np.floating]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the distinct sorted `pair_ids`, each with the most weight that agrees with a match.

    Each pair's first `_VOTER_COUNT` matches vote, unless they are at the hypothesis's location.
    """
    starts = np.flatnonzero(np.diff(pair_ids, prepend=-1))
    counts = np.minimum(np.diff(starts, append=len(pair_ids)), _VOTER_COUNT)
    voter_counts = np.repeat(counts, counts)
    hypothesis_indices = np.repeat(_concatenate_ranges(starts, counts), voter_counts)
    voter_indices = _concatenate_ranges(np.repeat(starts, counts), voter_counts)
    is_other = hypothesis_indices != voter_indices
    hypothesis_indices, voter_indices = hypothesis_indices[is_other], voter_indices[is_other]
    hypotheses, voters = matches.select(hypothesis_indices), matches.select(voter_indices)
    is_elsewhere = np.abs(voters.reference_points - hypotheses.reference_points) > 2
    votes = weights[voter_indices] * (voters.compute_agreement_mask(hypotheses) & is_elsewhere)
    scores = weights / 2 + np.bincount(hypothesis_indices, votes, len(pair_ids))
    return pair_ids[starts], np.maximum.reduceat(scores, starts)


def _concatenate_ranges(starts: NDArray[np.intp], lengths: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    indices = np.repeat(starts - lengths.cumsum() + lengths, lengths)
    indices += np.arange(len(indices))
    return indices
