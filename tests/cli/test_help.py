import re
import subprocess
import sys

import pytest

import artauth


@pytest.mark.slow
def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "artauth", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"ray", "torch", "numpy", "pyarrow"})


@pytest.mark.parametrize("width", [50, 80])
def test_help_has_no_python_type_or_truncated_summary(commands, width):
    assert len(commands) >= 25
    for command in commands.values():
        text = command.get_help(command.context_class(command, terminal_width=width))
        assert not re.search(r"<(str|int|float|path|list)|[{}]|[a-z],?\.\.\.", text), text
        for subcommand in getattr(command, "commands", {}).values():
            summary = subcommand.help.partition("\n\n")[0]
            assert "".join(summary.split()) in "".join(text.split())


def test_help_lists_arguments_by_metavar(run_main):
    text = run_main("map", "--help").stdout
    assert text.startswith("Usage: artauth map [OPTIONS] MODEL IMAGE...\n")
    assert re.search(r"(?m)^  IMAGE\.\.\. +Image files", text)
    assert re.search(r"(?m)^  --stride PIXELS +The step", text)


def test_version_option_prints_package_version(run_main):
    assert run_main("--version").stdout == f"artauth {artauth.__version__}\n"
