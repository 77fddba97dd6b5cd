"""An HTTP session that keeps to a site's rate limits, and retries transient failures."""

import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import requests

from artauth import __version__

log = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (2.0, 8.0, 30.0, 120.0)

_TIMEOUT_SECONDS = 60
_MAX_RETRY_AFTER_SECONDS = 3600
_MIN_LOGGED_WAIT_SECONDS = 60
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


class RateLimit(NamedTuple):
    """At most `request_count` requests in any interval of `window_seconds`."""

    request_count: int
    window_seconds: float


class RateLimitedSession:
    """A session whose requests, including retries, satisfy all of `limits`."""

    def __init__(self, limits: Sequence[RateLimit]) -> None:
        self._limits = limits
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"artauth/{__version__}"
        # The server counts a request at some time before it ends, so end times are conservative.
        self._end_times: deque[float] = deque(maxlen=max(limit.request_count for limit in limits))

    def send_get(self, url: str, query: Mapping[str, str] | None = None) -> requests.Response:
        """Return the first response that is not a transient failure, or raise `ConnectionError`.

        Messages omit `query`, which can contain credentials.
        """
        host = urlsplit(url).hostname
        retry_delay = 0.0
        for attempt in range(len(RETRY_DELAYS_SECONDS) + 1):
            wait_seconds = max(retry_delay, self._compute_limit_delay())
            if wait_seconds >= _MIN_LOGGED_WAIT_SECONDS:
                log.info(f"Waiting {wait_seconds / 60:.0f} min before the next request to {host}")
            time.sleep(wait_seconds)
            response = None
            try:
                response = self._session.get(url, params=query, timeout=_TIMEOUT_SECONDS)
            except requests.RequestException as error:
                failure = type(error).__name__
            else:
                if response.status_code not in _TRANSIENT_STATUSES:
                    return response
                failure = f"HTTP {response.status_code}"
            finally:
                self._end_times.append(time.monotonic())
            log.debug(f"Attempt {attempt + 1} of a request to {host} failed with {failure}")
            if attempt < len(RETRY_DELAYS_SECONDS):
                retry_delay = self._compute_retry_delay(attempt, response)
        raise ConnectionError(f"requests to {host} failed repeatedly with {failure}")

    def _compute_limit_delay(self) -> float:
        """Return the seconds until every limit allows another request."""
        now = time.monotonic()
        delays = (
            self._end_times[-limit.request_count] + limit.window_seconds - now
            for limit in self._limits
            if len(self._end_times) >= limit.request_count
        )
        return max([0, *delays])

    def _compute_retry_delay(self, attempt: int, response: requests.Response | None) -> float:
        """Return the seconds to wait after the failed `attempt`, which counts from 0."""
        delay = RETRY_DELAYS_SECONDS[attempt]
        if response is None:
            return delay
        if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
            return max(delay, min(int(retry_after), _MAX_RETRY_AFTER_SECONDS))
        is_last_retry = attempt == len(RETRY_DELAYS_SECONDS) - 1
        if is_last_retry and response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            # An earlier run may have used the quota, which is restored after the longest window.
            return max(delay, *(limit.window_seconds for limit in self._limits))
        return delay
