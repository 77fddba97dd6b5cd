"""Run the calls of an unpacked `format-1-state.tar.xz`, whose root is the current directory."""

import json
import os
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import artauth


def read_expected() -> dict[str, Any]:
    return json.loads(Path("expected.json").read_text())


def run_call(call: dict[str, Any], **arguments: Any) -> Any:
    """Run a call of `expected.json`, while `os.stat` gives each input its original ctime.

    Cache keys contain a file's size, mtime and ctime. Unpacking restores only the first two.
    """
    real_stat = os.stat
    ctimes = [(real_stat(path), ctime) for path, ctime in read_expected()["ctime_ns"].items()]
    ctime_by_inode = {(status.st_dev, status.st_ino): ctime for status, ctime in ctimes}

    def stat_with_original_ctime(*positional: Any, **keywords: Any) -> os.stat_result:
        status = real_stat(*positional, **keywords)
        if ctime := ctime_by_inode.get((status.st_dev, status.st_ino)):
            fields, named_fields = status.__reduce__()[1]
            return os.stat_result(fields, named_fields | {"st_ctime_ns": ctime})
        return status

    with patch("os.stat", stat_with_original_ctime):
        return getattr(artauth, call["function"])(**call["arguments"], **arguments)


def rerun_stored_call(output_directory: str, **arguments: Any) -> dict[str, Any]:
    """Repeat the call that wrote `output_directory`, and return its new `run.json`."""
    call = read_expected()["calls"][Path(output_directory).name]
    parameter = "registry" if call["function"] == "fingerprint_images" else "out"
    run_call(call, **{parameter: output_directory}, **arguments)
    return json.loads(Path(output_directory, "run.json").read_text())


if __name__ == "__main__":
    rerun_stored_call(sys.argv[1])
