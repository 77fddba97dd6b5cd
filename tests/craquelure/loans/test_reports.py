import json

import numpy as np
import openpyxl
import pypdfium2
import pytest

import artauth
from artauth.craquelure.loans import reports
from artauth.craquelure.registry.entries import ReferenceAmended
from artauth.craquelure.registry.signing import load_signing_key
from artauth.craquelure.registry.store import HISTORY_FILE, compute_work_key
from tests.craquelure.loans.support import read_pages, save_photograph
from tests.support import read_csv

pytestmark = pytest.mark.slow


def get_damaged_check(store):
    return next(check for check in store.read_work("A-1").checks if check.verification.findings)


def test_one_close_up_is_one_complete_page(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("ARTAUTH_USER", "Ана")
    save_photograph(tmp_path / "returned/hand.png", 1, has_new_crack=True)
    artauth.verify_work(registry, "A-1", tmp_path / "returned/hand.png", tmp_path / "out")
    (unreviewed_text,) = read_pages(tmp_path / "out/report.pdf")
    assert "Not reviewed" in unreviewed_text
    store = artauth.open_record_store(registry)
    check = store.review_findings("A-1", 1, [1], "confirmed", "Seen in #raking *light*", "Bo")
    work = store.read_work("A-1")
    pdf = artauth.render_condition_report(registry, "A-1")
    (text,) = read_pages(pdf)
    expected = [
        *("Title of A-1", "Jan Steen", "Museum X", "2026-03-14", f"{check.at:%F}", "Ана"),
        *("New crack", check.verification.findings[0].format_size(), "Not assessed"),
        *("Confirmed", "Seen in #raking *light*", "Areas never assessed sky", "For the lender"),
        *(check.image_sha256, check.reference_sha256, check.model_sha256, work.head, *work.signers),
    ]
    assert [value for value in expected if value not in text] == []
    assert "=1+1" not in text
    assert "No scale" not in text
    red, _, blue = np.moveaxis(
        np.asarray(pypdfium2.PdfDocument(pdf)[0].render(0.3).to_pil(), int), 2, 0
    )
    assert (red - blue > 30).mean() > 0.1


def test_reprinted_shipment_has_the_reviews(checked_shipment, checked_registry):
    store, out = artauth.open_record_store(checked_registry), checked_shipment[0] / "out"
    assert "1 Damaged" in read_pages(artauth.render_shipment_report(store, out))[0]
    store.review_findings("A-1", get_damaged_check(store).number, [1], "rejected", "A hair")
    summary, *check_pages = read_pages(artauth.render_shipment_report(store, out))
    assert "Damaged" not in summary
    assert "1 new crack; 1 rejected" in summary
    assert store.read_work("A-1").head in summary
    assert sum("A hair" in page for page in check_pages) == 1


def test_reports_name_an_untrusted_signer(checked_shipment, tmp_path, monkeypatch):
    store = artauth.open_record_store(checked_shipment[0] / "registry")
    (signer,) = store.read_work("A-1").signers
    check_number = get_damaged_check(store).number

    def render_check_page():
        (text,) = read_pages(artauth.render_condition_report(store, "A-1", check=check_number))
        return text

    monkeypatch.setenv("ARTAUTH_SIGNING_KEY", str(tmp_path / "key.pem"))
    assert "Signer not verified" in render_check_page()
    load_signing_key(store.directory)
    summary = read_pages(artauth.render_shipment_report(store, checked_shipment[0] / "out"))[0]
    for text in render_check_page(), summary:
        assert "Signed by an untrusted key" in text
        assert f"Untrusted key (Ed25519) {signer}" in text
    (tmp_path / "trusted-keys").write_text(signer)
    text = render_check_page()
    assert f"Signing key (Ed25519) {signer}" in text
    assert "untrusted" not in text.lower()
    assert "not verified" not in text


def test_large_shipment_reduces_only_intact_images(checked_shipment, monkeypatch):
    directory, (shipment, _) = checked_shipment
    monkeypatch.setattr(reports, "_INTACT_PIXEL_BUDGET", 1)
    store = artauth.open_record_store(directory / "registry")
    sides = {
        page.status.text: max(artauth.read_image(page.figures[0].image).shape)
        for page in reports.build_shipment_document(store, shipment).checks
    }
    assert sides["Match"] == 250 < sides["Damaged"]


def test_later_check_does_not_hide_damage(checked_registry, tmp_path):
    save_photograph(tmp_path / "returned/later.png", 1)
    artauth.verify_work(checked_registry, "A-1", tmp_path / "returned/later.png")
    _, *check_pages = read_pages(artauth.render_condition_report(checked_registry, "A-1"))
    assert sorted("hand: Damaged" in page for page in check_pages) == [False, False, True]
    (page,) = read_pages(artauth.render_condition_report(checked_registry, "A-1", check=3))
    assert "later.png" in page


def test_shipment_prints_after_a_purge(checked_shipment, checked_registry):
    artauth.purge_work(checked_registry, "A-1")
    pdf = artauth.render_shipment_report(checked_registry, checked_shipment[0] / "out")
    assert len(read_pages(pdf)) == 4


def test_altered_history_is_not_printed(checked_registry):
    path = checked_registry / "works" / compute_work_key("A-1") / HISTORY_FILE
    path.write_text(path.read_text().replace("2027-01-07", "2027-01-01"))
    with pytest.raises(artauth.InputError, match="restore it from a backup"):
        artauth.render_condition_report(checked_registry, "A-1")


def test_replaced_pictures_are_not_printed(checked_registry):
    first, second = (checked_registry / "works" / compute_work_key("A-1")).glob("checks/*.zip")
    first.write_bytes(second.read_bytes())
    with pytest.raises(artauth.InputError, match="restore it from a backup"):
        artauth.render_condition_report(checked_registry, "A-1")


def test_replaced_overview_is_not_printed(registry):
    store = artauth.open_record_store(registry)
    sky, hand = store.read_work("A-1").references
    with store.edit_work("A-1") as editor:
        editor.append(ReferenceAmended(sha256=sky.sha256, changes={"area": "overview"}))
    assert "Overview: " in read_pages(artauth.render_condition_report(store, "A-1"))[0]
    store.get_original_path(sky.key).write(store.get_original_path(hand.key).read())
    with pytest.raises(artauth.InputError, match="restore it from a backup"):
        artauth.render_condition_report(store, "A-1")


def test_report_command(enrolled_registry, run_main, tmp_path):
    command = "report", "--registry", enrolled_registry, "--out", tmp_path / "report.pdf"
    assert "either SHIPMENT or --work" in run_main(*command, status=2).stderr
    assert "no readable shipment.json" in run_main(*command, tmp_path, status=2).stderr
    run_main(*command, "--work", "..")
    assert "--overwrite" in run_main(*command, "--work", "A-1", status=2).stderr
    (text,) = read_pages(tmp_path / "report.pdf")
    assert "Title of .." in text
    assert "Areas never assessed" in text


def test_export_command(checked_shipment, run_main, tmp_path):
    command = "registry", "export", "--registry", checked_shipment[0] / "registry"
    output = run_main(*command, "--out", tmp_path / "inventory.csv", "--json").stdout
    rows = {(row["work"], row["area"]): row for row in read_csv(tmp_path / "inventory.csv")}
    assert len(rows) == len([*map(json.loads, output.splitlines())]) == 5
    names = "last_outcome", "unreviewed_findings", "lender", "value"
    assert [rows["A-1", "hand"][name] for name in names] == ["damaged", "1", "Museum X", "'=1+1"]
    assert rows["B-2", "hand"]["last_outcome"] == ""
    run_main(*command, "--out", tmp_path / "inventory.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "inventory.xlsx").active
    cells = [cell for row in sheet for cell in row if cell.value == "=1+1"]
    assert [cell.data_type for cell in cells] == 5 * ["s"]
    assert ".csv or .xlsx" in run_main(*command, "--out", tmp_path / "a.txt", status=2).stderr
