import io
import re
from contextlib import suppress
from unittest.mock import Mock, patch

import pytest
import requests
from PIL import Image

from artauth import Client, ServiceError
from artauth.craquelure.simulation import camera, surfaces
from artauth.errors import InputError
from artauth.io.storage import StoragePath
from artauth.service.jobs import store
from artauth.service.jobs.inputs import find_uploaded_name, open_job_collection
from artauth.service.jobs.runner import run_job
from artauth.service.jobs.schemas import JobOutcome, JobParameters
from tests.support import wait_until


@pytest.fixture
def create_job(tmp_path):
    """Return a function that stores a job with the given contents by file name."""

    def store_job(files):
        job_store = store.JobStore(StoragePath.from_uri(tmp_path / "jobs"))
        job = job_store.create_job("enrolment", "registrar", len(files), JobParameters())
        for name, content in files.items():
            job.add_file(name, content)
        return job

    return store_job


@pytest.mark.parametrize(
    ("catalog_path", "expected"),
    [
        ("C:/loan/a.jpg", "a.jpg"),
        ("w1/detail.jpg", "loan/w1/detail.jpg"),
        ("detail.jpg", None),
        ("ba.jpg", None),
    ],
)
def test_catalog_path_selects_one_upload(catalog_path, expected):
    names = ["a.jpg", "loan/w1/detail.jpg", "loan/w2/detail.jpg"]
    assert find_uploaded_name(catalog_path, names) == expected


def test_catalog_cannot_name_files_of_the_server(create_job, tmp_path):
    Image.new("L", (8, 8)).save(private_path := tmp_path / "private.png")
    paths = "photos/a.png", private_path, "../../../private.png", f"file://{private_path}"
    catalog = "path,work\n" + "".join(f"{path},W\n" for path in paths)
    content = private_path.read_bytes()
    job = create_job({"list.csv": catalog.encode(), "a.png": content, "extra.png": content})
    collection = open_job_collection(job, JobParameters(width_cm=5))
    assert [(image.id, image.work_id, image.width_cm) for image in collection.images] == [
        ("a.png", "W", 5)
    ]
    assert {entry.path for entry in collection.skipped} == {*map(str, paths[1:]), "extra.png"}


def test_upload_that_fits_two_catalog_rows_is_rejected(create_job):
    job = create_job({"list.csv": b"path,work\nw1/a.png,W1\nw2/a.png,W2\n", "a.png": b"x"})
    with pytest.raises(InputError, match=r"could be 'w1/a\.png' or 'w2/a\.png'"):
        open_job_collection(job, JobParameters())


def test_truncated_record_does_not_hide_jobs(create_job):
    job, corrupt_job = create_job({"a.png": b""}), create_job({"a.png": b""})
    (job.directory / "progress.json").write("")
    (corrupt_job.directory / "request.json").write("")
    statuses = store.JobStore(job.directory.parent).list_statuses()
    assert [(status.id, status.state) for status in statuses] == [(job.directory.name, "queued")]


def test_cancellation_stops_a_running_job(create_job):
    job, reached_counts = create_job({"a.png": b""}), []

    def run_until_cancelled(job, _, options):
        for count in range(1, 4):
            options.progress("Working", count, count)
            reached_counts.append(job.read_status().progress.done)
            if count == 2:
                job.finish_and_delete_inputs(JobOutcome(state="cancelled"))

    run_job(job, run_until_cancelled, 1)
    assert (reached_counts, job.read_status().state) == ([1, 2], "cancelled")
    assert not job.input_directory.exists()


@pytest.mark.parametrize(("error", "attempt_count"), [(OSError, 8), (SystemExit, 5)])
def test_job_is_resumed_after_storage_errors_and_crashes_until_the_limit(
    create_job, monkeypatch, error, attempt_count
):
    monkeypatch.setattr("artauth.service.jobs.runner._MAX_ATTEMPTS", 8)
    job, states = create_job({"a.png": b""}), []
    for _ in range(attempt_count + 1):
        with suppress(SystemExit):
            run_job(job, Mock(side_effect=error), 1)
        states.append(job.read_status().state)
    assert states == ["running"] * attempt_count + ["failed"]


def test_expired_job_is_deleted(create_job, monkeypatch):
    job = create_job({"a.png": b""})
    job_store = store.JobStore(job.directory.parent)
    assert len(job_store.list_statuses()) == 1
    monkeypatch.setattr(store, "RETENTION", 0 * store.RETENTION)
    assert (job_store.list_statuses(), job.directory.exists()) == ([], False)


