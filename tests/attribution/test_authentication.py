import json
import shutil

import numpy as np
import pytest

from artauth import ArtistPredictor, InputError, authenticate_images
from artauth.attribution.authentication.calibration import (
    AuthenticationCalibration,
    ClaimScores,
    ScoreScale,
)
from artauth.attribution.decision import Reason
from artauth.datasets.synthetic import STYLES
from tests.support import read_json

DABS, DUSK, SWIRLS = STYLES


@pytest.fixture(scope="module")
def predictor(artist_model):
    return ArtistPredictor(artist_model, threads=1)


@pytest.fixture(scope="module")
def rows(artist_model, unseen_dataset):
    return authenticate_images(artist_model, unseen_dataset, artist="Synthetic Dusk")


def test_only_the_claimed_artist_is_consistent(rows):
    genuine = [row for row in rows if row.image.startswith(DUSK)]
    assert sum(row.verdict == "consistent" for row in genuine) >= 3
    for row in rows:
        assert (row.artist, row.genuine_count, row.impostor_count) == (DUSK, 14, 28)
        assert (row.reason is None) == (row.verdict == "consistent")
        if row not in genuine:
            assert (row.verdict, row.rivals[0].artist) == ("inconsistent", row.image.split("/")[0])


def test_distant_impostors_do_not_lower_the_threshold_below_genuine_works():
    genuine = np.linspace(-2, 2, 100).tolist()
    claim = ClaimScores(genuine=genuine, lookalikes={1: [-30.0] * 40}, imitations=[])
    scale = ScoreScale(means=[0, 0], deviation=1)
    calibration = AuthenticationCalibration(scale=scale, claims=[claim, claim])
    point = calibration.compute_operating_point(0, 0.05)
    assert point.threshold == point.inconsistent_below == pytest.approx(-1.8, abs=0.01)
    assert point.genuine_accept_rate == 0.95


def test_unsupported_rate_is_inconclusive(predictor, rows, unseen_dataset):
    path = unseen_dataset / next(row.image for row in rows if row.verdict == "consistent")
    (row,) = predictor.authenticate(path, DUSK, false_accept_rate=0.01)
    assert (row.verdict, row.genuine_accept_rate) == ("inconclusive", None)
    assert "needs 99 by similar artists, and the model has 28" in row.reason


def test_training_image_and_blank_page_are_inconclusive(predictor, three_artist_dataset):
    page = np.full((300, 200, 3), 250, np.uint8)
    trained, blank = predictor.authenticate([three_artist_dataset / DABS / "0.jpg", page], DABS)
    assert (trained.verdict, trained.learnt.artist) == ("inconclusive", DABS)
    assert (blank.verdict, blank.reason) == ("inconclusive", Reason.BLANK)
    (row,) = predictor.predict(page)
    assert (row.artist, row.unknown_probability, row.candidates[0].probability) == (None, 1, 0)


@pytest.mark.parametrize(
    ("artist", "rate", "expected"),
    [("dusk", 0.05, f"closest names are {DUSK}"), (DUSK, 5, "rate 5 "), (DUSK, np.nan, "rate nan")],
)
def test_invalid_claim_is_rejected(predictor, artist, rate, expected):
    with pytest.raises(InputError, match=expected):
        predictor.authenticate([], artist, false_accept_rate=rate)


def test_model_without_impostor_scores_is_rejected(artist_model, tmp_path):
    manifest = read_json(artist_model / "manifest.json")
    del manifest["files"]["authentication.json"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="train it again"):
        ArtistPredictor(tmp_path).authenticate([], DUSK)


def test_command_succeeds_only_if_every_file_is_consistent(
    artist_model, rows, unseen_dataset, run_cli, tmp_path
):
    image = next(row.image for row in rows if row.verdict == "consistent")
    shutil.copy(unseen_dataset / image, tmp_path)
    arguments = "authenticate", artist_model, tmp_path, "--artist", DUSK
    assert json.loads(run_cli(*arguments, "--json").stdout)["verdict"] == "consistent"
    (tmp_path / "broken.jpg").write_text("not an image")
    assert f"consistent with {DUSK}" in run_cli(*arguments, status=3).stdout
