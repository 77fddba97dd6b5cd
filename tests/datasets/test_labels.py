import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from artauth import open_collection
from artauth.datasets.authorship import parse_authorship
from artauth.datasets.labels import choose_spellings, normalize_label


@pytest.mark.parametrize(
    "spellings",
    [
        ("Cézanne", "Cezanne", "CE\u0301ZANNE"),
        ("Rembrandt", "Rembrandt.", "rembrandt,"),
        ("Toulouse-Lautrec", "Toulouse_Lautrec", "Toulouse\u00a0Lautrec"),
        ("J.M.W. Turner", "J. M. W. Turner"),
        ("Hammershøi", "Hammershoi"),
        ("O'Keeffe", "O’Keeffe"),
        ("Claude Monet", "Claude Monet (1840-1926)"),
    ],
)
def test_open_collection_uses_the_most_frequent_spelling(tmp_path, spellings):
    for index, label in enumerate([*spellings, spellings[0]]):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{index}.jpg").touch()
    assert open_collection(tmp_path).labels == [spellings[0]]


@pytest.mark.parametrize(
    "labels",
    [
        ("HER2", "HER2+", "HER2-"),
        ("1", "-1", "1.5", "15", "1 5"),
        ("+", "-", ".", "_"),
        ("Hals", "Hals?"),
        ("ER-PR+", "ER PR+", "ER-PR-", "ER PR-"),
        ("か", "が"),
    ],
)
def test_distinct_classes_keep_distinct_keys(labels):
    assert len(set(map(normalize_label, labels))) == len(labels)


@pytest.mark.parametrize(
    ("label", "artists", "qualifier"),
    [
        ("Workshop of van Dyck", ["van Dyck"], "workshop of"),
        ("Rembrandt_(circle_of)", ["Rembrandt"], "circle of"),
        ("follower-of-rembrandt", ["rembrandt"], "follower-of"),
        ("In the manner of Hals (Dutch, 1582–1666)", ["Hals"], "in the manner of"),
        ("Sir Peter Paul Rubens and Workshop", ["Sir Peter Paul Rubens"], "and workshop"),
        ("attribué à Watteau", ["Watteau"], "attribué à"),
        ("Anonymous, after Titian", ["Titian"], "after"),
        ("Taller de Velázquez", ["Velázquez"], "taller de"),
        ("Hals (?)", ["Hals"], "?"),
        ("Cock, Hieronymus (role: publisher)", ["Cock, Hieronymus"], "role: publisher"),
        ("Master of the Parrot (school)", ["Master of the Parrot"], "school"),
        ("Rubens|Snyders", ["Rubens", "Snyders"], None),
        ("Giovanni Bellini and Titian", ["Giovanni Bellini", "Titian"], None),
        ("Rubens; Snyders", ["Rubens", "Snyders"], None),
        ("Rubens / Snyders", ["Rubens", "Snyders"], None),
        ("Rembrandt or Flinck", ["Rembrandt", "Flinck"], None),
        ("Rembrandt and others", ["Rembrandt"], "and others"),
        ("Rembrandt (disputed)", ["Rembrandt"], "disputed"),
        ("Pseudo-Boltraffio", ["Boltraffio"], "pseudo"),
        ("Student of Rembrandt", ["Rembrandt"], "student of"),
        ("Att. to Rembrandt", ["Rembrandt"], "att. to"),
        ("Rembrandt, style", ["Rembrandt"], "style"),
        ("Vermeer forgeries", ["Vermeer"], "forgeries"),
        ("Ambito di Tiziano", ["Tiziano"], "ambito di"),
        ("Schüler von Rembrandt", ["Rembrandt"], "schüler von"),
        ("Rembrandtschule", ["Rembrandt"], "schule"),
        ("naar Rembrandt", ["Rembrandt"], "naar"),
        ("Rembrandt (nach)", ["Rembrandt"], "nach"),
        ("Rubens|Unknown", ["Rubens"], "and anonymous"),
    ],
)  # fmt: skip
def test_qualified_label_keeps_its_artist(label, artists, qualifier):
    authorship = parse_authorship(label)
    assert authorship == (tuple(artists), qualifier)
    assert not authorship.is_autograph


@pytest.mark.parametrize(
    "label",
    ["American 19th Century", "British School 18th century", "North Italian 15th Century",
     "Netherlandish Painter", "French", "Flemish, ca. 1520", "Qajar 19th Century", "Ming dynasty",
     "Franco-Flemish 15th Century", "UNKNOWN MASTER, Portuguese", "Unidentified photographer",
     "British (?) School", "École française", "18th century", "Chinese (17th century)", None,
     "French, nineteenth century", "China", "Japan, Edo period", "Italy, Florence, 15th century",
     "Italian, Cremona", "Niederländisch, um 1520", "Native American", "Maker once known", "N.N.",
     "MINIATURIST, French", "Moravian 15th Century", "Italian, fifteenth or sixteenth century"],
)  # fmt: skip
def test_anonymous_label_names_no_artist(label):
    assert parse_authorship(label).artists == ()


@pytest.mark.parametrize(
    "label",
    ["Daniel Chester French", "French, Jared", "French, C.", "Ron English", "El Greco", "West",
     "Giulio Romano", "Otto Scholderer", "Ana Taller", "Harry Style", "Master of 1518", "7",
     "MASTER of the Fontainebleau School", "Duccio, 13th century", "Gilbert & George",
     "Jan Mertens (Flemish, 15th century)", "Judith Leyster (1609?–after 1659)",
     "Jon Naar", "Nach, Peter", "Lombard", "Duccio 13th century", "Veneto, Bartolomeo", "Xie He",
     "Titian (Italian, ca. 1485/90?–1576)", "Master of the Virgin and Child", "Monet; French",
     "Art van der Neer", "Shen Zhou, Ming dynasty", "Rubens (Flemish and Spanish subject)"],
)  # fmt: skip
def test_name_that_resembles_a_qualifier_or_culture_is_autograph(label):
    assert parse_authorship(label).is_autograph


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.text(max_size=30))
def test_no_label_with_a_qualifier_is_autograph(name):
    assert not parse_authorship(f"Workshop of {name}").is_autograph
    assert normalize_label(f"{name} (after)") != normalize_label(name)


@pytest.mark.parametrize(
    "labels",
    [["Brueghel", "Brueghel (1525-1569)", "Brueghel (1564-1638)"], ["Goya", "Goya (1808-1814)"]],
)
def test_dates_that_distinguish_labels_are_kept(labels):
    assert list(choose_spellings(labels).values()) == labels
