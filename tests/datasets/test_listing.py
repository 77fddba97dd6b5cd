import shutil
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow

from artauth import InputError, open_collection
from artauth.datasets.catalog.reader import read_catalog
from artauth.io.storage import StoragePath
from tests.support import wait_until


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"x")


def list_records(source, **options):
    images = open_collection(source, **options).images
    return [
        (unicodedata.normalize("NFC", image.id), image.label, image.work_id, image.width_cm)
        for image in images
    ]


def test_directory_gives_labels_and_ignores_other_files(tmp_path):
    create_files(tmp_path, "A/x.jpg", "B/x.JPG", "B/early/y.png", "loose.tif", "B/raw.CR2")
    create_files(tmp_path, "A/._x.jpg", "A/x.xmp", "Thumbs.db", ".cache/z.jpg", "__MACOSX/A/x.jpg")
    create_files(tmp_path, "B/.artauth/inputs.json", "B/maps/x.png", "caf\udce9.txt")
    (tmp_path / "B/run.json").write_text('{"outputs": ["maps"]}')
    (tmp_path / "A/up").symlink_to("..")
    collection = open_collection(tmp_path)
    assert [(image.id, image.label) for image in collection.images] == [
        ("A/x.jpg", "A"), ("B/early/y.png", "B"), ("B/x.JPG", "B"), ("loose.tif", None),
    ]  # fmt: skip
    assert [entry.path for entry in collection.skipped] == ["B/raw.CR2"]


def test_files_with_the_same_name_have_distinct_ids(tmp_path):
    create_files(tmp_path, "a/x.jpg", "b/x.jpg")
    images = open_collection(sorted(tmp_path.glob("*/*"))).images
    assert [image.id for image in images] == ["a/x.jpg", "b/x.jpg"]


def test_replaced_file_with_the_same_size_and_mtime_has_a_new_version(tmp_path):
    create_files(tmp_path, "a.jpg", "other")
    shutil.copystat(tmp_path / "a.jpg", tmp_path / "other")
    (original,) = open_collection(tmp_path).images

    def replace_and_compare():
        shutil.copy2(tmp_path / "other", tmp_path / "a.jpg")
        return open_collection(tmp_path).images[0].key != original.key

    wait_until(replace_and_compare, 2)  # File timestamps advance in steps of milliseconds.


CATALOG_TEXT = "path,artist,work,width_cm\nimg/é.jpg,Dürer,007,12.5\nimg/b.jpg,Dürer,008,\n"
EXPECTED = [("img/b.jpg", "Dürer", "008", None), ("img/é.jpg", "Dürer", "007", 12.5)]


@pytest.mark.parametrize(
    "text",
    [
        CATALOG_TEXT,
        CATALOG_TEXT.replace("008,", "008,NA"),
        "\ufeff" + CATALOG_TEXT.replace("\n", "\r\n"),
        CATALOG_TEXT.replace(",", "\t").replace("\n", "\r"),
        CATALOG_TEXT.replace(",", ";").replace("12.5", "12,5"),
        "File:,inventory 1998\n\n" + CATALOG_TEXT + ",,,\n\n",
        CATALOG_TEXT.replace("path,artist,work,width_cm", " File Name ,AUTHOR,Work,Width (cm)"),
        CATALOG_TEXT.replace("/", "\\"),
        unicodedata.normalize("NFD", CATALOG_TEXT),
        CATALOG_TEXT.replace("b.jpg,Dürer", "b.jpg,Dürer ").replace("é.jpg,Dürer", "é.jpg, DÜRER"),
        CATALOG_TEXT.replace("12.5", "12.5 cm").replace("008,", "008,0"),
        CATALOG_TEXT.replace("12.5", "125mm").replace("008,", "008,unknown"),
        CATALOG_TEXT.replace("width_cm\n", "width_cm\n,,,(cm)\n"),
        CATALOG_TEXT.replace("width_cm\n", "width\n,,,mm\n").replace("12.5", "125"),
        CATALOG_TEXT.replace("width_cm\n", "width\n,,,in cm\n"),
        CATALOG_TEXT.replace("width_cm", "Width [mm]").replace("12.5", "125"),
        CATALOG_TEXT.replace("width_cm", "width").replace("12.5", "0.125 m"),
        CATALOG_TEXT.replace("008,", "008,#DIV/0!").replace("Dürer,007,", "Dürer\0,007,about "),
        CATALOG_TEXT + "img/b.jpg,Dürer,008,\n",
        pytest.param(
            CATALOG_TEXT.replace("cm\n", "cm,notes\n").replace("2.5", "2.5," + "x" * 200_000),
            id="long",
        ),
    ],
)
def test_catalog_format_variants(tmp_path, text):
    create_files(tmp_path, "img/é.jpg", "img/b.jpg")
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert list_records(tmp_path / "list.csv") == EXPECTED


