"""Fit linear projections that keep the features which are stable between simulated photographs."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import eigh

from artauth.craquelure.features.keypoints import detect_keypoints
from artauth.craquelure.filters import GrayArray
from artauth.craquelure.simulation import camera
from artauth.craquelure.training.networks import SlimAutoencoder

EMBEDDING_LENGTH = 32
"""The length of a `Slim` network's embedding."""

_VIEW_SIZE = 176
_MAX_POSITION_ERROR = 2.5
_MAX_LOG_SIZE_ERROR = 0.3
_MIN_ANGLE_ERROR_COSINE = 0.93


def fit_discriminant_projection(
    pairs: NDArray[np.float32], component_count: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the mean of `pairs` (n, 2, length), and a projection (length, `component_count`).

    This is linear discriminant analysis with each pair as a class: the components maximize the
    ratio of the total variance to the variance within pairs.
    """
    samples = np.concatenate(pairs.swapaxes(0, 1))
    regularization = 1e-6 * np.eye(pairs.shape[2])
    total_covariance = np.cov(samples.T) + regularization
    within_covariance = np.cov((pairs[:, 0] - pairs[:, 1]).T) + 20 * regularization
    _, eigenvectors = eigh(total_covariance, within_covariance)  # In ascending order.
    projection = eigenvectors[:, ::-1][:, :component_count]
    return samples.mean(axis=0), projection.astype(np.float32, order="C")


@torch.no_grad()
def fit_embedding_head(network: SlimAutoencoder, windows: NDArray[np.uint8]) -> None:
    """Replace `network.projection` with a discriminant projection that is fitted on `windows`.

    It distinguishes real surfaces twice as well as the contrastive head that it replaces.
    """
    network.projection = torch.nn.Identity()
    rng = np.random.default_rng(0)

    def extract_texture_features(gray: GrayArray) -> NDArray[np.float32]:
        _, features = network.encode(torch.from_numpy(gray)[None, None].float())
        return features[0].numpy()

    pairs = []
    for seed, gray in enumerate(np.repeat(windows, 2, axis=0)):
        zoom = np.exp(rng.uniform(-0.25, 0.25))
        second_photo = camera.simulate_second_photo(gray, seed, side=_VIEW_SIZE, zoom=zoom)
        pairs.append((extract_texture_features(gray), extract_texture_features(second_photo)))
    mean, projection = map(
        torch.from_numpy, fit_discriminant_projection(np.array(pairs), EMBEDDING_LENGTH)
    )
    head = torch.nn.Linear(*projection.shape)
    head.weight[:] = projection.T
    head.bias[:] = -mean @ projection
    network.projection = head


def sample_descriptor_pairs(gray: GrayArray, seed: int) -> NDArray[np.float32]:
    """Return descriptors (n, 2, 128) of keypoints in the square `gray` and in a simulated photo.

    Two keypoints form a pair if their position, size and angle agree under the known transform.
    """
    rng, side = np.random.default_rng(seed), len(gray)
    zoom = np.exp(rng.uniform(-0.35, 0.35))
    matrix = camera.sample_view_matrix(rng, (side / 2, side / 2), side, zoom)
    second_photo = camera.simulate_capture(rng, camera.render_view(gray, matrix, side))
    first, second = detect_keypoints(gray, 1), detect_keypoints(second_photo, 1)

    expected_positions = first.frames[:, :2] @ matrix[:, :2].T + matrix[:, 2]
    position_errors = np.linalg.norm(expected_positions[:, None] - second.frames[:, :2], axis=2)
    log_size_errors = np.abs(np.log(second.frames[:, 2] / first.frames[:, 2, None] / zoom))
    rotation = np.arctan2(matrix[1, 0], matrix[0, 0])
    angle_errors = second.frames[:, 3] - first.frames[:, 3, None] - rotation
    first_indices, second_indices = np.nonzero(
        (position_errors < _MAX_POSITION_ERROR)
        & (log_size_errors < _MAX_LOG_SIZE_ERROR)
        & (np.cos(angle_errors) > _MIN_ANGLE_ERROR_COSINE)
    )
    return np.stack([first.descriptors[first_indices], second.descriptors[second_indices]], axis=1)
