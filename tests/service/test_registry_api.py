"""The routes of works, references and checks, through `Client`."""

import io

import numpy as np
import pypdfium2
import pytest
import requests
from PIL import ExifTags, Image

from artauth import Client, ServiceError


def open_jpeg(content):
    return Image.open(io.BytesIO(content), formats=["JPEG"])


@pytest.mark.parametrize(("work_id", "seed"), [(".", 20), ("..", 21), ("a/1/picture", 22)])
def test_check_is_stored_reviewed_and_printed(service, create_image_pair, work_id, seed):
    client, (before, after) = service.client, create_image_pair(seed)
    client.enrol(work_id, before, area="sky", width_cm=4.2)
    assert Client(service.url, "r-key").verify(work_id, after).check is None
    assert client.verify(work_id, after, record=False).check is None
    reply = client.verify(work_id, after)
    assert (reply.work, reply.area, reply.check, reply.damage) == (work_id, "sky", 1, "found")

    client.review_findings(work_id, 1, [1], "confirmed", "seen under the microscope")
    (review,) = client.get_check(work_id, 1).reviews
    assert (review.decision, review.by) == ("confirmed", "registrar")
    pages = pypdfium2.PdfDocument(client.get_report(work_id))
    assert "microscope" in "".join(page.get_textpage().get_text_range() for page in pages)

    photograph, reference = (
        np.asarray(open_jpeg(client.get_check_picture(work_id, 1, name)).convert("L"))[
            80:240, 80:240
        ]
        for name in ("photograph", "reference")
    )
    assert (
        np.corrcoef(np.diff(photograph.astype(int)).flat, np.diff(reference.astype(int)).flat)[0, 1]
        > 0.7
    )


def test_retried_verification_stores_one_check(service, create_image_pair):
    before, after = create_image_pair(23)
    service.client.enrol("retried", before)
    url, headers = (
        f"{service.url}/v1/works/retried/verify",
        service.headers | {"Idempotency-Key": "a"},
    )
    responses = [
        requests.post(url, files={"image": after.read_bytes()}, headers=headers) for _ in range(2)
    ]
    assert [response.json()["check"] for response in responses] == [1, 1]


def test_reference_is_found_shown_and_corrected(service, create_image_pair, tmp_path):
    client, (before, after) = service.client, create_image_pair(24)
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "A private name"
    Image.open(before).save(tmp_path / "tagged.jpg", quality=97, exif=exif)
    sha256 = client.enrol(
        "misfiled", tmp_path / "tagged.jpg", title="Zélande", artist="Cuyp"
    ).sha256
    (summary,) = client.list_works("cuyp zelande").works
    assert (summary.work, summary.picture) == ("misfiled", sha256)
    assert client.list_works("cuyp zelande", offset=1).model_dump() == {"total": 1, "works": []}
    assert client.search(after).works == [summary]
    for size, expected_side in (None, 420), (100, 100):
        picture = client.get_reference_picture("misfiled", sha256, size=size)
        assert (open_jpeg(picture).width, b"private" in picture) == (expected_side, False)

    assert not client.withdraw_reference("misfiled", sha256, "blurred").active_references
    assert client.restore_reference("misfiled", sha256, "sharp").active_references
    assert client.move_reference("misfiled", sha256, "right", "wrong number").work == "right"
    assert client.identify(after).work == "right"
    with pytest.raises(ServiceError, match="HTTP 409"):
        client.resolve_flags("right", sha256, "it has none")
    with pytest.raises(ServiceError, match="HTTP 404"):
        client.get_check("right", 1)
