import numpy as np
import pytest
from scipy.optimize import minimize

from artauth.attribution.training import linear


@pytest.fixture
def separable_dataset():
    """The features, labels and group ids of 80 images in four classes."""
    rng = np.random.default_rng(2)
    labels, group_ids = np.arange(80) % 4, rng.integers(0, 40, 80)
    features = rng.normal(size=(80, 200)) + 4 * np.eye(4, 200)[labels]
    return features.astype(np.float32), labels, group_ids


def test_head_matches_the_optimum_of_lbfgs(separable_dataset):
    features, labels, group_ids = separable_dataset
    head = linear.fit_linear_head(features, labels, group_ids, 4).head
    design_matrix = np.c_[head.normalize_features(features), np.full(80, 0.1**0.5)]
    targets = (labels == 0) - 0.25

    def compute_loss_and_gradient(weights):
        errors = design_matrix @ weights - targets
        weighted_errors = np.where(errors * targets > 0, 0.05, 1) * errors
        loss = weighted_errors @ errors + 0.05 * weights @ weights
        return loss, 2 * (weighted_errors @ design_matrix + 0.05 * weights)

    optimum = minimize(compute_loss_and_gradient, np.zeros(201), method="L-BFGS-B", jac=True).x
    assert head(features)[:, 0] == pytest.approx(design_matrix @ optimum, abs=0.005)


@pytest.mark.parametrize("shard_count", [1, 2])
def test_group_label_does_not_leak_into_out_of_fold_scores(
    separable_dataset, shard_count, monkeypatch
):
    monkeypatch.setattr(linear, "_MAX_SHARD_SIZE", 80 // shard_count)
    features, labels, group_ids = separable_dataset
    scores = linear.fit_linear_head(features, labels, group_ids, 4).out_of_fold
    assert (scores.argmax(axis=1) == labels).mean() > 0.6

    # Duplicated noise with arbitrary labels can be classified only through leakage.
    duplicates, pair_ids = np.repeat(features[:40, 4:], 2, axis=0), np.arange(80) // 2
    arbitrary_labels = pair_ids % 10
    head, scores, _ = linear.fit_linear_head(duplicates, arbitrary_labels, pair_ids, 10)
    assert (scores.argmax(axis=1) == arbitrary_labels).mean() < 0.25
    assert (head(duplicates).argmax(axis=1) == arbitrary_labels).mean() > 0.9


def test_folds_are_stratified_when_labels_are_periodic():
    labels = np.arange(100) % 10
    features = np.eye(10, 50)[labels] + np.random.default_rng(0).normal(0, 0.01, (100, 50))
    features[:, 10:] = 0
    _, scores, _ = linear.fit_linear_head(features.astype(np.float32), labels, np.arange(100), 10)
    assert (scores.argmax(axis=1) == labels).all()
