"""Match local features, and select the matches that agree on a similarity transform."""

from math import ceil
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from artauth.features.sift import Features, Frames

_HYPOTHESIS_COUNT = 96
_MAX_SIMILARITIES_PER_BLOCK = 1 << 24
_MAX_MATCHED_FEATURES = 2500


class Similarities(NamedTuple):
    """The similarity transform that each match defines by its size ratio and its angle.

    Points and `scaled_rotations` are complex numbers. `sizes` are those in the reference.
    """

    query_points: NDArray[np.complex64]
    reference_points: NDArray[np.complex64]
    scaled_rotations: NDArray[np.complex64]
    sizes: NDArray[np.float32]

    @classmethod
    def from_frames(cls, query_frames: Frames, reference_frames: Frames) -> Self:
        (x, y, size, angle), (to_x, to_y, to_size, to_angle) = query_frames.T, reference_frames.T
        scaled_rotations = to_size / size * np.exp(1j * (to_angle - angle))
        return cls(x + 1j * y, to_x + 1j * to_y, scaled_rotations, to_size)

    def select(self, indices: NDArray[np.intp]) -> Self:
        return type(self)(*(column[indices] for column in self))  # type: ignore[arg-type]

    def compute_agreement_mask(self, hypotheses: Self) -> NDArray[np.bool_]:
        """Return whether each match agrees with its hypothesis. The two broadcast."""
        rotations = hypotheses.scaled_rotations
        offsets = (self.query_points - hypotheses.query_points) * rotations
        position_errors = np.abs(self.reference_points - hypotheses.reference_points - offsets)
        has_same_rotation = np.abs(self.scaled_rotations - rotations) < 0.45 * np.abs(rotations)
        tolerances = self.sizes + 0.22 * np.abs(offsets)
        return np.asarray(has_same_rotation & (position_errors < tolerances))


def match_features(query: Features, reference: Features) -> tuple[Frames, Frames]:
    """Return the frames of matching features in `query` and in `reference`, best match first.

    Each feature of the smaller set is matched to its nearest neighbor in the larger one.
    """
    if len(query) > len(reference):
        return match_features(reference, query)[::-1]
    query = query[:: ceil(len(query) / _MAX_MATCHED_FEATURES)]
    reference_codes = reference["code"].astype(np.float32).T
    block_size = _MAX_SIMILARITIES_PER_BLOCK // len(reference) + 1
    nearest_indices, max_similarities = [], []
    for start in range(0, len(query), block_size):
        codes = query["code"][start : start + block_size].astype(np.float32)
        similarities = codes @ reference_codes
        nearest_indices.append(similarities.argmax(axis=1))
        max_similarities.append(similarities[np.arange(len(codes)), nearest_indices[-1]])
    order = np.argsort(-np.concatenate(max_similarities))
    return query["frame"][order], reference["frame"][np.concatenate(nearest_indices)[order]]


def select_consistent_matches(
    query_frames: Frames, reference_frames: Frames, hypothesis_count: int = _HYPOTHESIS_COUNT
) -> NDArray[np.bool_]:
    """Return the mask of the largest set of matches that agree on a similarity transform.

    One match defines a whole transform, so a few correct matches suffice. Each of the first
    `hypothesis_count` matches is a hypothesis, and all vote on it.
    """
    matches = Similarities.from_frames(query_frames, reference_frames)
    hypothesis_indices = np.arange(len(query_frames))[:hypothesis_count, None]
    votes = matches.compute_agreement_mask(matches.select(hypothesis_indices))
    return np.asarray(votes[votes.sum(axis=1).argmax()])


def count_distinct_matches(query_frames: Frames, reference_frames: Frames) -> int:
    """Count matches on a 3-pixel grid, because SIFT can put several keypoints at one location."""
    return min(
        len(set(((frames[:, 0] + 1j * frames[:, 1]) / 3).round().tolist()))
        for frames in (query_frames, reference_frames)
    )
