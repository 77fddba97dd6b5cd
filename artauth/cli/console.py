"""Console output. Results go to standard output; log records and progress go to standard error."""

import json
import logging
import re
import sys
import time
import traceback
from collections.abc import Mapping
from typing import override

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 5
"""The minimum time between two progress lines when standard error is not a terminal."""

STAGE_UNITS = {
    "Comparing": "pairs",
    "Summing up": "pairs",
    "Confirming duplicates": "pairs",
    "Comparing each artist's works": "artists",
    "Listing artists": "artists",
    "Scanning": "tiles",
    "Scoring": "tiles",
    "Training": "epochs",
    "Validating": "tiles",
}
"""The unit of progress of each stage that does not count images, by stage title."""

_stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_progress_bar = Progress(
    TextColumn("{task.description}"),
    BarColumn(),
    TimeRemainingColumn(),
    console=_stderr,
    transient=True,
    redirect_stdout=False,
)
_task_id = _progress_bar.add_task("")


def print_status(text: str) -> None:
    """Print one line on standard error, at any log level."""
    _stderr.print(_replace_control_characters(text))


def print_result(text: str) -> None:
    """Print one line on standard output."""
    hide_progress()
    typer.echo(_replace_control_characters(text), file=sys.__stdout__)


def print_json(row: Mapping[str, object]) -> None:
    """Print one line of `--json` output."""
    print_result(json.dumps(row, allow_nan=False))


def reserve_standard_output() -> None:
    """Redirect all but `print_result` to standard error, since Ray prints when a node is lost."""
    sys.stdout = sys.stderr


def configure_logging(level: int) -> None:
    """Print the `artauth` logger's records of `level` and above on standard error."""
    logger = logging.getLogger("artauth")
    logger.handlers = [_ConsoleHandler(show_time=level <= logging.DEBUG)]
    logger.propagate = False
    logger.setLevel(level)


class _ConsoleHandler(logging.Handler):
    def __init__(self, *, show_time: bool) -> None:
        super().__init__()
        self._show_time = show_time

    @override
    def emit(self, record: logging.LogRecord) -> None:
        prefix = time.strftime("%T ", time.localtime(record.created)) if self._show_time else ""
        print_status(prefix + record.getMessage())
        if record.exc_info:
            for line in "".join(traceback.format_exception(record.exc_info[1])).splitlines():
                print_status(line)


class ProgressReporter:
    """A `RunOptions.progress` callback that draws a bar on a terminal, and otherwise logs lines."""

    def __init__(self) -> None:
        self._stage: str | None = None
        self._stage_start_time = self._last_log_time = time.monotonic()

    def __call__(self, stage: str, done_count: int, total_count: int) -> None:
        now, unit = time.monotonic(), STAGE_UNITS.get(stage, "images")
        if stage != self._stage or not done_count:
            self._stage, self._stage_start_time = stage, now
            _progress_bar.reset(_task_id)
        text = f"{stage}: {done_count:,}/{total_count:,} {unit}"
        if done_count == total_count:
            hide_progress()
            log.debug(f"{text} in {now - self._stage_start_time:.1f} s")
        elif _stderr.is_terminal:
            _progress_bar.update(
                _task_id, description=text, completed=done_count, total=total_count
            )
            _progress_bar.start()
        elif now - self._last_log_time >= LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            log.info(text)


def hide_progress() -> None:
    """Remove the progress bar, and restore the terminal's cursor."""
    if _progress_bar.live.is_started:
        _progress_bar.stop()


def _replace_control_characters(text: str) -> str:
    """Replace with spaces the control characters of file names, which a terminal would execute."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
