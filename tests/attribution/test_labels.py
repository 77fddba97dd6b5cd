import pytest

from artauth.attribution.labels import get_exclusion_reason
from artauth.attribution.training.labels import is_derivative_label


@pytest.mark.parametrize(
    "label",
    ["Unknown", "ANONYMOUS (Flemish)", "Workshop of Rubens", "Rembrandt_(circle_of)", "Hals?",
     "attribué à Watteau", "After Titian", "Dutch School", "n/a", None],
)  # fmt: skip
def test_anonymous_and_qualified_labels_are_excluded(label):
    assert get_exclusion_reason(label)


@pytest.mark.parametrize(
    "label", ["Rembrandt", "Master of Flémalle", "J. S. Copley", "葛飾北斎", "Canon"]
)
def test_artist_names_are_not_excluded(label):
    assert get_exclusion_reason(label) is None


@pytest.mark.parametrize(
    ("label", "expected"),
    [("Workshop of Rubens", True), ("Follower of Hals", True), ("After Titian", True),
     ("Rembrandt (imitator of)", True), ("d'après Watteau", True), ("Rubenswerkstatt", True),
     ("Attributed to Rubens", False), ("Hals?", False), ("Rubens and workshop", False),
     ("Rubens after Titian", False), ("Dutch School", False), ("Rubens", False), (None, False),
     ("Rubens or studio", False), ("Rembrandt (possibly a copy)", False)],
)  # fmt: skip
def test_only_labels_that_deny_the_artists_hand_are_imitations(label, expected):
    assert is_derivative_label(label) == expected
