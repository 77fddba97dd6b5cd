"""Refusals and authentication thresholds, on Gaussian clusters in place of backbone features."""

import tempfile

import numpy as np
import pytest

from artauth.attribution.authentication.calibration import count_required_impostors
from artauth.attribution.compression import normalize_compression, recompress_image
from artauth.attribution.content import Content, classify_content
from artauth.attribution.decision import Reason
from artauth.attribution.manifest import TrainingImageRecord
from artauth.attribution.schemas import format_probability
from artauth.attribution.training.degradation import degrade_image
from artauth.attribution.training.feature_table import FeatureTable
from artauth.attribution.training.heads import calibrate_authentication, fit_head
from artauth.attribution.training.training_set import TrainingSet
from artauth.datasets.synthetic import STYLES, generate_painting

FEATURE_COUNT, SCHOOL_COUNT, WORK_COUNT = 300, 4, 40


def sample_works(artist, count, seed):
    """Return an artist's features. Artists that are equal modulo `SCHOOL_COUNT` look alike."""
    school = np.random.default_rng(artist % SCHOOL_COUNT).normal(0, 0.35, FEATURE_COUNT)
    style = np.random.default_rng(100 + artist).normal(0, 0.25, FEATURE_COUNT)
    noise = np.random.default_rng([artist, seed]).normal(size=(count, FEATURE_COUNT))
    return (school + style + noise).astype(np.float32)


def fit_artists(artist_count):
    records = [
        TrainingImageRecord(
            image="", artist=str(index // WORK_COUNT), title=None, split="train", sha256="",
            mark="", learnt=True, said=None, probability=0, group_id=index,
        )
        for index in range(artist_count * WORK_COUNT)
    ]  # fmt: skip
    features = np.vstack([sample_works(artist, WORK_COUNT, 0) for artist in range(artist_count)])
    with tempfile.TemporaryFile() as file:
        table = FeatureTable.append_rows(file, features)
        training_set = TrainingSet(records, table, table.select_rows(np.arange(0)))
        fit = fit_head(training_set, np.ones(len(records), bool))
    rule = fit.calibrate_rule()
    return fit.head, rule, calibrate_authentication(rule, fit.out_of_fold, fit)


@pytest.fixture(scope="module")
def model():
    return fit_artists(6)


def score_artists(head, artists):
    return head.compute_outputs(np.vstack([sample_works(artist, 50, 1) for artist in artists]))


def test_known_artists_are_named_and_unseen_ones_refused(model):
    head, rule, _ = model
    assert 0.75 < rule.is_named(score_artists(head, range(6))).mean() < 0.92
    assert rule.is_named(score_artists(head, range(8, 16))).mean() < 0.4


def test_probabilities_agree_with_the_decision(model):
    head, rule, _ = model
    for probabilities, unknown, reason in map(rule.decide_image, score_artists(head, range(12))):
        assert probabilities.sum() + unknown == pytest.approx(1)
        assert (reason is None) == (probabilities.max() > 0.5)
        assert (reason == Reason.UNKNOWN_ARTIST) == (unknown >= 0.5)


@pytest.mark.parametrize(
    ("content", "expected"), [([], Reason.OUTLIER), ([Content.TEXTURE], Reason.CLOSE_UP)]
)
def test_outlier_is_refused_whatever_its_scores(model, content, expected):
    head, rule, _ = model
    (outputs,) = head.compute_outputs(3 * sample_works(0, 1, 1))
    probabilities, unknown, reason = rule.decide_image(outputs, content)
    assert (probabilities.max(), unknown, reason) == (0, 1, expected)


def test_textured_painting_is_not_refused_as_a_close_up(model):
    head, rule, _ = model
    outputs = score_artists(head, [0])
    assert rule.decide_image(outputs[outputs[:, 0].argmax()], [Content.TEXTURE]).reason is None


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.2])
def test_false_accept_rate_holds_for_lookalikes_that_were_never_seen(model, rate):
    """Artists 2 and 3 have no look-alike in training, so the others' must stand in for theirs."""
    head, rule, calibration = model
    assert calibration.compute_operating_point(0, rate).impostor_labels[0] == SCHOOL_COUNT

    def compute_accept_rate(label, artists):
        scores = rule.compute_claim_scores(score_artists(head, artists))
        threshold = calibration.compute_operating_point(label, rate).threshold
        return np.mean(calibration.scale.standardize_scores(scores)[:, label] > threshold)

    impostor_rates = [compute_accept_rate(n, range(n + 8, 60, SCHOOL_COUNT)) for n in (2, 3)]
    assert 0 < np.mean(impostor_rates) <= rate
    points = [calibration.compute_operating_point(label, rate) for label in range(6)]
    genuine_rate = np.mean([compute_accept_rate(label, [label]) for label in range(6)])
    expected = np.mean([point.genuine_accept_rate for point in points])
    assert -0.05 < genuine_rate - expected < 0.15, "a fold has fewer works than the final head"


def test_rate_needs_enough_works_and_artists(model):
    assert [count_required_impostors(rate) for rate in (0.5, 0.05, 0.01)] == [1, 19, 99]
    assert model[2].compute_operating_point(0, 0.001).threshold is None
    assert fit_artists(2)[2].compute_operating_point(0, 0.05).threshold is None


def test_compression_is_normalized_once():
    painting = generate_painting(STYLES["synthetic-dabs"], 0, width=224, height=224)
    normalized = normalize_compression(painting, 75)
    assert np.array_equal(normalized, recompress_image(painting, 75))
    assert normalize_compression(normalized, 75) is normalized
    assert normalize_compression(painting, None) is painting


def test_content_is_classified():
    painting = generate_painting(STYLES["synthetic-dusk"], 0, width=224, height=224)
    lit_page = np.broadcast_to(np.linspace(200, 240, 224)[:, None, None], painting.shape)
    sepia = painting.mean(axis=2, keepdims=True) * [1, 0.9, 0.7]
    texture = np.random.default_rng(0).integers(100, 140, painting.shape, np.uint8)
    assert classify_content(painting) == []
    assert Content.BLANK in classify_content(lit_page.astype(np.uint8))
    assert classify_content(sepia.astype(np.uint8)) == [Content.MONOCHROME]
    assert classify_content(texture) == [Content.TEXTURE]


def test_degradation_is_repeatable_and_varied():
    paintings = [
        generate_painting(STYLES["synthetic-dusk"], seed, width=64, height=64) for seed in range(20)
    ]
    views = [*map(degrade_image, paintings)]
    assert np.array_equal(views[0], degrade_image(paintings[0].copy()))
    assert not any(map(np.array_equal, views, paintings, strict=True))
    assert 3 < sum(Content.MONOCHROME in classify_content(view) for view in views) < 17


def test_probability_is_never_printed_as_certain():
    assert [*map(format_probability, (0.9956, 0.99, 0.001))] == [">0.99", "0.99", "<0.01"]
