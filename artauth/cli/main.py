"""The `artauth` command: its subcommands, and the exit status of each kind of error."""

import gc
import logging
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, NoReturn

import typer

from artauth import __version__
from artauth.cli import (
    attribute,
    authenticate,
    console,
    cracks,
    demo,
    doctor,
    evaluate,
    fingerprint,
    identify,
    registry,
    report,
    search,
    serve,
    similarity,
    survey,
    tile,
    tile_map,
    train_artists,
    train_cracks,
    train_tiles,
    verify,
    wikiart,
)
from artauth.cli.help import PlainHelpCommand
from artauth.errors import InputError

log = logging.getLogger(__name__)


def _create_group(description: str, commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    group = typer.Typer(
        description=description,
        no_args_is_help=True,
        context_settings={"max_content_width": 100},
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, function in commands.items():
        group.command(name, cls=PlainHelpCommand)(function)
    return group


app = _create_group(
    "Attribute paintings, map them by artist, and verify them by their craquelure.",
    {
        "survey": survey.survey_collection,
        "similarity": similarity.compare_collection,
        "tile": tile.tile_images,
        "map": tile_map.map_images,
        "attribute": attribute.attribute_images,
        "authenticate": authenticate.authenticate_images,
        "evaluate": evaluate.evaluate_model,
        "cracks": cracks.map_cracks,
        "fingerprint": fingerprint.fingerprint_images,
        "search": search.search_images,
        "identify": identify.identify_images,
        "verify": verify.verify_image,
        "report": report.write_pdf_report,
        "serve": serve.serve_models,
        "wikiart": wikiart.download_wikiart,
        "doctor": doctor.run_diagnostics,
        "demo": demo.run_demo,
    },
)
app.add_typer(
    _create_group(
        "Train a model.",
        {
            "artists": train_artists.train_artists,
            "cracks": train_cracks.train_cracks,
            "tiles": train_tiles.train_tiles,
        },
    ),
    name="train",
)
app.add_typer(
    _create_group(
        "Manage a registry.",
        {
            "list": registry.list_works,
            "show": registry.show_work,
            "remove": registry.remove_work,
            "restore": registry.restore_work,
            "move": registry.move_reference,
            "resolve": registry.resolve_flags,
            "confirm": registry.confirm_findings,
            "reject": registry.reject_findings,
            "check": registry.check_registry,
            "export": report.export_inventory,
            "reindex": registry.reindex_registry,
        },
    ),
    name="registry",
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"artauth {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            description="Show the version and exit.",
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. Exit with status 2 for invalid usage or input, and 1 for other failures."""
    gc.set_threshold(50_000)  # At the default, garbage collection is a quarter of torch's import.
    try:
        app(prog_name="artauth")
    except InputError as error:
        _exit_with_error(str(error), status=2)
    except ConnectionError as error:
        _exit_with_error(f"{error}; run the command again to resume", status=1)
    except OSError as error:
        message = f"storage failed ({error}); fix it and run the command again to resume"
        _exit_with_error(message, status=1)
    finally:
        console.hide_progress()


def _exit_with_error(message: str, *, status: int) -> NoReturn:
    log.debug("The command failed", exc_info=True)
    console.print_status(f"artauth: {message}")
    sys.exit(status)