def test_spreadsheets_and_parquet(tmp_path):
    create_files(tmp_path, "img/é.jpg", "img/b.jpg")
    header = ["path", "artist", "work", "width_cm"]
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("Works")
    for row in [], ["Inventory"], header, *EXPECTED:
        sheet.append(row)
    workbook.save(tmp_path / "list.xlsx")
    columns = list(zip(*EXPECTED, strict=True))
    pq.write_table(pa.table(columns, names=header), tmp_path / "l.parquet")
    assert list_records(tmp_path / "list.xlsx") == list_records(tmp_path / "l.parquet") == EXPECTED
    assert [*read_catalog(StoragePath.from_uri(tmp_path / "list.xlsx"))] == [4, 5]


def test_xls_and_ods(tmp_path):
    create_files(tmp_path, "img/é.jpg", "img/b.jpg")
    rows = [["Inventory"], ["path", "artist", "work", "width_cm"], *EXPECTED]
    xls, ods = xlwt.Workbook(), OpenDocumentSpreadsheet()
    sheet, table = xls.add_sheet("Works"), Table(name="Works", parent=ods.spreadsheet)
    for y, row in enumerate(rows):
        cells = TableRow(parent=table)
        for x, value in enumerate(row):
            sheet.write(y, x, value)
            TableCell(parent=cells, valuetype="string", stringvalue=str(value or ""))
    xls.save(tmp_path / "list.xls")
    ods.save(tmp_path / "list.ods")
    assert list_records(tmp_path / "list.xls") == list_records(tmp_path / "list.ods") == EXPECTED


def test_workbook_is_read_as_displayed_or_rejected(tmp_path):
    def save_and_read():
        workbook.save(tmp_path / "list.xlsx")
        return [*read_catalog(StoragePath.from_uri(tmp_path / "list.xlsx")).values()]

    workbook = openpyxl.Workbook()
    sheets = {
        "Old": [["path", "work", "artist"], ["old.jpg", "X"]],
        "Notes": [["File", "Title", "Author"], ["report.pdf"]],
        "Works": [
            [None, "Inventory"],
            [None, "path", "work"],
            *([None, f"{n}.jpg", n] for n in (1, 2, 3)),
        ],
    }
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    with pytest.raises(InputError, match="sheets 'Old' and 'Works'"):
        save_and_read()
    workbook["Old"].sheet_state = "hidden"
    for cells in "A1:C1", "C3:C4":
        sheet.merge_cells(cells)
    assert [(row["path"], row["work_id"]) for row in save_and_read()] == [
        ("1.jpg", "1"),
        ("2.jpg", "1"),
        ("3.jpg", "3"),
    ]
    sheet.merge_cells("B2:B3")
    assert [row["path"] for row in save_and_read()] == ["2.jpg", "3.jpg"]
    sheet["C5"].number_format = "00000"
    assert [row.get("work_id") for row in save_and_read()] == ["1", "00003"]
    sheet["C5"] = 1990.10
    with pytest.raises(InputError, match=r"row 5: the work 1990\.1 is stored as a number"):
        save_and_read()


