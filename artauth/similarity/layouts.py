"""Find and align images of similar layout, as small gray squares."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.features.homography import Registration
from artauth.features.pictures import Gray, compute_resize_matrix

_SQUARE_SHAPE = (48, 48)
_FREQUENCY_COUNT = 8
_MIN_CORRELATION = 0.7
_TREE_COUNT = 24
_MAX_LEAF_SIZE = 512
_NEIGHBOR_COUNT = 8
_MAX_SHIFT_PIXELS = 6
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)


def find_layout_neighbors(thumbnails: Sequence[Gray]) -> list[tuple[int, int]]:
    """Return the index pairs of similar composition, in O(n log n), by a random projection forest.

    Each tree bisects the images along random directions until a leaf is small enough to compare
    exhaustively. Close pairs share a leaf in some tree.

    faiss is not used: its HNSW index is only about 10% faster at 46,000 images, and on macOS its
    OpenMP runtime conflicts with that of torch, which training loads in the same process.
    """
    descriptors = np.stack([_compute_descriptor(thumbnail) for thumbnail in thumbnails])
    neighbors = np.empty((0, 2), np.intp)
    rng = np.random.default_rng(0)
    for _ in range(_TREE_COUNT if len(thumbnails) > _MAX_LEAF_SIZE else 1):
        candidates = np.concatenate([neighbors, *_search_random_tree(descriptors, rng)])
        neighbors = _select_nearest_neighbors(candidates, descriptors)
    return sorted({(min(a, b), max(a, b)) for a, b in neighbors.tolist()})


def register_layouts(a: Gray, b: Gray) -> Registration | None:
    """Return the small affine map that aligns `a` to `b` as squares, or None if there is none."""
    fixed, moving = (cv2.equalizeHist(_resize_to_square(gray)) for gray in (a, b))
    identity = np.eye(2, 3, dtype=np.float32)
    try:
        _, warp = cv2.findTransformECC(fixed, moving, identity, cv2.MOTION_AFFINE, _ECC_CRITERIA)
    except cv2.error:  # Unrelated images do not converge.
        return None
    corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * len(fixed)
    if np.abs(warp[:, :2] @ corners + warp[:, 2:] - corners).max() > _MAX_SHIFT_PIXELS:
        return None
    registration = Registration(np.vstack([warp, (0, 0, 1)]), 0, np.divide(_SQUARE_SHAPE, 2))
    return registration.change_coordinates(
        compute_resize_matrix(_SQUARE_SHAPE, a.shape), compute_resize_matrix(_SQUARE_SHAPE, b.shape)
    )


def _resize_to_square(gray: Gray) -> Gray:
    return np.asarray(cv2.resize(gray, _SQUARE_SHAPE, interpolation=cv2.INTER_AREA), np.uint8)


def _compute_descriptor(thumbnail: Gray) -> NDArray[np.float32]:
    """Return the whitened lowest DCT frequencies as a unit vector, which is invariant to tone."""
    square = _resize_to_square(thumbnail).astype(np.float32)
    coefficients = cv2.dct(square)[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    whitened = (coefficients * np.hypot(*np.indices(coefficients.shape))).ravel()
    return np.asarray(whitened / (np.linalg.norm(whitened) + 1), np.float32)


def _search_random_tree(
    descriptors: NDArray[np.float32], rng: np.random.Generator
) -> list[NDArray[np.intp]]:
    """Build one tree, and return the correlated index pairs of each leaf, as (n, 2) arrays."""
    leaf_pairs, pending_nodes = [], [np.arange(len(descriptors))]
    while pending_nodes:
        indices = pending_nodes.pop()
        vectors = descriptors[indices]
        if len(indices) > _MAX_LEAF_SIZE:
            first, second = vectors[rng.choice(len(vectors), 2, replace=False)]
            pending_nodes += np.array_split(indices[np.argsort(vectors @ (first - second))], 2)
        else:
            leaf_pairs.append(indices[np.argwhere(vectors @ vectors.T >= _MIN_CORRELATION)])
    return leaf_pairs


def _select_nearest_neighbors(
    pairs: NDArray[np.intp], descriptors: NDArray[np.float32]
) -> NDArray[np.intp]:
    """Keep each image's `_NEIGHBOR_COUNT` closest (image, neighbor) rows, so cost stays linear."""
    image_count = len(descriptors)
    a, b = np.divmod(np.unique(pairs[:, 0] * image_count + pairs[:, 1]), image_count)
    a, b = a[a != b], b[a != b]
    order = np.lexsort((-np.einsum("ij,ij->i", descriptors[a], descriptors[b]), a))
    ranks = np.arange(len(a)) - np.searchsorted(a, a)
    selected = order[ranks < _NEIGHBOR_COUNT]
    return np.stack([a[selected], b[selected]], axis=1)
