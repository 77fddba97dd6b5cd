"""The options that commands share, and the `Job` through which a command receives them."""

import inspect
import logging
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Any

import artauth
from artauth.cli import console, options
from artauth.distributed.options import RunOptions
from artauth.errors import InputError

if TYPE_CHECKING:
    from artauth.datasets.listing import Sources

log = logging.getLogger(__name__)

type Command = Callable[..., None]


@dataclass(frozen=True)
class Job:
    """The shared options of one invocation, with the input and output that depend on them."""

    options: RunOptions
    encoding: str
    columns: Mapping[str, str]
    json: bool

    def open_collection(self, sources: Sources) -> artauth.Collection:
        """List the images of `sources`, and record their order for the results."""
        from artauth.distributed.ordering import open_ordered_collection

        return open_ordered_collection(sources, encoding=self.encoding, columns=self.columns)

    def open_each_collection(self, sources: list[str]) -> list[artauth.Collection]:
        """Return a collection for each of `sources`. `columns` applies to the catalogues."""
        from artauth.datasets.listing import is_catalog

        has_catalog = any(map(is_catalog, sources))
        image_job = replace(self, columns={}) if has_catalog else self
        return [
            (self if is_catalog(source) else image_job).open_collection(source)
            for source in sources
        ]

    def reject_overwrite_without_output(self, out: str | None) -> None:
        """Reject `--overwrite` if the optional `--out` is missing."""
        if self.options.overwrite and out is None:
            raise InputError("--overwrite has no effect without an output directory; remove it")

    def print_result(self, row: Mapping[str, object], text: str) -> None:
        """Print `row` if `--json` was passed, and otherwise `text`."""
        if self.json:
            console.print_json(row)
        else:
            console.print_result(text)

    def print_record(self, record: artauth.RunRecord, out: str, template: str) -> None:
        """Print `record` if `--json` was passed, then call `log_summary`."""
        if self.json:
            console.print_json(record.model_dump())
        log_summary(record, out, template)


def log_summary(record: artauth.RunRecord, out: str, template: str) -> None:
    """Log `template` formatted with `record.summary`, the skipped count and the report's path."""
    log.debug(f"Settings: {record.settings}")
    log.debug(
        f"Units of work: {record.computed:,} computed, {record.reused:,} reused, "
        f"in {record.seconds:g} s"
    )
    log.info(template.format_map(record.summary))
    if record.skipped:
        skipped_path = join_output_path(out, "skipped.csv")
        log.warning(f"Skipped {record.skipped:,} of the files: see {skipped_path}")
    log_report_path(out)


def log_report_path(out: str) -> None:
    """Log the path of the report in `out`."""
    log.info(f"Report: {join_output_path(out, 'report.html')}")


def join_output_path(out: str, name: str) -> str:
    """Return the path of `name` in `out`, spelled as the user passed it but without credentials."""
    from artauth.io.storage import redact_uri

    return f"{redact_uri(out).rstrip('/')}/{name}"


def join_output_paths(out: str, **names: str | None) -> dict[str, str | None]:
    """Apply `join_output_path` to each of `names` that is not None."""
    return {field: name and join_output_path(out, name) for field, name in names.items()}


def _configure_job(
    address: options.RayAddress = None,
    overwrite: options.Overwrite = False,
    strict: options.Strict = False,
    encoding: options.Encoding = "utf-8",
    columns: options.Columns = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> Job:
    """Configure the console, and return the `Job`. This signature declares the shared options."""
    if quiet and verbose:
        raise InputError("--quiet cannot be combined with --verbose; remove one")
    console.reserve_standard_output()
    console.configure_logging(
        logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO
    )
    log.debug(f"artauth {artauth.__version__}, Python {platform.python_version()}")
    progress = None if quiet else console.ProgressReporter()
    run_options = RunOptions(address=address, overwrite=overwrite, strict=strict, progress=progress)
    return Job(run_options, encoding, _parse_columns(columns or []), json)


def _parse_columns(arguments: list[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for argument in arguments:
        field, separator, header = map(str.strip, argument.partition("="))
        if not separator:
            raise InputError(f"--column {argument!r} is not FIELD=HEADER, such as artist=Maker")
        if headers.setdefault(field, header) != header:
            raise InputError(f"--column maps {field} to two headers; pass one")
    return headers


def add_shared_options(*names: str) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's first parameter, a `Job`, with options.

    These are `--quiet`, `--verbose`, and the parameters of `_configure_job` that `names` lists.
    """
    available = inspect.signature(_configure_job).parameters
    shared_parameters = {name: available[name] for name in (*names, "quiet", "verbose")}

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            job = _configure_job(**{name: arguments.pop(name) for name in shared_parameters})
            command(job, **arguments)

        _, *command_parameters = inspect.signature(command).parameters.values()
        parameters = [*command_parameters, *shared_parameters.values()]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {item.name: item.annotation for item in parameters}
        return run_command

    return decorate_command


add_batch_options = add_shared_options(
    "address", "overwrite", "strict", "encoding", "columns", "json"
)
