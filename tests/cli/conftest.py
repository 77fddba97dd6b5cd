import pytest
import typer

from artauth.cli.main import app


def iterate_commands(command, words=()):
    """Yield the words and the command object of `command` and of every command under it."""
    yield words, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iterate_commands(subcommand, (*words, name))


@pytest.fixture(scope="session")
def commands():
    """Every group and command, by its words after `artauth`."""
    return dict(iterate_commands(typer.main.get_command(app)))
