"""The mapping from artauth's exceptions to HTTP statuses."""

import logging
import re
from collections.abc import Callable
from typing import NamedTuple

from artauth.errors import (
    BusyError,
    ConflictError,
    CorruptArtifactError,
    InputError,
    NotFoundError,
    TooLargeError,
)

log = logging.getLogger("ray.serve")

RETRY_HEADERS = {"Retry-After": "2"}

_STATUSES = {NotFoundError: 404, ConflictError: 409, TooLargeError: 413}
_CLI_ADVICE_PATTERN = re.compile(
    r"""(?<!\w)'[^']*'(?!\w)|"[^"]*"|(?<![\w-])--(?P<option>[a-z][a-z-]*)"""
    r"|(?<=; )[^;']*\bartauth (?P<command>map|registry show|registry|train|fingerprint)\b[^;]*"
)
_ADVICE_BY_COMMAND = {
    "map": "submit it as a job, which has no such limit",
    "registry show": "the work's record lists them",
}
_DEFAULT_ADVICE = "ask the service's operator"
_ADVICE_BY_PATTERN = {
    r"pass --column (\w+)=HEADER": r"name the right column \1",
    r"pass --column (\w+)=": r"delete the \1 column",
    r"pass its encoding with --encoding, [^;]*": "save it as UTF-8, or as an Excel workbook",
    r"pass a larger --stride": "send a part of it",
    r"set its (mpp|width_cm or height_cm), for example in a catalogue": "give the width it shows",
}
"""Advice about options and catalogue fields that a request does not have."""


class ErrorResult(NamedTuple):
    """An HTTP error. A deployment returns it, since Serve would wrap and log a raised one."""

    status: int
    detail: str


def call_with_error_mapping[Result](function: Callable[[], Result]) -> Result | ErrorResult:
    """Return the result of `function`, or an `ErrorResult` for an input or storage error."""
    try:
        return function()
    except BusyError:
        return ErrorResult(503, "another process is writing the same records; retry the request")
    except OSError, CorruptArtifactError:
        log.exception("Storage or Milvus failed")
        return ErrorResult(503, "the service cannot use its storage or Milvus; retry the request")
    except InputError as error:
        statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return ErrorResult(next(statuses, 422), translate_cli_advice(str(error)))


def translate_cli_advice(message: str) -> str:
    """Return `message` with each command replaced by what an HTTP client can do instead.

    An option becomes the field of the same name. Quoted text is the user's, and is unchanged.
    """

    def translate(match: re.Match[str]) -> str:
        if command := match["command"]:
            return _ADVICE_BY_COMMAND.get(command, _DEFAULT_ADVICE)
        return match["option"].replace("-", "_") if match["option"] else match[0]

    for pattern, advice in _ADVICE_BY_PATTERN.items():
        message = re.sub(pattern, advice, message)
    return _CLI_ADVICE_PATTERN.sub(translate, message)
