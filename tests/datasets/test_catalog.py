"""Catalogues with the headers and value formats of museums and collections systems."""

import csv
import logging

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from odf.opendocument import OpenDocumentSpreadsheet
from odf.style import Style, TableProperties
from odf.table import CoveredTableCell, Table, TableCell, TableRow

from artauth import InputError, open_collection
from artauth.datasets.catalog.reader import read_catalog
from artauth.io.storage import StoragePath, compute_key


@pytest.fixture
def read_records(tmp_path):
    """Write `rows` as a catalogue, with an added image column, and return its records."""

    def write_and_open(*rows, **options):
        with (tmp_path / "works.csv").open("w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, [*rows[0], "File Name"])
            writer.writeheader()
            for index, row in enumerate(rows):
                (tmp_path / f"{index}.jpg").touch()
                writer.writerow(row | {"File Name": f"{index}.jpg"})
        return open_collection(tmp_path / "works.csv", **options).images

    return write_and_open


EXPORTS = {
    "Met": {
        "Object Number": "19.10", "Object ID": "4371", "Object Name": "Painting", "Title": "Mill",
        "Culture": "Dutch", "Artist Role": "Artist", "Artist Prefix": " ",
        "Artist Display Name": "Ann Smit", "Artist Suffix": " ", "Artist Alpha Sort": "Smit, Ann",
        "Object Date": "1650", "Dimensions": "20 x 24 in. (50.8 x 61 cm)",
        "Classification": "Paintings", "Link Resource": "https://example.org/4371",
    },
    "Tate": {
        "id": "1035", "accession_number": "19.10", "artist": "Ann Smit", "artistRole": "artist",
        "artistId": "38", "title": "Mill", "dateText": "c.1650",
        "dimensions": "support: 508 x 610 mm\r\nframe: 700 x 800 x 90 mm", "width": "508",
        "height": "610", "units": "mm", "thumbnailUrl": "https://example.org/a.jpg",
    },
    "NGA": {
        "objectid": "4371", "accessionnum": "19.10", "title": "Mill", "displaydate": "1650",
        "dimensions": "overall: 50.8 x 61 cm (20 x 24 in.)\r\nframed: 70 x 80 x 7.6 cm",
        "attributioninverted": "Smit, Ann", "attribution": "Ann Smit", "classification": "Painting",
        "width": "4000", "height": "3331",
    },
    "MoMA": {
        "Title": "Mill", "Artist": "Ann Smit", "ConstituentID": "7", "Date": "1650",
        "Dimensions": '20 x 24" (51 x 61.1 cm)', "AccessionNumber": "19.10", "ObjectID": "4371",
        "Classification": "Painting", "URL": "https://example.org/4371",
        "ThumbnailURL": "https://example.org/a.jpg", "Depth (cm)": "0", "Height (cm)": "50.8",
        "Width (cm)": "61.0", "Seat Height (cm)": "",
    },
    "Chicago": {
        "id": "4371", "title": "Mill", "main_reference_number": "19.10", "image_id": "3c27b499",
        "artist_display": "Ann Smit\nDutch, 1610?–after 1660", "artist_title": "Ann Smit",
        "dimensions": "50.8 × 61 cm (20 × 24 in.); Framed: 70 × 80 cm",
    },
    "TMS": {
        "ObjectID": "4371", "ObjectNumber": "19.10", "Constituents": "Ann Smit", "Role": "Painter",
        "Title": "Mill", "Dimensions": "H. 20 in. (50.8 cm); W. 24 in. (61 cm)",
    },
    "EMu": {
        "irn": "4371", "TitAccessionNo": "19.10", "TitMainTitle": "Mill",
        "CreCreatorLocal_tab": "Ann Smit\nJo Press", "CreRole_tab": "Artist\nPublisher",
        "PhyType_tab": "Support", "PhyHeight_tab": "508", "PhyWidth_tab": "610",
        "PhyUnitLength_tab": "mm.",
    },
    "MuseumPlus": {
        "ObjObjectNumberTxt": "19.10", "ObjPerAssociationRef": "Ann Smit", "ObjTitleTxt": "Mill",
        "ObjDimensionTxt": "Bildmaß: 50,8 x 61 cm; Rahmenmaß: 70 x 80 cm",
    },
    "Adlib": {
        "priref": "4371", "object_number": "19.10", "creator": "Ann Smit", "creator.qualifier": "",
        "creator.role": "schilder", "title": "Mill",
        "dimension.free": "height 50.8 cm × width 61 cm",
    },
    "PastPerfect": {
        "ACCESSNO": "19", "OBJECTID": "19.10", "AUTHOR": "", "CREATOR": "Ann Smit", "TITLE": "Mill",
        "HEIGHTCM": "50.80", "WIDTHCM": "61.00",
    },
    "eHive": {
        "Object Number": "19.10", "Name/Title": "Mill", "Primary Creator/Maker": "Ann Smit",
        "Primary Creator/Maker Role": "Artist", "Measurements": "508mm x 610mm",
    },
}  # fmt: skip


@pytest.mark.parametrize("row", EXPORTS.values(), ids=EXPORTS)
def test_export_is_read_with_an_added_image_column(read_records, row):
    (image,) = read_records(row)
    assert (image.label, image.work_id, image.title, image.captured) == (
        "Ann Smit",
        "19.10",
        "Mill",
        None,
    )
    assert (image.height_cm, image.width_cm) == (50.8, 61)


@pytest.mark.parametrize(
    ("artist", "role", "prefix", "expected_label"),
    [
        ("Hals", "manner of", "", "Hals (manner of)"),
        ("Hals", "and studio", "", "Hals (and studio)"),
        ("Hals", "pseudo", "", "Hals (pseudo)"),
        ("Hals", "painters (artists)", "Rev.", "Hals"),
        ("Hals", "Object maker", "van", "Hals"),
        ("Hals", "prints after", "", "Hals (role: prints after)"),
        ("Hals", "Artist", "Attributed to", "Hals (attributed to)"),
        ("Hals", "Artist", "(?)", "Hals (?)"),
        ("Hals", "Sitter", "", "Hals (role: sitter)"),
        ("Workshop of Hals", "workshop", "", "Workshop of Hals"),
        ("Hals", "Artist and publisher", "Painted by", "Hals"),
        ("Cock|Hals", "Publisher|Artist", "Published by|", "Hals"),
        ("Leyster|Hals", "Artist|Former Attribution", "|", "Leyster"),
        ("Rubens|Titian", "Artist|Artist", "|After", "Rubens"),
        ("Anonymous|Hals", "Artist|Artist", "|After", "Anonymous|Hals (after)"),
        ("Rubens|Snyders", "Artist|Artist", "|and", "Rubens|Snyders"),
        ("Hals|Hals", "Artist|Artist", "|Workshop of", "Hals|Hals (workshop of)"),
    ],
)
def test_qualifier_columns_join_the_label(read_records, artist, role, prefix, expected_label):
    row = {"Artist Role": role, "Artist Prefix": prefix, "Artist Display Name": artist}
    (image,) = read_records(row)
    assert image.label == expected_label
    assert image.authorship.is_autograph == expected_label.isalpha()
    assert image.authorship.artists[0] in artist


@pytest.mark.parametrize(
    ("row", "expected_label"),
    [
        ({"artist": "Hals", "attribution": "Follower of Frans Hals"}, "Hals (follower of)"),
        ({"artist": "Hals", "attribution": "rejected"}, "Hals (rejected)"),
        ({"artist": "Hals", "attribution": "© Studio Smit"}, "Hals"),
        ({"artist": "Hals", "role": "reference"}, "Hals"),
        ({"artist": "Hals", "attribution": "Courtesy of Rhode Island School of Design"}, "Hals"),
        ({"artist": "Hals", "attribution": "Photo: Studio Basset"}, "Hals"),
        ({"artist": "Hals", "attribution": "Copy, from the Six collection"}, "Hals (copy)"),
        ({"artist_title": "Hals", "artist_display": "Hals\nDutch School"}, "Hals"),
        ({"artist_title": "Hals", "artist_display": "Hals\nDutch, probably Antwerp"}, "Hals"),
        ({"artist_title": "Hals", "artist_display": "Hals and Codde"}, "Hals (and others)"),
        ({"Artist": "F. Hals, P. Codde", "ConstituentID": "1, 2"}, "F. Hals|P. Codde"),
        ({"Artist": "Hals, Frans", "ConstituentID": "1"}, "Hals, Frans"),
        ({"label": "normal", "role": "after treatment", "qualifier": "high grade"}, "normal"),
        ({"artist_title": "Hals", "artist_display": "Hals\nand Studio"}, "Hals (and studio)"),
        ({"artist_display": "Frans Hals (Dutch, 1582–1666)"}, "Frans Hals"),
    ],
)  # fmt: skip
def test_free_text_attribution_qualifies_the_artist(read_records, row, expected_label):
    assert read_records(row)[0].label == expected_label


@pytest.mark.parametrize(
    ("row", "expected_width"),
    [
        ({"width": "4000", "height": "3000"}, None),
        ({"width": "4000", "units": "px"}, None),
        ({"Width (px)": "4000"}, None),
        ({"width": "455", "units": "mm"}, 45.5),
        ({"width_mm": "1,200.5"}, 120.05),
        ({"width_mm": "1.200,5"}, 120.05),
        ({"width_mm": "1\u00a0200"}, 120),
        ({"width_cm": "45.5 cm (17 7/8 in.)"}, 45.5),
        ({"width_cm": "2 ft"}, 60.96),
        ({"width_cm": "variable"}, None),
        ({"Width (cm)": "", "mpp": "", "Dimensions": "50 x 60 cm"}, 60),
        ({"Width (cm)": "86", "Height (cm)": "101", "Dimensions": "Frame: 101 x 86 cm"}, None),
        ({"width_cm": "86", "Dimensions": "Frame: 101 x 86 cm"}, 86),
        ({"WIDTHIN": "10 1/2"}, 26.67),
        ({"width_cm": "8", "Dimensions": "50 x 60 cm"}, 8),
        ({"mpp": "0.5", "Dimensions": "50 x 60 cm"}, None),
        ({"PhyType": "Frame", "PhyWidth": "80", "PhyUnitLength": "cm"}, None),
    ],
)
def test_width_needs_a_physical_unit(read_records, row, expected_width):
    assert read_records(row)[0].width_cm == expected_width


def test_unread_dimensions_are_reported(read_records, caplog):
    images = read_records({"Dimensions": "50 x 60 cm"}, {"Dimensions": "Framed: 70 x 80 cm"})
    assert [image.width_cm for image in images] == [60, None]
    assert "1 of 2 rows" in caplog.text
    assert "row 3: 'Framed: 70 x 80 cm'" in caplog.text


def test_invalid_width_among_valid_ones_is_reported(read_records, caplog):
    images = read_records(*({"width_cm": text} for text in ["10", "45.5?", "-1"]))
    assert [image.width_cm for image in images] == [10, None, None]
    assert "2 of 3 rows" in caplog.text


def test_ward_is_not_a_unit(read_records):
    images = read_records({"width": "800", "unit": "M"}, {"width": "800", "unit": "ICU"})
    assert [image.width_cm for image in images] == [None, None]


@pytest.mark.parametrize(
    ("row", "columns", "expected"),
    [
        ({"Dimensions": "50 x 60 cm"}, {}, True),
        ({"Dimensions": "50 x 60 cm", "Width (cm)": "60"}, {}, True),
        ({"Dimensions": "50 x 60 cm", "Width (cm)": "8"}, {}, False),
        ({"Dimensions": "50 x 60 cm", "width_cm": "60"}, {}, False),
        ({"Dimensions": "50 x 60 cm"}, {"dimensions": "Dimensions"}, False),
    ],
)
def test_museum_size_is_that_of_the_object(read_records, row, columns, expected):
    assert read_records(row, columns=columns)[0].is_object_size == expected


def test_object_size_is_not_used_for_several_images_of_a_work(read_records, caplog):
    images = read_records(*({"Object Number": text, "Dimensions": "50 x 60 cm"} for text in "AAB"))
    assert [image.width_cm for image in images] == [None, None, 60]
    assert "several images, such as 'A'" in caplog.text


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        ({"Maker": "Hals", "Label": "Painted in Haarlem."}, "both 'Maker' and 'Label'"),
        ({"Class": "Painting", "Maker": "Hals"}, "both 'Maker' and 'Class'"),
        ({"author": "Dr. Smit", "label": "Hals"}, "both 'label' and 'author'"),
        ({"artist": "Hals", "Attribution": "Rembrandt"}, "names another artist"),
    ],
)
def test_conflicting_artist_columns_are_reported(read_records, caplog, row, warning):
    assert read_records(row)[0].label == "Hals"
    assert warning in caplog.text


