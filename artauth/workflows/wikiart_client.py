"""A client of WikiArt's API and image servers."""

import io
import os

from PIL import Image
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from artauth.errors import InputError
from artauth.io.storage import StoragePath, compute_key
from artauth.workflows.rate_limit import RateLimit, RateLimitedSession

# The hourly limit and the image limit are those that other clients of WikiArt quote.
API_LIMITS = (RateLimit(10, 5), RateLimit(400, 3600))
IMAGE_LIMITS = (RateLimit(20, 1),)

_MAX_CONSECUTIVE_FAILURES = 5


class Artist(BaseModel):
    """An entry of the artist list. `slug` identifies the artist in URLs."""

    slug: str = Field(alias="url")
    name: str = Field(alias="artistName")


class Painting(BaseModel):
    """An entry of an artist's painting list."""

    content_id: int = Field(alias="contentId")
    title: str | None = None
    thumbnail_url: str | None = Field(default=None, alias="image")

    @property
    def image_url(self) -> str:
        """The URL of the original, which is the thumbnail's without its `!Size.jpg` suffix."""
        return (self.thumbnail_url or "").partition("!")[0]


class _LoginResponse(BaseModel):
    session_key: str = Field(alias="SessionKey")


class WikiArtClient:
    """Logs in if the environment has credentials, and caches each list in `cache_directory`.

    `last_image_url` is an image that is known to download. It distinguishes an outage of the site
    from a series of unavailable images.
    """

    def __init__(self, site: str, cache_directory: StoragePath) -> None:
        self.last_image_url: str | None = None
        self._site = site.rstrip("/")
        self._cache_directory = cache_directory
        self._api_session = RateLimitedSession(API_LIMITS)
        self._image_session = RateLimitedSession(IMAGE_LIMITS)
        self._failure_count = 0
        self._auth_query: dict[str, str] = {}
        access_code = os.environ.get("WIKIART_ACCESS_CODE")
        secret_code = os.environ.get("WIKIART_SECRET_CODE")
        if access_code and secret_code:
            login = self._request_json(
                _LoginResponse, "Api/2/login", accessCode=access_code, secretCode=secret_code
            )
            self._auth_query = {"authSessionKey": login.session_key}

    def list_artists(self) -> list[Artist]:
        """Return the artists whose works are in the public domain."""
        path = "App/Artist/AlphabetJson"
        return self._request_cached_json(list[Artist], path, v="new", inPublicDomain="true")

    def list_paintings(self, artist: Artist) -> list[Painting]:
        path = "App/Painting/PaintingsByArtist"
        return self._request_cached_json(list[Painting], path, artistUrl=artist.slug, json="2")

    def download_image(self, url: str) -> bytes:
        """Return the file at `url`.

        Raises `InputError` if it is missing, corrupt or not RGB, and `ConnectionError` for a
        failure that may be temporary.
        """
        if not url.startswith(("http://", "https://")):
            raise InputError("the site lists no image")
        response = self._image_session.send_get(url)
        if response.status_code in {404, 410}:
            raise InputError("the site has no such image")
        if not response.ok or response.headers.get("Content-Type", "").startswith("text/"):
            raise ConnectionError(f"the response is not an image (HTTP {response.status_code})")
        self._failure_count = 0
        _validate_image(response.content)
        return response.content

    def record_failure_and_detect_outage(self, error: Exception) -> None:
        """Count a failed request, and raise if the consecutive failures indicate an outage."""
        self._failure_count += 1
        if self._failure_count >= _MAX_CONSECUTIVE_FAILURES:
            if not self.last_image_url:
                raise error
            self.download_image(self.last_image_url)

    def _request_cached_json[T](self, response_type: type[T], path: str, **query: str) -> T:
        cache_path = self._cache_directory / compute_key(path, query)
        adapter = TypeAdapter(response_type)
        if not cache_path.exists():
            response = self._request_json(response_type, path, **query)
            cache_path.write(adapter.dump_json(response, by_alias=True))
        self._failure_count = 0
        return adapter.validate_json(cache_path.read())

    def _request_json[T](self, response_type: type[T], path: str, **query: str) -> T:
        response = self._api_session.send_get(f"{self._site}/{path}", query | self._auth_query)
        try:
            return TypeAdapter(response_type).validate_json(response.content)
        except ValidationError:
            raise InputError(
                f"WikiArt sent an unexpected response to {path} (HTTP {response.status_code}); "
                "check WIKIART_ACCESS_CODE and WIKIART_SECRET_CODE, or try again later"
            ) from None


def _validate_image(content: bytes) -> None:
    """Raise `InputError` unless `content` is a complete RGB image in JPEG or PNG format."""
    try:
        with Image.open(io.BytesIO(content), formats=["JPEG", "PNG"]) as image:
            mode = image.mode
            image.draft(None, (1, 1))
            image.load()
    except OSError, SyntaxError, Image.DecompressionBombError:
        raise InputError("the file is not a valid JPEG or PNG") from None
    if mode != "RGB":
        raise InputError(f"the image mode is {mode}, not RGB")
