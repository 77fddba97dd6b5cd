import base64
import http.client
import io
import re
import select
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
import pytest
import pyvips
import requests
import tifffile
from PIL import ExifTags, Image

import artauth
from artauth import Client, ServiceError
from artauth.craquelure.simulation import camera, surfaces
from artauth.io.storage import StoragePath
from artauth.service.config import MAX_UPLOAD_BYTES
from tests.support import find_processes, read_code_blocks, wait_until

INVERSE_TRANSFORM_BY_EXIF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def catch_service_error(client_method, *arguments):
    with pytest.raises(ServiceError) as exception_info:
        client_method(*arguments)
    return exception_info.value


def post_image(service, route, content):
    """Send one request. Unlike `Client`, do not retry it."""
    url = f"{service.url}/v1/{route}"
    return requests.post(url, files={"image": content}, headers=service.headers)


def encode_png(image, **options):
    image.save(buffer := io.BytesIO(), "PNG", **options)
    return buffer.getvalue()


def test_attribute_matches_batch_job(service, artist_model, three_artist_dataset):
    path = next(three_artist_dataset.glob("*/0.jpg"))
    reply = service.client.attribute(path, nearest=2)
    (expected,) = artauth.attribute_images(artist_model, path, nearest=2).rows
    assert (reply.image, reply.artist) == (expected.image, expected.artist)
    assert reply.nearest[0].image == expected.nearest[0].image
    assert [candidate.probability for candidate in reply.candidates] == pytest.approx(
        [candidate.probability for candidate in expected.candidates], abs=1e-5
    )
    assert reply.model == StoragePath.from_uri(artist_model / "manifest.json").compute_checksum()


def test_map_matches_batch_job(service, tile_model, two_style_dataset, tmp_path):
    path = next(two_style_dataset.glob("*/1.jpg"))
    reply = service.client.map(path)
    (expected,) = artauth.map_images(tile_model, path, tmp_path / "map").rows
    assert reply.probability == pytest.approx(expected.probability, abs=1e-5)
    assert Image.open(io.BytesIO(base64.b64decode(reply.map.partition(",")[2]))).size == (480, 360)