def test_fullest_artist_and_work_columns_are_used(read_records):
    images = read_records(
        {"artist": "A", "Maker": "A", "Inventory No": "x", "Accession Number": "1"},
        {"artist": "", "Maker": "B", "Inventory No": "", "Accession Number": "2"},
    )
    assert [(image.label, image.work_id) for image in images] == [("A", "1"), ("B", "2")]


def test_placeholder_accession_number_is_not_a_work(read_records):
    texts = ["unknown", "n.d.", "0"]
    images = read_records(*({"Accession Number": text} for text in texts))
    assert [image.work_id for image in images] == [None] * 3
    assert read_records({"work": "0"})[0].work_id == "0"


def test_work_with_two_artists_is_reported(read_records, caplog):
    read_records(*({"artist": artist, "Object Number": "7"} for artist in ["Monet", "Manet"]))
    assert "another artist's row" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "file,artist,Artist Role\na.jpg,Cock,Publisher\na.jpg,Hals,Artist",
            [("a.jpg", "Hals", None)],
        ),
        (
            "file,artist,Role\na.jpg,Hals,Artist\na.jpg,Codde,Artist",
            [("a.jpg", "Hals|Codde", None)],
        ),
        ("file,Object ID\na.jpg,1\na.jpg,2", [("a.jpg", None, "1")]),
        ("file\na.jpg | d/b.jpg", [("a.jpg", None, "a"), ("d/b.jpg", None, "a")]),
        ("File Path,File Name\nd,b.jpg", [("d/b.jpg", None, None)]),
    ],
)
def test_rows_and_images_need_not_be_one_to_one(tmp_path, text, expected):
    (tmp_path / "d").mkdir()
    for name in "a.jpg", "d/b.jpg":
        (tmp_path / name).touch()
    (tmp_path / "works.csv").write_text(text)
    images = open_collection(tmp_path / "works.csv").images
    assert [(image.id, image.label, image.work_id) for image in images] == expected