def test_catalog_is_enrolled_and_shipment_survives_a_restart(service, tmp_path):
    client, work_ids = service.client, [f"crate-{index}" for index in range(6)]
    for name in "outgoing", "returned":
        (tmp_path / name).mkdir()
        rows = "".join(f"{work_id}.png;{work_id};sky\n" for work_id in work_ids)
        (tmp_path / name / "list.csv").write_text("Filename;work;area\n" + rows)
    for index, work_id in enumerate(work_ids):
        surface = surfaces.generate_cracked_surface(300 + index, 280, 280)
        Image.fromarray(surface).save(tmp_path / "outgoing" / f"{work_id}.png")
        photograph = camera.simulate_second_photo(surface, 0, side=220)
        Image.fromarray(photograph).save(tmp_path / "returned" / f"{work_id}.png")
    enrolment = client.wait_for_result(client.submit_job("enrolment", tmp_path / "outgoing").id)
    assert [(row.work, row.enrolled_by) for row in enrolment.rows] == [
        (work_id, "registrar") for work_id in work_ids
    ]

    job_id = client.submit_job("shipment", tmp_path / "returned").id
    wait_until(lambda: client.get_job(job_id).state == "running")
    processes = service.find_replicas("index") + service.find_replicas("gateway")
    for process in processes:
        process.kill()
    assert not (service.directory / "state" / "jobs" / job_id / "outcome.json").exists()
    wait_until(service.is_ready)
    result = client.wait_for_result(job_id)
    assert [(row.work, row.verdict, row.check) for row in result.rows] == [
        (work_id, "match", 1) for work_id in work_ids
    ]
    assert client.get_job_file(job_id, "report.pdf").startswith(b"%PDF")
    with pytest.raises(ServiceError, match="HTTP 404"):
        client.get_job_file(job_id, ".artauth/state")


def test_map_job_matches_request(service, two_style_dataset):
    client, path = Client(service.url, "r-key"), next(two_style_dataset.glob("*/1.jpg"))
    form, files = {"kind": "map", "region": "0,0,300,300"}, {"files": path.open("rb")}
    response = requests.post(f"{service.url}/v1/jobs", form, files=files, headers=service.headers)
    assert response.status_code == 202
    (row,) = client.wait_for_result(job_id := response.json()["id"]).rows
    expected = client.map(path, regions=["0,0,300,300"])
    assert (row.probability, row.regions[0].probability) == pytest.approx(
        (expected.probability, expected.regions[0].probability), abs=1e-4
    )
    Image.open(io.BytesIO(client.get_job_file(job_id, row.map))).verify()
    pattern = r'results_total{.*outcome="scored",route="job"} 1'
    metrics_url = f"{service.url}/metrics"
    wait_until(lambda: re.search(pattern, requests.get(metrics_url, headers=service.headers).text))


def test_client_cancels_job_whose_upload_fails(service, tmp_path):
    (directory := tmp_path / ".hidden").mkdir()
    (directory / "a.png").touch()
    with (
        patch("pathlib.Path.read_bytes", side_effect=PermissionError),
        pytest.raises(PermissionError),
    ):
        service.client.submit_job("map", directory)
    assert service.client.list_jobs()[0].state == "cancelled"


def test_job_errors_and_roles(service, tmp_path):
    client, visitor = service.client, Client(service.url, "r-key")
    (path := tmp_path / "notes.jpg").write_text("not an image")
    with pytest.raises(ServiceError, match=r"no usable image \(notes.jpg: not an image"):
        client.wait_for_result(client.submit_job("shipment", path).id)
    with pytest.raises(ServiceError, match="mpp does not apply"):
        client.submit_job("shipment", path, mpp=1)
    with pytest.raises(ServiceError, match="HTTP 403"):
        visitor.submit_job("shipment", path)

    form = {"kind": "map", "file_count": 2}
    job_id = requests.post(f"{service.url}/v1/jobs", form, headers=service.headers).json()["id"]
    assert job_id not in {job.id for job in visitor.list_jobs()}
    with pytest.raises(ServiceError, match="HTTP 403"):
        visitor.cancel_job(job_id)
    assert [client.list_jobs()[0].state, client.cancel_job(job_id).state] == [
        "uploading",
        "cancelled",
    ]
