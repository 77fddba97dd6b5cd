"""The layout of `condition.typ`, with documents that need no registry."""

import logging
from functools import partial

import numpy as np
import pypdfium2
import pytest
import typst

from artauth.craquelure.loans.document import (
    CheckPage,
    ConditionDocument,
    Figure,
    FindingRow,
    Header,
    Status,
)
from artauth.imaging.encoding import encode_jpeg
from artauth.reports.pdf import isolate_text_direction, render_pdf
from tests.craquelure.loans.support import read_pages

RIGHT_MARGIN_POINTS = 555


def render_check(title="Title", finding_count=1, shape=(60, 60), figure_count=2):
    image = encode_jpeg(np.full((*shape, 3), (180, 140, 90), np.uint8))
    findings = [
        FindingRow(
            number=number,
            title="New crack",
            size=f"{number}.5 mm",
            review=Status(text="Confirmed", severity="error"),
            review_detail="Ana, 2027-01-08: seen under raking light",
            before=image,
            after=image,
        )
        for number in range(1, finding_count + 1)
    ]
    page = CheckPage(
        header=Header(title=title, fields=[("Work", title), ("Artist", "Jan Steen")]),
        area="sky",
        status=Status(text="Damaged", severity="error"),
        fields=4 * [("Checked", "2027-01-08 14:00 UTC")],
        figures=figure_count * [Figure(image=image, caption="Before")],
        findings=findings,
        notes=4 * [("Not assessed", "4% of the photograph.")],
        checksums=5 * [("SHA-256", 64 * "f")],
    )
    document = ConditionDocument(kind="Report", name=title, printed="", summary=None, checks=[page])
    return render_pdf("condition.typ", document)


@pytest.mark.parametrize(
    ("finding_count", "shape", "figure_count"),
    [(0, (60, 60), 2), (3, (300, 20), 2), (12, (20, 300), 2), (6, (60, 60), 4), (30, (60, 60), 2)],
)
def test_close_up_fits_one_page(finding_count, shape, figure_count):
    (text,) = read_pages(render_check("Title", finding_count, shape, figure_count))
    assert "For the borrower" in text
    assert text.count(" mm") == finding_count


def test_no_finding_is_dropped_from_a_long_list():
    text = " ".join(read_pages(render_check(finding_count=150)))
    assert text.count(" mm") == 150
    assert "For the borrower" in text


@pytest.mark.parametrize(
    "title", ['#panic("x") *b* $ <a> @r \\', '#read("document.json")', "Рублёв Θεοτόκος Dvořák"]
)
def test_text_is_printed_literally(title):
    assert title in read_pages(render_check(title))[0]


def test_other_scripts():
    title = "神奈川沖浪裏 몽유도원도 محمود שאגאל कमल ภาพ ཀཁག"
    if not {"Noto Sans Thai", "Noto Sans CJK SC"} <= {*typst.Fonts().families()}:
        pytest.skip("fonts-noto-core and fonts-noto-cjk are not installed")
    (text,) = read_pages(render_check(isolate_text_direction(title)))
    assert set(title) <= set(text)
    assert "[U+" not in text


def test_missing_font_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(
        "artauth.reports.pdf._find_fonts", partial(typst.Fonts, include_system_fonts=False)
    )
    with caplog.at_level(logging.WARNING):
        (text,) = read_pages(render_check("Dürer 北"))
    assert "Dürer [U+5317]" in text
    assert "fonts-noto-cjk" in text
    assert "can print 北; install" in caplog.text


def test_long_id_stays_inside_the_margin():
    document = pypdfium2.PdfDocument(render_check(1000 * "W"))
    text_pages = [page.get_textpage() for page in document]
    boxes = [page.get_charbox(index) for page in text_pages for index in range(page.count_chars())]
    assert max(right for _, _, right, _ in boxes) < RIGHT_MARGIN_POINTS
    assert sum(page.get_text_range().count("W") for page in text_pages) >= 2000


def test_direction_override_is_removed():
    assert isolate_text_direction("a\N{RIGHT-TO-LEFT OVERRIDE}gpj.b") == "agpj.b"