def test_accession_number_stored_as_a_decimal_is_reported(tmp_path, caplog):
    table = pa.table({"path": ["a.jpg"], "Accession Number": [1990.1]})
    pq.write_table(table, path := tmp_path / "works.parquet")
    assert read_catalog(StoragePath.from_uri(path))[2]["work_id"] == "1990.1"
    assert "drops trailing zeros" in caplog.text


def test_accession_number_of_a_lot_is_not_the_work(read_records):
    rows = [{"Accession Number": "19", "Object ID": f"19.{index}"} for index in range(2)]
    assert [image.work_id for image in read_records(*rows)] == ["19.0", "19.1"]


def test_columns_map_and_ignore_fields(read_records, caplog):
    caplog.set_level(logging.INFO, "artauth")
    row = {"artist": "A", "Hand": "B", "Object ID": "7", "Across (mm)": "80", "split": "fold 2"}
    columns = {"artist": "hand", "work": "", "split": "", "width_cm": "Across (mm)"}
    (image,) = read_records(row, columns=columns)
    assert (image.label, image.work_id, image.split, image.width_cm) == ("B", None, None, 8)
    used, unused = caplog.messages
    assert used.endswith(": path='File Name', artist='Hand', width_cm='Across (mm)'")
    assert unused.endswith(": artist, Object ID, split")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"artist": "Maler"}, r"no column 'Maler' .* it has Hand, W \(px\), File Name"),
        ({"maker": "Hand"}, "unknown field 'maker'; use one of path, .*artist"),
        ({"width_cm": "W (px)"}, "is in pixels"),
    ],
)
def test_invalid_column_mapping_is_rejected(read_records, columns, message):
    with pytest.raises(InputError, match=message):
        read_records({"Hand": "B", "W (px)": "800"}, columns=columns)


