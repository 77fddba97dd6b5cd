import pytest

from artauth.service.errors import translate_cli_advice


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("it has no scale; pass --width-cm", "it has no scale; pass width_cm"),
        ("the work '--a; artauth map' isn't here", "the work '--a; artauth map' isn't here"),
        (
            "the index is old; run artauth registry reindex --registry DIR",
            "the index is old; ask the service's operator",
        ),
        ("two fit; pass --column artist=HEADER", "two fit; name the right column artist"),
        ("correct the ids, or pass --column work=", "correct the ids, or delete the work column"),
        ("no scale; set its mpp, for example in a catalogue", "no scale; give the width it shows"),
        ("not a format that artauth reads", "not a format that artauth reads"),
    ],
)
def test_cli_advice_is_translated_and_quoted_text_is_kept(message, expected):
    assert translate_cli_advice(message) == expected
