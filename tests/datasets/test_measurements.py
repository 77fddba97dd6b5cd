import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from artauth.datasets.catalog.measurements import convert_to_cm, parse_dimensions, split_length


@pytest.mark.parametrize(
    ("text", "header", "expected"),
    [
        ("29 x 36 1/4 in. (73.7 x 92.1 cm)", "", (73.7, 92.1)),
        ('10½ × 20"', "", (26.67, 50.8)),
        ("10-1/2 x 20 inches", "", (26.67, 50.8)),
        ("1 200 x 960 mm", "", (120, 96)),
        ("Oval, 50 x 60 cm", "", (50, 60)),
        ("overall (oval): 50 x 60 cm", "", (50, 60)),
        ("W 60 x H 50 cm", "", (50, 60)),
        ("H. 50 x W. 60 cm", "", (50, 60)),
        ("Image: 50 x 60 cm\nOverall with mounting: 200 x 80 cm", "", (50, 60)),
        ("50x60cm", "", (50, 60)),
        ("508 x 610 x 20 mm", "", (50.8, 61)),
        ("Framed: 70 x 80 cm\nUnframed: 50 x 60 cm", "", (50, 60)),
        ("support: 500 x 600 mm frame: 700 x 800 x 90 mm", "", (50, 60)),
        ("Unframed:\n50 x 60 cm\nFramed:\n70 x 80 cm", "", (50, 60)),
        ("50 x 60 cm (without frame)", "", (50, 60)),
        ("W x H: 60 x 50 cm", "", (50, 60)),
        ("60 x 50", "Size, W x H (cm)", (50, 60)),
        ("50 x 60", "Dimensions (cm)", (50, 60)),
    ],
)
def test_dimensions_are_height_by_width(text, header, expected):
    assert parse_dimensions(text, header) == expected


@pytest.mark.parametrize(
    "text",
    [
        "4000 x 3000",
        "4000 x 3000 px",
        "70 x 80 cm (framed)",
        "70 x 80 cm; framed",
        "Framed:\n70 x 80 cm",
        "Each panel: 50 x 60 cm",
        "Overall: 50 x 120 cm; left wing: 50 x 30 cm",
        "Image: 20 x 30 cm; Sheet: 40 x 50 cm",
        "20 x 24 in. (61 x 50.8 cm)",
        '6\' 11" x 60"',
        "1,200 x 1,500 mm",
        "1.200 x 1.500 mm",
        "Diameter: 50 cm",
        "0 x 0 cm",
    ],
)
def test_uncertain_dimensions_give_no_size(text):
    assert parse_dimensions(text) is None


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-9, 1e9))
def test_length_equals_the_float_of_its_text(value):
    assert convert_to_cm(split_length(repr(value))[0], "cm") == value


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'019.,/-x ();"\n½', "cm", "in", "h", "w"])).map("".join))
def test_any_text_gives_a_positive_size_or_none(text):
    size = parse_dimensions(text)
    assert size is None or min(size) > 0