def test_columns_without_a_catalog_are_rejected(tmp_path):
    with pytest.raises(InputError, match="applies to a catalogue"):
        open_collection(tmp_path, columns={"artist": "Hand"})


def test_columns_apply_to_parquet(tmp_path):
    table = pa.table({"notes": ["x"], "Scan": ["a.jpg"], "Hand": ["B"]})
    pq.write_table(table, tmp_path / "works.parquet")
    columns = {"path": "Scan", "artist": "Hand"}
    rows = read_catalog(StoragePath.from_uri(tmp_path / "works.parquet"), columns=columns)
    assert rows == {2: {"path": "a.jpg", "label": "B"}}


def test_split_aliases_are_canonical_and_keep_the_cache_key(read_records, tmp_path):
    texts = ["Training", "val", "dev.", "TESTING", ""]
    images = read_records(*({"split": text} for text in texts))
    assert [image.split for image in images] == ["train", "validation", "validation", "test", None]
    stored_fields = [
        (image.key, None, None, None, text or None, None)
        for image, text in zip(images, texts, strict=True)
    ]
    assert open_collection(tmp_path / "works.csv").dataset_key == compute_key(stored_fields)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["02.01.2025"], "2025-01-02"),
        (["14. 3. 2020"], "2020-03-14"),
        (["02.01.2025 17:05"], "2025-01-02 17:05"),
        (["02.01.2025", "03.14.2020"], "2025-02-01"),
        (["02/01/2025", "14/03/2020"], "2025-01-02"),
        (["02/01/2025", "3/14/2020"], "2025-02-01"),
        (["02/01/2025", "14/03/2020", "3/14/2020"], "02/01/2025"),
        (["02/01/2025", "14.03.2020"], "02/01/2025"),
        (["03.2020"], "2020-03"),
        (["43904"], "2020-03-14"),
        (["43904.75"], "2020-03-14 18:00:00"),
        (["2020"], "2020"),
    ],
)
def test_date_is_resolved_only_if_its_order_is_certain(read_records, column, expected):
    assert read_records(*({"captured": text} for text in column))[0].captured == expected


