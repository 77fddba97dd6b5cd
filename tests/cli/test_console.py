"""Progress, `--quiet` and `--verbose`."""

import io
import logging
import re
import time
from functools import wraps
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

import artauth
from artauth.cli import console


@pytest.fixture
def clock(monkeypatch):
    """The console's clock, which advances only when a test sets `seconds`."""
    clock = SimpleNamespace(seconds=0, strftime=time.strftime, localtime=time.localtime)
    clock.monotonic = lambda: clock.seconds
    monkeypatch.setattr(console, "time", clock)
    return clock


def test_progress_lines_are_five_seconds_apart_across_stages(clock, capfd):
    console.configure_logging(logging.INFO)
    report_progress, lines = console.ProgressReporter(), {}
    for stage in "Decoding", "Comparing":
        for done_count in range(0, 2001, 50):
            report_progress(stage, done_count, 2000)
            if text := capfd.readouterr().err:
                lines[clock.seconds] = text
            clock.seconds += 0.25
    assert [later - earlier for earlier, later in pairwise([0, *lines])] == [5, 5.25, 5]
    assert [*lines.values()] == [
        "Decoding: 1,000/2,000 images\n",
        "Comparing: 0/2,000 pairs\n",
        "Comparing: 1,000/2,000 pairs\n",
    ]


def test_progress_bar_shows_unit_on_terminal(monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, _environ={"TERM": "xterm"})
    monkeypatch.setattr(console, "_stderr", terminal)
    monkeypatch.setattr(console._progress_bar.live, "console", terminal)
    report_progress = console.ProgressReporter()
    report_progress("Comparing", 1200, 3000)
    report_progress("Comparing", 3000, 3000)
    assert "Comparing: 1,200/3,000 pairs" in terminal.file.getvalue()
    assert not console._progress_bar.live.is_started


def test_stage_units_are_keyed_by_existing_titles():
    paths = Path(artauth.__file__).parent.rglob("*.py")
    source = "".join(path.read_text() for path in paths if path.parent.name != "cli")
    assert [title for title in console.STAGE_UNITS if f'"{title}"' not in source] == []


def test_every_command_has_quiet_and_verbose(commands):
    for words, command in commands.items():
        names = {parameter.name for parameter in command.params}
        assert hasattr(command, "commands") or names >= {"quiet", "verbose"}, words


@pytest.mark.slow
def test_verbosity_selects_messages(run_main, collection, tmp_path):
    (collection / "empty.jpg").touch()
    arguments = "similarity", collection, "--size", 32, "--out", tmp_path / "out", "--json"

    verbose = run_main(*arguments, "--verbose")
    assert re.search(r"(?m)^\d\d:\d\d:\d\d Decoding: 15/15 images in \d", verbose.stderr)
    assert "Comparing: 26/26 pairs" in verbose.stderr

    default = run_main(*arguments)
    assert "Report: " in default.stderr
    assert "Settings: " in verbose.stderr
    assert "Settings: " not in default.stderr

    quiet = run_main(*arguments, "--quiet")
    assert quiet.stderr == f"Skipped 1 of the files: see {tmp_path}/out/skipped.csv\n"
    assert [result.stdout.count("\n") for result in (verbose, default, quiet)] == [1, 1, 1]


def test_error_is_printed_when_quiet_and_has_traceback_when_verbose(run_main, tmp_path):
    arguments = "tile", tmp_path / "missing", "--out", tmp_path
    (message,) = run_main(*arguments, "-q", status=2).stderr.splitlines()
    assert "missing does not exist" in message
    lines = run_main(*arguments, "-v", status=2).stderr.splitlines()
    assert "Traceback (most recent call last):" in lines
    assert lines[-1] == message


@pytest.mark.slow
def test_quiet_serve_still_prints_generated_key(run_main, monkeypatch):
    from artauth.service import local

    monkeypatch.setattr(local.log, "level", logging.NOTSET)
    log_key = wraps(local.serve)(lambda **_: local.log.info("API key: generated"))
    monkeypatch.setattr(artauth, "serve", log_key)
    assert run_main("serve", "--quiet").stderr == "API key: generated\n"


def test_control_characters_are_replaced(capfd):
    console.print_status("a\x1b[2Jb")
    console.print_result("c\rd")
    assert tuple(capfd.readouterr()) == ("c d\n", "a [2Jb\n")