def test_embed_matches_batch_job(service, create_image_pair, tmp_path):
    path, _ = create_image_pair(0)
    (expected,) = artauth.map_cracks(path, tmp_path / "cracks").rows
    reply = post_image(service, "craquelure/embed", path.read_bytes()).json()
    assert reply.keys() == {"image", "embedding", "cracked", "map", "model"}
    assert reply["embedding"] == pytest.approx(expected.embedding, abs=1e-5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_upload_applies_exif_orientation(service, three_artist_dataset, orientation):
    image = Image.open(next(three_artist_dataset.glob("*/0.jpg")))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if orientation in INVERSE_TRANSFORM_BY_EXIF_ORIENTATION:
        image = image.transpose(INVERSE_TRANSFORM_BY_EXIF_ORIENTATION[orientation])
    reply = service.client.attribute(encode_png(image, exif=exif), nearest=1)
    assert reply.nearest[0].similarity > 0.999


def test_work_lifecycle(service, create_image_pair):
    client, work_id = service.client, 'SK/A "1"?#%2F 北斎'
    before, after = create_image_pair(1)
    first, repeated = (client.enrol(work_id, before, width_cm=4.2, title="<b>") for _ in range(2))
    assert (first.created, repeated.created, first.enrolled_by) == (True, False, "registrar")
    assert client.identify(after).work == work_id
    assert client.get_work(work_id).references[0].title == "<b>"

    reply = client.verify(work_id, after)
    expected = artauth.verify_work(service.registry_directory, work_id, after)
    assert reply.model_dump(exclude={"model", "pictures", "check"}) == expected.model_dump()
    assert sum(crack.length_mm for crack in reply.new_cracks) == pytest.approx(10, rel=0.2)

    assert client.withdraw_work(work_id).withdrawn
    assert client.identify(after).verdict == "mismatch"
    assert catch_service_error(client.verify, work_id, after).status == 409
    assert catch_service_error(client.enrol, work_id, after).status == 409
    assert not client.restore_work(work_id).withdrawn
    assert catch_service_error(client.get_work, "missing").status == 404


def test_documented_requests_succeed(
    service, create_image_pair, three_artist_dataset, tmp_path, monkeypatch, capsys
):
    before, after = create_image_pair(3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ARTAUTH_API_KEY", "w-key")
    Image.open(before).save("outgoing.tif")
    Image.open(after).save("returned.jpg", quality=95)
    Image.open(next(three_artist_dataset.glob("*/0.jpg"))).save("painting.jpg")
    curl_example, python_example = (
        code.replace("http://127.0.0.1:8000", service.url)
        for _, code in read_code_blocks("docs/service.md")
        if "http://127.0.0.1:8000" in code
    )
    assert b'"candidates"' in subprocess.check_output(curl_example, shell=True)
    exec(python_example, {})
    assert capsys.readouterr().out == "found\n"


def test_routes_require_key_with_sufficient_role(service, create_image_pair):
    path, _ = create_image_pair(2)
    read_only_client = Client(service.url, "r-key")
    assert read_only_client.embed(path).cracked > 0
    assert catch_service_error(read_only_client.enrol, "W", path).status == 403
    assert catch_service_error(read_only_client.withdraw_work, "W").status == 403
    assert catch_service_error(Client(service.url, "wrong").embed, path).status == 401
    expected = {"/healthz": 200, "/readyz": 200, "/metrics": 401, "/v1/works/W": 401}
    assert {route: requests.get(service.url + route).status_code for route in expected} == expected
    access_log = (service.directory / "state" / "access.log").read_text()
    assert '"key_name": "visitor"' in access_log
    assert "w-key" not in service.log.read_text() + access_log


def test_invalid_image_error_names_cause(service, three_artist_dataset):
    valid_jpeg = next(three_artist_dataset.glob("*/0.jpg")).read_bytes()
    slide = b"[Virtual Microscope Specimen]\nNoJpegColumns=1\nNoJpegRows=1\nImageFile=a.jpg\n"
    content_by_cause = {
        "empty": b"",
        "truncated": valid_jpeg[: len(valid_jpeg) // 2],
        "not an image": slide,
    }
    client = service.client
    for cause, content in content_by_cause.items():
        for client_method in client.attribute, client.map, client.identify:
            error = catch_service_error(client_method, content)
            assert error.status == 422
            assert cause in str(error)
            assert "/tmp" not in str(error)


def test_authenticate_matches_predictor(service, artist_model, three_artist_dataset):
    path = next(three_artist_dataset.glob("*/0.jpg"))
    options = {"false_accept_rate": 0.3, "canvas": [(5, 5), (230, 5), (230, 190), (5, 190)]}
    reply = service.client.authenticate(path, path.parent.name, **options)
    predictor = artauth.ArtistPredictor(artist_model)
    (expected,) = predictor.authenticate(path, path.parent.name, **options)
    excluded_fields = {"model", "image", "rivals"}
    assert reply.model_dump(exclude=excluded_fields) == expected.model_dump(exclude=excluded_fields)
    assert reply.canvas == tuple(options["canvas"])
    saliency = service.client.get_saliency(path, path.parent.name)
    assert Image.open(io.BytesIO(saliency)).size == Image.open(path).size
    assert catch_service_error(service.client.authenticate, path, "Nobody").status == 422


@pytest.mark.parametrize(
    ("query", "extra_part", "expected_detail"),
    [
        ("", ("image", b"second"), "image was sent 2 times"),
        ("", ("width", (None, "4")), "'width' is not a form field"),
        ("?picture=true", ("width_cm", (None, "4")), "'picture' is not a query parameter"),
        ("?record=1&record=0", ("width_cm", (None, "4")), "record was sent 2 times"),
    ],
)
def test_unknown_or_repeated_parameter_is_rejected(service, query, extra_part, expected_detail):
    url, parts = f"{service.url}/v1/works/W/verify{query}", [("image", b"first"), extra_part]
    response = requests.post(url, files=parts, headers=service.headers)
    assert response.status_code == 422
    assert expected_detail in response.json()["detail"]


def test_model_is_swapped_under_load(service, artist_model, three_artist_dataset, tmp_path):
    new_model = shutil.copytree(artist_model, tmp_path / "new")
    (new_model / "manifest.json").write_text((new_model / "manifest.json").read_text() + " ")
    content = next(three_artist_dataset.glob("*/0.jpg")).read_bytes()
    checksums = [service.client.list_models().artists.model]

    def send_until_served(checksum):
        wait_until(
            lambda: Client(service.url, "r-key", retries=0).attribute(content).model == checksum
        )

    for model in new_model, artist_model:
        (tmp_path / "link").symlink_to(model)
        (tmp_path / "link").replace(service.directory / "artists")
        checksums.append(service.client.list_models().artists.model)
        with ThreadPoolExecutor(3) as executor:
            list(executor.map(send_until_served, checksums[-1:] * 3))
    assert checksums[0] == checksums[2] != checksums[1]
    (service.directory / "artists").unlink()
    checksum_without_manifest = service.client.list_models().artists.model
    (service.directory / "artists").symlink_to(artist_model)
    assert checksum_without_manifest == checksums[2]
    metrics = requests.get(f"{service.url}/metrics", headers=service.headers).text
    assert re.search(rf'results_total{{.*model="{checksums[1]}",outcome="(named|unknown)"', metrics)


def test_size_limits_accept_16_bit_scan(service):
    tifffile.imwrite(scan := io.BytesIO(), np.full((6500, 5500, 3), 30000, np.uint16))
    assert service.client.attribute(scan.getvalue()).candidates


def test_size_limits_are_enforced_from_headers(service):
    client = service.client
    oversized_jpeg = pyvips.Image.black(12000, 12000).jpegsave_buffer()
    start_time = time.monotonic()
    for client_method in client.attribute, client.map, client.embed, client.identify:
        assert catch_service_error(client_method, oversized_jpeg).status == 413
    connection = http.client.HTTPConnection("127.0.0.1", service.port)
    headers = service.headers | {"Content-Length": str(MAX_UPLOAD_BYTES + 1)}
    connection.request("POST", "/v1/attribute", headers=headers)
    assert connection.getresponse().status == 413
    assert time.monotonic() - start_time < 5


def test_admission_accepts_64_clients_and_rejects_overload(service):
    content = pyvips.Image.black(320, 240).pngsave_buffer()

    def send_request(_):
        return post_image(service, "attribute", content)

    (replica,) = service.find_replicas("artists")

    def count_admitted_requests():
        metrics = requests.get(f"{service.url}/metrics", headers=service.headers).text
        return float(re.search(r"artauth_requests_in_progress{.*} (.+)", metrics)[1])

    with ThreadPoolExecutor(250) as executor:
        replica.suspend()  # Keeps every admitted request in progress.
        try:
            admitted_futures = [executor.submit(send_request, index) for index in range(64)]
            wait_until(lambda: count_admitted_requests() == 64, 60)
            assert service.client.list_models().artists.labels  # Reads do not wait for it.
            excess_futures = [executor.submit(send_request, index) for index in range(186)]
            wait(excess_futures, 60, FIRST_COMPLETED)
        finally:
            replica.resume()
        responses = [future.result() for future in admitted_futures + excess_futures]
    assert {response.status_code for response in responses[:64]} == {200}
    outcomes = {(response.status_code, "retry-after" in response.headers) for response in responses}
    assert outcomes == {(200, False), (503, True)}
    assert len({response.headers["x-request-id"] for response in responses}) == 250
    metrics = requests.get(f"{service.url}/metrics", headers=service.headers).text
    assert re.search(r'artauth_requests_total{.*route="attribute",status="200"}', metrics)
    assert count_admitted_requests() == 0


def test_api_conforms_to_openapi_schema(service, tmp_path):
    command = [
        Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json",
        "--header", "Authorization: Bearer w-key", "--max-examples", "10", "--seed", "1",
        "--phases", "examples,fuzzing",
        # Random bytes are valid in the schema of a file, but are not an image.
        "--exclude-checks", "positive_data_acceptance",
    ]  # fmt: skip
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_unbounded_chunked_upload_is_rejected_in_bounded_memory(service):
    (gateway,) = service.find_replicas("gateway")
    initial_rss, sent_bytes = gateway.memory_info().rss, 0
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(
            b"POST /v1/attribute HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer r-key\r\n"
            b"Transfer-Encoding: chunked\r\nContent-Type: multipart/form-data; boundary=b\r\n\r\n"
        )
        chunk = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
        while not select.select([connection], [], [], 0)[0]:
            connection.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            sent_bytes += len(chunk)
            assert sent_bytes < 3 * MAX_UPLOAD_BYTES
            chunk = bytes(1 << 20)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert gateway.memory_info().rss - initial_rss < 1.5 * MAX_UPLOAD_BYTES


def test_gateway_listens_on_loopback_without_proxy(service):
    (gateway,) = service.find_replicas("gateway")
    listening_hosts = {
        connection.laddr.ip
        for connection in gateway.net_connections()
        if connection.status == psutil.CONN_LISTEN and connection.laddr.port == service.port
    }
    assert listening_hosts == {"127.0.0.1"}
    assert find_processes("ServeController", service.process.pid)
    assert not find_processes("ProxyActor", service.process.pid)


def test_killed_gateway_is_replaced_on_same_port(service):
    (gateway,) = service.find_replicas("gateway")
    with requests.Session() as session:
        # Without SO_REUSEADDR, this connection would block the port for 60 s after the kill.
        assert session.get(f"{service.url}/healthz").ok
        gateway.kill()
        wait_until(lambda: gateway not in service.find_replicas("gateway"))
        wait_until(service.is_ready, 55)


def test_acknowledged_enrolments_survive_killed_replica(service):
    images = [surfaces.generate_cracked_surface(100 + index, 240, 240) for index in range(30)]
    acknowledged_indices = []

    def enrol_image(index):
        content = encode_png(Image.fromarray(images[index]))
        response = post_image(service, f"works/k{index}/references", content)
        assert response.status_code in {200, 503}
        if response.ok:
            acknowledged_indices.append(index)
        return response.ok

    with ThreadPoolExecutor(4) as executor:
        results = executor.map(enrol_image, range(29))
        wait_until(lambda: len(acknowledged_indices) >= 8)
        service.find_replicas("index")[0].kill()
        assert len(list(results)) == 29
    wait_until(lambda: enrol_image(29))
    wait_until(service.is_ready)
    assert len(acknowledged_indices) > 12
    for index in acknowledged_indices:
        second_photo = Image.fromarray(camera.simulate_second_photo(images[index], 0, side=200))
        assert service.client.identify(encode_png(second_photo)).work == f"k{index}"
