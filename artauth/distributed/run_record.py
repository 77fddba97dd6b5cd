"""`run.json`, which describes a result directory and marks it complete."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from artauth import __version__
from artauth.datasets.records import STATE_DIRECTORY_NAME, Skipped
from artauth.io.storage import StoragePath

FORMAT_VERSION = 1
RUN_RECORD_FILE = "run.json"
SKIPPED_FILE = "skipped.csv"
STATE_PATH = f"{STATE_DIRECTORY_NAME}/state"
"""The resumable state, relative to the result directory."""


class RunRecord(BaseModel):
    """The contents of `run.json`.

    `computed` and `reused` count the command's units of work in the latest run. `outputs` names
    the files and directories of the result. The keys of `settings` and `summary` depend on
    `command`, whose module declares them. `skipped_files` has the rows of `skipped.csv` in the
    record of a run that has just finished, and is not stored.
    """

    format: int = FORMAT_VERSION
    artauth: str = __version__
    command: str
    settings: dict[str, Any]
    outputs: list[str]
    complete: bool = False
    computed: int = 0
    reused: int = 0
    skipped: int = 0
    seconds: float = 0
    summary: dict[str, Any] = {}
    skipped_files: list[Skipped] = Field(default=[], exclude=True, repr=False)


def read_run_record(directory: StoragePath) -> RunRecord | None:
    """Return the `run.json` in `directory`, or None if it is missing or not artauth's."""
    try:
        return (directory / RUN_RECORD_FILE).read_and_parse_with_retry(
            RunRecord.model_validate_json
        )
    except (FileNotFoundError, ValidationError):
        return None


def delete_result(directory: StoragePath, record: RunRecord) -> None:
    """Delete the outputs and state of `record`, and then `directory` if it is empty."""
    for name in [*record.outputs, RUN_RECORD_FILE, STATE_DIRECTORY_NAME]:
        (directory / name).remove()
    if not directory.list_entries():
        directory.remove()
