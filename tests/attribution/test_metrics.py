import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, precision_recall_fscore_support

from artauth.attribution.calibration import ScoreCalibration
from artauth.attribution.decision import DecisionRule
from artauth.attribution.evaluation import metrics
from artauth.attribution.evaluation.predictions import LabeledPredictions
from artauth.models.calibration import softmax


def compute_confusion_matrix(scores, true_labels):
    artists = [*map(str, range(scores.shape[1]))]
    predictions = LabeledPredictions(
        artists, true_labels, scores, DecisionRule(ScoreCalibration(1, 0), None)
    )
    return predictions.confusion_matrix


@pytest.mark.parametrize(
    ("name", "expected"),
    [("resnet101", (0.749021, 0.873101, 0.863367)), ("resnet18", (0.696970, 0.846782, 0.837215))],
)
def test_metrics_reproduce_the_paper(data_directory, name, expected):
    path = data_directory / "dobbs" / f"{name}_cm.csv"
    matrix = np.loadtxt(path, int, delimiter=",", skiprows=1, usecols=range(1, 91))
    actual = metrics.compute_overall_metrics(matrix)
    keys = "top1", "micro_balanced_accuracy", "macro_balanced_accuracy"
    assert [actual[key] for key in keys] == pytest.approx(expected, abs=1e-6)


def test_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    true_labels = rng.choice(7, 400, p=np.arange(1, 8) / 28)
    scores = rng.normal(size=(400, 7)) + 1.5 * np.eye(7)[true_labels]
    predicted_labels, matrix = scores.argmax(axis=1), compute_confusion_matrix(scores, true_labels)
    actual = metrics.compute_overall_metrics(matrix)

    for average in "micro", "macro":
        expected = precision_recall_fscore_support(true_labels, predicted_labels, average=average)
        values = [actual[f"{average}_{name}"] for name in ("precision", "recall", "f1")]
        assert values == pytest.approx(expected[:3])
    expected_accuracy = balanced_accuracy_score(true_labels, predicted_labels)
    assert actual["mean_class_accuracy"] == pytest.approx(expected_accuracy)
    intervals = metrics.compute_confidence_intervals(matrix)
    assert all(low < actual[name] < high for name, (low, high) in intervals.items())
    bootstrap_interval, wilson_interval = intervals["micro_recall"], intervals["top1"]
    assert bootstrap_interval == pytest.approx(wilson_interval, abs=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("class_count", "expected_top5"), [(2, 1), (5, 1), (6, 5 / 6), (40, 1 / 8)]
)
def test_top5_and_confusion_matrix_for_any_class_count(class_count, expected_top5):
    scores = np.tile(np.arange(class_count, 0, -1.0), (class_count, 1))
    true_labels = np.arange(class_count)
    assert metrics.compute_top5_accuracy(scores, true_labels) == pytest.approx(expected_top5)
    assert metrics.compute_top5_accuracy(scores[:2], true_labels[:2]) == 1  # Classes are absent.
    expected = np.zeros((class_count, class_count))
    expected[:, 0] = 1
    assert np.array_equal(compute_confusion_matrix(scores, true_labels), expected)
    assert compute_confusion_matrix(scores[:1], true_labels[:1]).shape == expected.shape


def test_mcnemar_test_counts_only_disagreements():
    first = np.array([True] * 9 + [False] + [True] * 50)
    second = np.array([False] * 9 + [True] + [True] * 50)
    assert metrics.run_mcnemar_test(first, second)["p_value"] == pytest.approx(2 * 11 / 2**10)
    assert metrics.run_mcnemar_test(first, first)["p_value"] == 1


def test_correlation_needs_three_varying_points():
    assert metrics.compute_correlation([(1, 0.1), (2, 0.2)]) is None
    assert metrics.compute_correlation([(1, 0.5), (2, 0.5), (3, 0.5)]) is None
    correlation = metrics.compute_correlation([(1, 0.1), (2, 0.2), (3, 0.9)])
    assert correlation["spearman"] == pytest.approx(1)
    assert correlation["pearson"] == pytest.approx(0.8 / (2 * 0.38) ** 0.5)


def test_calibration_recovers_a_known_temperature():
    rng = np.random.default_rng(1)
    logits = 2 * rng.normal(size=(6000, 10))
    true_labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    scores = 5 * logits
    calibration = ScoreCalibration.fit(scores, true_labels)

    def compute_error(probabilities):
        bins = metrics.compute_reliability_bins(probabilities, true_labels)
        return metrics.compute_calibration_error(bins)

    assert calibration.temperature == pytest.approx(5, rel=0.05)
    assert compute_error(calibration.compute_probabilities(scores)) < 0.03
    assert compute_error(softmax(scores)) > 0.2
    assert calibration.is_accepted(scores).mean() == pytest.approx(0.8, abs=0.001)


@pytest.mark.parametrize("image_count", [90, 700])
def test_baseline_calibration_error_matches_simulation(image_count):
    rng = np.random.default_rng(1)
    logits = 2 * rng.normal(size=(image_count, 10))
    probabilities = softmax(logits)
    label_samples = (logits + rng.gumbel(size=(300, image_count, 10))).argmax(axis=2)
    trials = [metrics.compute_reliability_bins(probabilities, labels) for labels in label_samples]
    expected = pytest.approx(np.mean([*map(metrics.compute_calibration_error, trials)]), rel=0.06)
    assert metrics.compute_baseline_calibration_error(trials[0]) == expected
