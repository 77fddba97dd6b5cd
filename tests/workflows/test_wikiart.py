"""`download_wikiart` and its rate limits, against a local stand-in for the site."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import pytest
from PIL import Image

from artauth import InputError, download_wikiart, open_collection
from artauth.workflows import rate_limit, wikiart_client
from tests.support import read_csv

ARTISTS_PATH = "/en/App/Artist/AlphabetJson"
GRAY_IMAGE_ID, MISSING_IMAGE_ID, TRUNCATED_IMAGE_ID = 1, 2, 3


class LoggedRequest(NamedTuple):
    time: float
    path: str
    query: dict[str, str]


class WikiArtHandler(BaseHTTPRequestHandler):
    """Serves WikiArt's three API routes and its images.

    `server.failures` has, for a path, a stack of statuses to send first. None is a normal response.
    """

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append(LoggedRequest(self.server.clock.monotonic(), url.path, query))
        failures = self.server.failures.get(url.path)
        failure = failures.pop() if failures else None
        status, body = (failure, b"") if failure else self.build_response(url.path, query)
        self.send_response(status)
        if failure and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def build_response(self, path, query):
        counts = self.server.painting_counts
        if path == "/en/Api/2/login":
            return (200, {"SessionKey": "key"}) if query["secretCode"] == "valid" else (403, {})
        if path == ARTISTS_PATH and query["inPublicDomain"] == "true":
            return 200, [{"url": slug, "artistName": slug.strip("./").title()} for slug in counts]
        if path == "/en/App/Painting/PaintingsByArtist":
            first_id = 100 * [*counts].index(query["artistUrl"])
            base_url = f"http://127.0.0.1:{self.server.server_port}/images"
            return 200, [
                {"contentId": n, "title": f"Study {n}", "image": f"{base_url}/{n}.jpg!Large.jpg"}
                for n in range(first_id, first_id + counts[query["artistUrl"]])
            ]
        image_id = int(path.removeprefix("/images/").removesuffix(".jpg"))
        buffer = io.BytesIO()
        Image.new("L" if image_id == GRAY_IMAGE_ID else "RGB", (40, 30)).save(buffer, "JPEG")
        content = buffer.getvalue()[: 300 if image_id == TRUNCATED_IMAGE_ID else None]
        return 404 if image_id == MISSING_IMAGE_ID else 200, content

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    """The server. It shares with the client a simulated clock, which only sleeping advances."""
    sleeps = []
    clock = SimpleNamespace(sleep=sleeps.append, monotonic=lambda: sum(sleeps))
    monkeypatch.setattr(rate_limit, "time", clock)
    monkeypatch.setenv("WIKIART_ACCESS_CODE", "access")
    monkeypatch.setenv("WIKIART_SECRET_CODE", "valid")
    with HTTPServer(("127.0.0.1", 0), WikiArtHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/en"
        server.painting_counts = {"claude-monet": 12, "../hokusai": 12, "minor": 11}
        server.clock, server.requests, server.failures, server.retry_after = clock, [], {}, None
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def get_request_times(site, path_prefix):
    return [request.time for request in site.requests if request.path.startswith(path_prefix)]


def compute_shortest_window(times, request_count):
    """Return the shortest interval that contains more than `request_count` of `times`."""
    return min(end - start for start, end in zip(times, times[request_count:], strict=False))


def test_download_builds_collection_within_image_rate_limit(site, tmp_path, forbid_ray):
    site.failures["/images/105.jpg"] = [429, 503]
    site.painting_counts["claude-monet"] = 24
    download_wikiart(tmp_path, min_works=12, site=site.url)

    collection = open_collection(tmp_path / "catalogue.csv")
    assert (collection.labels, len(collection.images)) == (["Claude-Monet", "Hokusai"], 33)
    stored_ids = {image.id for image in open_collection(tmp_path).images}
    assert stored_ids == {image.id for image in collection.images}
    assert [row["reason"] for row in read_csv(tmp_path / "skipped.csv")] == [
        "the image mode is L, not RGB",
        "the site has no such image",
        "the file is not a valid JPEG or PNG",
    ]
    assert compute_shortest_window(get_request_times(site, "/images/"), 20) == 1
    for request in site.requests:
        assert ("authSessionKey" in request.query) == ("/App/" in request.path)


@pytest.mark.slow
def test_listing_respects_both_api_rate_limits(site, tmp_path, caplog):
    site.painting_counts = {f"artist-{index}": 0 for index in range(405)}
    with caplog.at_level("INFO", logger="artauth"):
        download_wikiart(tmp_path, site=site.url)
    times = get_request_times(site, "/en/")
    assert len(times) == 407
    assert compute_shortest_window(times, 10) == 5
    assert compute_shortest_window(times, 400) == 3600
    assert caplog.messages == ["Waiting 57 min before the next request to 127.0.0.1"]


@pytest.mark.parametrize(
    ("failures", "retry_after", "expected_seconds"),
    [
        ([429] * 4, None, 2 + 8 + 30 + 3600),
        ([503] * 4, None, 2 + 8 + 30 + 120),
        ([429], "1800", 1800),
        ([429], "999999", 3600),
    ],
    ids=["quota exhausted", "server error", "retry-after", "excessive retry-after"],
)
def test_api_retry_delays(site, tmp_path, failures, retry_after, expected_seconds):
    site.failures[ARTISTS_PATH], site.retry_after = [*failures], retry_after
    assert download_wikiart(tmp_path, site=site.url).complete
    assert get_request_times(site, ARTISTS_PATH)[-1] == expected_seconds


def test_outage_fails_run_and_rerun_requests_only_missing_images(site, tmp_path):
    attempt_count = len(rate_limit.RETRY_DELAYS_SECONDS) + 1
    failed_paths = [f"/images/{image_id}.jpg" for image_id in (7, *range(106, 111))]
    site.failures = {path: [500] * attempt_count for path in failed_paths}
    site.failures["/images/105.jpg"] = [*[500] * attempt_count, None]
    with pytest.raises(OSError, match="HTTP 500"):
        download_wikiart(tmp_path, min_works=12, site=site.url)
    site.requests.clear()
    record = download_wikiart(tmp_path, min_works=12, site=site.url)
    _login_path, *requested_paths = (request.path for request in site.requests)
    assert requested_paths == [*failed_paths, "/images/111.jpg"]
    assert (record.computed, record.summary["images"]) == (7, 21)


def test_forbidden_images_do_not_block_other_downloads(site, tmp_path):
    site.failures = {f"/images/{image_id}.jpg": [403] * 9 for image_id in range(5, 12)}
    assert len(site.failures) > wikiart_client._MAX_CONSECUTIVE_FAILURES
    for _ in range(2):
        record = download_wikiart(tmp_path, min_works=12, site=site.url)
        assert (record.summary["images"], record.skipped) == (14, 10)


def test_login_error_names_variable_but_not_its_value(site, tmp_path, monkeypatch):
    monkeypatch.setenv("WIKIART_SECRET_CODE", "wrong-secret")
    with pytest.raises(InputError, match="WIKIART_SECRET_CODE") as caught:
        download_wikiart(tmp_path, site=site.url)
    assert "wrong-secret" not in str(caught.value)