def test_ods_hidden_sheets_and_merged_cells(tmp_path):
    document = OpenDocumentSpreadsheet()
    hidden_style = Style(name="hidden", family="table", parent=document.automaticstyles)
    TableProperties(display="false", parent=hidden_style)

    def add_row(table, *texts):
        row = TableRow(parent=table)
        TableCell(parent=row, numbercolumnsrepeated=2)
        return [
            TableCell(parent=row, valuetype="string", stringvalue=text)
            if text
            else CoveredTableCell(parent=row)
            for text in texts
        ]

    hidden = Table(name="Old", stylename=hidden_style, parent=document.spreadsheet)
    add_row(hidden, "path")
    add_row(hidden, "old.jpg")
    visible = Table(name="Works", parent=document.spreadsheet)
    TableCell(parent=TableRow(parent=visible, numberrowsrepeated=3))
    add_row(visible, "path", "artist")
    add_row(visible, "a.jpg", "Hals")[1].setAttribute("numberrowsspanned", 2)
    add_row(visible, "b.jpg", None)
    add_row(visible, "c.jpg")
    document.save(tmp_path / "works.ods")
    assert read_catalog(StoragePath.from_uri(tmp_path / "works.ods")) == {
        5: {"path": "a.jpg", "label": "Hals"},
        6: {"path": "b.jpg", "label": "Hals"},
        7: {"path": "c.jpg"},
    }
