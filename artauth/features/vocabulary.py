"""Project SIFT descriptors to short codes for matching, and hash codes to visual words."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Codes = NDArray[np.int8]
VisualWords = NDArray[np.int64]
"""The sorted indices at which a sparse binary vector is 1."""

VOCABULARY_FILE = "vocabulary.safetensors"
CODE_LENGTH = 48

_CODE_NORM = 300
_WORD_BIT_COUNT = 26


@dataclass(frozen=True)
class Vocabulary:
    """A linear projection that keeps what two photographs of one point have in common.

    The columns of `projection` are in order of decreasing reliability.
    """

    mean: NDArray[np.float32]
    projection: NDArray[np.float32]

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse the contents of `VOCABULARY_FILE`."""
        tensors = safetensors.numpy.load(content)
        return cls(tensors["centre"], tensors["axes"])

    def to_bytes(self) -> bytes:
        """Return the contents of `VOCABULARY_FILE`."""
        return safetensors.numpy.save({"centre": self.mean, "axes": self.projection})

    def encode_descriptors(self, descriptors: NDArray[np.float32]) -> Codes:
        """Project (n, 128) `descriptors` to (n, `CODE_LENGTH`) codes of equal norm."""
        projected = (descriptors - self.mean) @ self.projection
        normalized = projected / (np.linalg.norm(projected, axis=1, keepdims=True) + 1e-9)
        return np.asarray((_CODE_NORM * normalized).round().clip(-127, 127), np.int8)


def compute_visual_words(codes: Codes, probe_count: int = 1) -> VisualWords:
    """Hash each code to the sign bits of its first components, and return the distinct words.

    A query gets `probe_count` words per code, by flipping the least certain bits (multi-probe
    hashing). There are 67 million words, so two surfaces share very few by chance.
    """
    return np.unique(compute_probe_words(codes, _WORD_BIT_COUNT, probe_count))


def compute_probe_words(codes: Codes, bit_count: int, probe_count: int) -> NDArray[np.int64]:
    """Return the (n, `probe_count`) most probable words of `bit_count` bits for each code."""
    bits = np.zeros((len(codes), 64), bool)
    bits[:, :bit_count] = codes[:, :bit_count] > 0
    words = np.packbits(bits, bitorder="little").view("<i8")
    if probe_count == 1 or not len(codes):
        return np.asarray(words[:, None])
    magnitudes = np.abs(codes[:, :bit_count], dtype=np.float32)
    uncertain_count = probe_count.bit_length() + 2
    uncertain_bits = np.argsort(magnitudes, axis=1)[:, :uncertain_count]
    flip_patterns = (np.arange(2**uncertain_count)[:, None] >> np.arange(uncertain_count)) & 1
    bit_costs = np.take_along_axis(magnitudes, uncertain_bits, axis=1)
    pattern_costs = bit_costs @ flip_patterns.T.astype(np.float32)
    cheapest_patterns = np.argpartition(pattern_costs, probe_count, axis=1)[:, :probe_count]
    flip_masks = (1 << uncertain_bits).astype(float) @ flip_patterns.T.astype(float)
    cheapest_masks = np.take_along_axis(flip_masks, cheapest_patterns, axis=1).astype(np.int64)
    return np.asarray(words[:, None] ^ cheapest_masks)