def test_parquet_size_limit_counts_decoded_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("artauth.datasets.catalog.tabular.MAX_BYTES", 100_000)
    paths = pa.array([f"{n}.jpg" for n in range(3000)]).dictionary_encode()
    pq.write_table(pa.table({"path": paths}), tmp_path / "a.parquet")
    assert len(read_catalog(StoragePath.from_uri(tmp_path / "a.parquet"))) == 3000
    pq.write_table(pa.table({"path": ["x" * 200] * 3000}), tmp_path / "b.parquet")
    with pytest.raises(InputError, match="100,000 bytes"):
        read_catalog(StoragePath.from_uri(tmp_path / "b.parquet"))


def test_null_placeholders_are_empty_cells(tmp_path):
    (tmp_path / "a.csv").write_text("path,artist,work,group,split\na.jpg,NA,NA,n/a,-\nb.jpg,-,,,\n")
    rows = read_catalog(StoragePath.from_uri(tmp_path / "a.csv")).values()
    assert [*rows] == [{"path": "a.jpg"}, {"path": "b.jpg", "label": "-"}]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_non_utf8_catalog_requires_an_encoding(tmp_path, encoding):
    create_files(tmp_path, "img/é.jpg", "img/b.jpg")
    (tmp_path / "list.csv").write_bytes(CATALOG_TEXT.encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        open_collection(tmp_path / "list.csv")
    assert list_records(tmp_path / "list.csv", encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,artist\na.jpg,X\n", "no column of image files among name, artist; .* file name"),
        ("path,width_cm\na.jpg,wide\n", "row 2: width_cm 'wide'"),
        ("path;width_cm\na.jpg;1,234\n", "decimal or thousands"),
        ("path,artist\na.jpg,Gogh, Vincent van\n", "row 2 has more cells"),
        ('path,artist\na.jpg,"X\nb.jpg,Y\n', "quotes from line 2"),
        ('path,title\na.jpg,"Sunset\nb.jpg,Y\n', "quotes from line 2"),
        ("path,artist,\na.jpg,Gogh, Vincent van,\n", "row 2 has more cells"),
        ("path,artist\na.jpg,X\na.jpg,Y\n", "rows 2 and 3 disagree"),
        ("path,width_cm\na.jpg,800 px\n", "row 2: width_cm '800 px'"),
        ("path,width_cm\na.jpg,-4\n", "row 2: width_cm '-4'"),
        ("path,mpp\na.jpg,0.5 mm\n", "micrometers"),
        ("path,width_cm\n,mm\na.jpg,4\n", "row 2: the unit 'mm' contradicts"),
        ("path,split\na.jpg,holdout\n", "row 2 has the split 'holdout'"),
        ("path\nmissing.jpg\n", "missing.jpg: no such file"),
    ],
)
def test_invalid_catalog_error_names_the_cause(tmp_path, text, message):
    create_files(tmp_path, "a.jpg")
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_collection(tmp_path / "list.csv")


def test_absolute_paths_become_relative_ids(tmp_path):
    create_files(tmp_path, "img/a.jpg")
    (tmp_path / "list.csv").write_text(f"path\n{tmp_path}/img/a.jpg\n{tmp_path}/gone.jpg\n")
    collection = open_collection(tmp_path / "list.csv")
    assert (collection.images[0].id, collection.skipped[0].path) == ("img/a.jpg", "gone.jpg")


def test_real_catalogs(data_directory):
    gogh = read_catalog(
        StoragePath.from_uri(data_directory / "catalogues/imageplot_van_gogh_data.txt")
    )
    assert (len(gogh), gogh[2]["path"]) == (776, "001.jpg")
    gallery = read_catalog(
        StoragePath.from_uri(data_directory / "catalogues/wga_paintings_excerpt.csv")
    )
    assert (len(gallery), gallery[2]["label"]) == (472, "UNKNOWN MASTER, Portuguese")
