"""The options that all batch commands share."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where and how a batch job runs. None of it changes the result.

    Attributes:
        address: The Ray cluster to join, or "local" to start a private one. By default
            `RAY_ADDRESS`; without it, a private Ray, or this process if the job is small.
        overwrite: Replace another result, or files of the same names, in the output directory.
        strict: Fail on an unreadable image instead of skipping it.
        progress: Called with a stage's name, its count of finished items and its total count.
        threads: Run in this process on this many threads, even if it is connected to Ray.
    """

    address: str | None = None
    overwrite: bool = False
    strict: bool = False
    progress: Callable[[str, int, int], None] | None = None
    threads: int | None = None


DEFAULT_OPTIONS = RunOptions()
