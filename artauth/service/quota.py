"""A capacity that API keys share, so that no key can exclude another."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException

from artauth.service.errors import RETRY_HEADERS

_RESERVE_FRACTION = 0.2
"""With several users, the last fifth of the capacity is only for those who use under a tenth."""


class FairQuota:
    """Counts requests or bytes in progress by user name. It is used on one event loop."""

    def __init__(self, capacity: int, user_names: Iterable[str]) -> None:
        self._capacity = capacity
        self._usage = dict.fromkeys(user_names, 0)
        self._reserve = int(_RESERVE_FRACTION * capacity) if len(self._usage) > 1 else 0

    def acquire(self, user_name: str, amount: int) -> None:
        """Add `amount` to the user's usage, or raise HTTP 503 if that much is not available."""
        may_use_reserve = self._usage[user_name] < self._reserve / 2
        limit = self._capacity if may_use_reserve else self._capacity - self._reserve
        if sum(self._usage.values()) + amount > limit:
            raise HTTPException(503, "the service is overloaded; retry the request", RETRY_HEADERS)
        self._usage[user_name] += amount

    def release(self, user_name: str, amount: int) -> None:
        """Subtract an `amount` that was acquired."""
        self._usage[user_name] -= amount

    @contextmanager
    def hold_one(self, user_name: str) -> Iterator[None]:
        """Acquire one unit for the duration of the block."""
        self.acquire(user_name, 1)
        try:
            yield
        finally:
            self.release(user_name, 1)
