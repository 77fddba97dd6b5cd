"""A typed client of the HTTP service. Its methods have the parameters of the routes."""

import os
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import requests
from pydantic import TypeAdapter
from urllib3.util import Retry

from artauth.canvas.schemas import CanvasOption, format_corners, parse_canvas
from artauth.craquelure.registry.records import Check, Decision, Reference, WorkRecord
from artauth.service import schemas
from artauth.service.auth import API_KEY_ENV
from artauth.service.jobs.schemas import JobKind, JobStatus

type PathOrBytes = str | os.PathLike[str] | bytes
type _Fields = Mapping[str, Any]

_POLL_INTERVAL_SECONDS = 0.3


class ServiceError(Exception):
    """The service rejected a request, with this HTTP `status`."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{detail} (HTTP {status})")
        self.status = status


class Client:
    """A client of the service at `url`. `key` defaults to `ARTAUTH_API_KEY`.

    A request that gets HTTP 503 is retried up to `retries` times. `timeout` is in seconds. A
    `reference` is named by its `sha256`. Pictures are returned as JPEG, and reports as PDF.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        retries: int = 5,
        timeout: float = 900,
    ) -> None:
        self._url = url.rstrip("/")
        self._timeout_seconds = timeout
        self._session = requests.Session()
        self._session.headers["Authorization"] = f"Bearer {key or os.environ.get(API_KEY_ENV, '')}"
        retry_policy = Retry(
            retries,
            status_forcelist=[503],
            allowed_methods=None,
            backoff_factor=0.5,
            raise_on_status=False,
        )
        self._session.mount(self._url, requests.adapters.HTTPAdapter(max_retries=retry_policy))

    def attribute(
        self, image: PathOrBytes, *, nearest: int = 0, canvas: CanvasOption = "auto"
    ) -> schemas.AttributionReply:
        """Rank the artists, and list the `nearest` most similar training images."""
        content = self._post(
            "attribute", image, {"nearest": nearest}, canvas=_format_canvas(canvas)
        )
        return schemas.AttributionReply.model_validate_json(content)

    def authenticate(
        self,
        image: PathOrBytes,
        artist: str,
        *,
        false_accept_rate: float = 0.05,
        canvas: CanvasOption = "auto",
    ) -> schemas.AuthenticationReply:
        """Test whether `image` is consistent with the works of `artist`."""
        form = {
            "artist": artist,
            "false_accept_rate": false_accept_rate,
            "canvas": _format_canvas(canvas),
        }
        content = self._post("authenticate", image, **form)
        return schemas.AuthenticationReply.model_validate_json(content)

    def get_saliency(
        self, image: PathOrBytes, artist: str, *, canvas: CanvasOption = "auto"
    ) -> bytes:
        """Return `image`, tinted red where it counts for `artist` and blue where against."""
        return self._post("saliency", image, artist=artist, canvas=_format_canvas(canvas))

    def map(
        self,
        image: PathOrBytes,
        *,
        width_cm: float | None = None,
        mpp: float | None = None,
        canvas: CanvasOption = "auto",
        regions: Sequence[str] = (),
    ) -> schemas.MapReply:
        """Return the probability map of the tile model's target class, and score `regions`."""
        form = {
            "width_cm": width_cm,
            "mpp": mpp,
            "canvas": _format_canvas(canvas),
            "region": regions,
        }
        return schemas.MapReply.model_validate_json(self._post("map", image, **form))

    def embed(self, image: PathOrBytes) -> schemas.EmbeddingReply:
        """Return the crack map and its embedding."""
        return schemas.EmbeddingReply.model_validate_json(self._post("craquelure/embed", image))

    def check_quality(self, image: PathOrBytes) -> schemas.QualityReply:
        """Say whether the cracks in `image` are clear enough to identify its object."""
        return schemas.QualityReply.model_validate_json(self._post("craquelure/quality", image))

    def identify(self, image: PathOrBytes) -> schemas.IdentificationReply:
        """Search the registry for the object whose cracks `image` shows."""
        content = self._post("craquelure/identify", image)
        return schemas.IdentificationReply.model_validate_json(content)

    def search(self, image: PathOrBytes, *, similar: int = 0) -> schemas.SearchReply:
        """Find the enrolled pictures in `image`, and the `similar` works in craquelure."""
        content = self._post("search", image, {"similar": similar})
        return schemas.SearchReply.model_validate_json(content)

    def enrol(
        self,
        work: str,
        image: PathOrBytes,
        *,
        width_cm: float | None = None,
        captured: date | None = None,
        title: str | None = None,
        artist: str | None = None,
        area: str | None = None,
    ) -> schemas.ReferenceReply:
        """Add `image` as a reference of `work`, which is created if it does not exist."""
        form = {"width_cm": width_cm, "captured": captured, "title": title, "artist": artist}
        content = self._post(f"works/{_quote_id(work)}/references", image, area=area, **form)
        return schemas.ReferenceReply.model_validate_json(content)

    def verify(
        self,
        work: str,
        image: PathOrBytes,
        *,
        width_cm: float | None = None,
        captured: date | None = None,
        pictures: bool = False,
        record: bool = True,
    ) -> schemas.VerificationReply:
        """Check that `image` shows `work`, and detect damage. `pictures` requests previews.

        With `record` and a key that can write, the check is stored in the work's history.
        """
        path, query = f"works/{_quote_id(work)}/verify", {"pictures": pictures, "record": record}
        content = self._post(path, image, query, width_cm=width_cm, captured=captured)
        return schemas.VerificationReply.model_validate_json(content)

    def list_works(self, search: str = "", *, offset: int = 0, limit: int = 50) -> schemas.WorkList:
        """Return one page of the works whose id, title and artist have each word of `search`."""
        content = self._get("works", search=search, offset=offset, limit=limit)
        return schemas.WorkList.model_validate_json(content)

    def get_work(self, work: str) -> WorkRecord:
        """Return the references, checks and timeline of `work`."""
        return WorkRecord.model_validate_json(self._get(f"works/{_quote_id(work)}"))

    def withdraw_work(self, work: str, *, reason: str | None = None) -> WorkRecord:
        """Withdraw `work`, so that no image matches it. No data is deleted."""
        content = self._send_request("DELETE", f"works/{_quote_id(work)}", {"reason": reason})
        return WorkRecord.model_validate_json(content)

    def restore_work(self, work: str, *, reason: str | None = None) -> WorkRecord:
        """Restore a withdrawn `work`."""
        content = self._post(f"works/{_quote_id(work)}/restore", reason=reason)
        return WorkRecord.model_validate_json(content)

    def get_report(self, work: str, *, check: int | None = None) -> bytes:
        """Return the condition report of `work`, or only the page of one `check`."""
        return self._get(f"reports/{_quote_id(work)}", check=check)

    def get_reference_picture(self, work: str, reference: str, *, size: int | None = None) -> bytes:
        """Return `reference` without its metadata, with sides of at most `size` pixels."""
        return self._get(f"{_format_reference_path(work, reference)}/picture", size=size)

    def withdraw_reference(self, work: str, reference: str, reason: str) -> WorkRecord:
        """Withdraw one `reference` of `work`."""
        return self._post_reference_action("withdraw", work, reference, reason)

    def restore_reference(self, work: str, reference: str, reason: str) -> WorkRecord:
        """Restore a withdrawn `reference`."""
        return self._post_reference_action("restore", work, reference, reason)

    def resolve_flags(self, work: str, reference: str, reason: str) -> WorkRecord:
        """Record that a person accepts `reference` despite its flags."""
        return self._post_reference_action("resolve", work, reference, reason)

    def move_reference(
        self, work: str, reference: str, to_work: str, reason: str, *, area: str | None = None
    ) -> Reference:
        """Move `reference` from `work` to `to_work`, which is created if needed."""
        path = f"{_format_reference_path(work, reference)}/move"
        content = self._post(path, to_work=to_work, reason=reason, area=area)
        return Reference.model_validate_json(content)

    def get_check(self, work: str, check: int) -> Check:
        """Return the check of `work` whose number is `check`."""
        return Check.model_validate_json(self._get(f"checks/{_quote_id(work)}/{check}"))

    def get_check_picture(
        self, work: str, check: int, picture: Literal["photograph", "reference"]
    ) -> bytes:
        """Return a check's photograph, or its reference aligned with that."""
        return self._get(f"checks/{_quote_id(work)}/{check}/{picture}")

    def review_findings(
        self, work: str, check: int, findings: Sequence[int], decision: Decision, note: str
    ) -> Check:
        """Confirm or reject the findings of `check` whose numbers are `findings`."""
        path = f"checks/{_quote_id(work)}/{check}/reviews"
        content = self._post(path, finding=findings, decision=decision, note=note)
        return Check.model_validate_json(content)

    def list_models(self) -> schemas.ModelList:
        """Return each served model's labels, checksum and measured error."""
        return schemas.ModelList.model_validate_json(self._get("models"))

    def get_training_picture(self, image: str) -> bytes:
        """Return the picture of one of an attribution's `nearest`, by its `image`."""
        return self._get("models/artists/picture", image=image)

    def submit_job(
        self,
        kind: JobKind,
        files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        **fields: Any,
    ) -> JobStatus:
        """Upload `files`, one at a time, as a job. A directory stands for the files under it.

        `fields` are those of `POST /v1/jobs`, such as `work` and `width_cm`.
        """
        paths = _list_files([files] if isinstance(files, str | os.PathLike) else files)
        content = self._post("jobs", kind=kind, file_count=len(paths), **fields)
        job_id = JobStatus.model_validate_json(content).id
        root = os.path.commonpath([path.parent for path in paths])
        try:
            for path in paths:
                part = {"files": (path.relative_to(root).as_posix(), path.read_bytes())}
                content = self._send_request("POST", f"jobs/{job_id}/files", files=part)
        except BaseException:
            with suppress(ServiceError, OSError):  # It would count as unfinished for seven days.
                self.cancel_job(job_id)
            raise
        return JobStatus.model_validate_json(content)

    def list_jobs(self) -> list[JobStatus]:
        """Return the jobs that this key submitted, newest first."""
        return TypeAdapter(list[JobStatus]).validate_json(self._get("jobs"))

    def get_job(self, job: str) -> JobStatus:
        """Return the state and progress of the job whose id is `job`."""
        return JobStatus.model_validate_json(self._get(f"jobs/{_quote_id(job)}"))

    def cancel_job(self, job: str) -> JobStatus:
        """Cancel `job`, unless it has ended."""
        return JobStatus.model_validate_json(self._send_request("DELETE", f"jobs/{_quote_id(job)}"))

    def wait_for_result(self, job: str) -> schemas.JobResult:
        """Wait until `job` has ended, and return its result or raise `ServiceError`."""
        while not self.get_job(job).has_ended:
            time.sleep(_POLL_INTERVAL_SECONDS)
        adapter = TypeAdapter[schemas.JobResult](schemas.JobResult)
        return adapter.validate_json(self._get(f"jobs/{_quote_id(job)}/result"))

    def get_job_file(self, job: str, name: str) -> bytes:
        """Return one of the `files` of the job's result, such as a shipment's `report.pdf`."""
        return self._get(f"jobs/{_quote_id(job)}/files/{quote(name)}")

    def _post_reference_action(
        self, action: str, work: str, reference: str, reason: str
    ) -> WorkRecord:
        content = self._post(f"{_format_reference_path(work, reference)}/{action}", reason=reason)
        return WorkRecord.model_validate_json(content)

    def _get(self, path: str, **query: Any) -> bytes:
        return self._send_request("GET", path, query)

    def _post(
        self,
        path: str,
        image: PathOrBytes | None = None,
        query: _Fields | None = None,
        /,
        **form: Any,
    ) -> bytes:
        files = None if image is None else {"image": _read_name_and_content(image)}
        return self._send_request("POST", path, query, form, files)

    def _send_request(
        self,
        method: str,
        path: str,
        query: _Fields | None = None,
        form: _Fields | None = None,
        files: _Fields | None = None,
    ) -> bytes:
        response = self._session.request(
            method,
            f"{self._url}/v1/{path}",
            params=query,
            data=form,
            files=files,
            headers={"Idempotency-Key": uuid.uuid4().hex},  # Retries repeat it.
            timeout=self._timeout_seconds,
        )
        if not response.ok:
            # An error from a reverse proxy has no JSON body.
            is_json = response.headers.get("content-type") == "application/json"
            detail = response.json()["detail"] if is_json else response.reason
            raise ServiceError(response.status_code, detail)
        return response.content


def _read_name_and_content(image: PathOrBytes) -> tuple[str, bytes]:
    if isinstance(image, bytes):
        return "upload", image
    return Path(image).name, Path(image).read_bytes()


def _list_files(sources: Iterable[str | os.PathLike[str]]) -> list[Path]:
    paths = set()
    for source in (Path(os.path.abspath(source)) for source in sources):
        source.stat()  # Raises if it does not exist.
        paths |= {
            path
            for path in (source.rglob("*") if source.is_dir() else [source])
            if path.is_file() and not any(part[0] == "." for part in path.relative_to(source).parts)
        }
    return sorted(paths)


def _format_canvas(canvas: CanvasOption) -> str:
    setting = parse_canvas(canvas)
    return setting if isinstance(setting, str) else format_corners(setting)


def _format_reference_path(work_id: str, sha256: str) -> str:
    return f"references/{_quote_id(work_id)}/{_quote_id(sha256)}"


def _quote_id(text: str) -> str:
    """A URL loses the segments "." and "..", so they get a space, which the service strips."""
    return quote(f" {text}" if text in {".", ".."} else text, safe="")
