"""`artauth registry`."""

import logging
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Exit, Option

import artauth
from artauth.cli import console, options
from artauth.cli.job import Job, add_shared_options
from artauth.cli.timeline import format_check, format_work, format_work_summary
from artauth.errors import InputError

if TYPE_CHECKING:
    from artauth.craquelure.registry.records import Decision, WorkRecord

log = logging.getLogger(__name__)

_TAMPERING_EXIT_STATUS = 3

WorkId = Annotated[str, Argument(metavar="WORK", description="The work id.")]
_REFERENCE_OPTION = Option(
    "--reference", metavar="IMAGE", description="One reference: its image id, or its SHA-256."
)
_REASON_OPTION = Option("--reason", metavar="TEXT", description="The reason, for the history.")
CheckNumber = Annotated[int, Argument(metavar="CHECK", description="The number of the check.")]
FindingNumbers = Annotated[
    list[int], Argument(metavar="FINDING...", description="The numbers of its findings.")
]
Note = Annotated[str, Option("--note", metavar="TEXT", description="A note, for the history.")]


@add_shared_options("json")
def list_works(
    job: Job,
    registry: options.RegistryDirectory,
    search: Annotated[
        str, Option(metavar="WORDS", description="Words of the id, the title or the artist.")
    ] = "",
    limit: Annotated[
        int | None, Option(metavar="N", description="The size of a page. [default: all works]")
    ] = None,
    offset: Annotated[int, Option(metavar="N", description="The number of works to skip.")] = 0,
) -> None:
    """List the works in order of id, including withdrawn ones."""
    store = artauth.open_record_store(registry)
    works: Iterable[WorkRecord] = store.iterate_works(search)
    if limit is not None or offset:
        page = store.list_works(search, offset, sys.maxsize if limit is None else limit)
        log.info(f"Listing {len(page.works):,} of {page.total:,} works")
        works = page.works
    for work in works:
        _print_work(job, work)


@add_shared_options("json")
def show_work(job: Job, work: WorkId, registry: options.RegistryDirectory) -> None:
    """Show a work's areas, references and timeline."""
    record = artauth.open_record_store(registry).read_work(work)
    _print_json_or_lines(job, record.model_dump(mode="json"), format_work(record))


@add_shared_options("json")
def remove_work(
    job: Job,
    work: WorkId,
    registry: options.RegistryDirectory,
    reference: Annotated[str | None, _REFERENCE_OPTION] = None,
    reason: Annotated[str | None, _REASON_OPTION] = None,
    purge: Annotated[
        bool, Option("--purge", description="Delete the work's files and history permanently.")
    ] = False,
    yes: Annotated[bool, Option("--yes", description="Purge without asking.")] = False,
    milvus: options.MilvusUri = None,
) -> None:
    """Withdraw a work or one reference, so that no photograph matches it.

    Unless it was purged, artauth registry restore reverses this.
    """
    if purge and reference is not None:
        raise InputError("--purge erases a whole work; remove --purge or --reference")
    if purge:
        if not yes and sys.stdin and sys.stdin.isatty():
            question = f"Erase {work!r}, its photographs and its history? This cannot be undone"
            typer.confirm(question, abort=True, err=True)
        artauth.purge_work(registry, work, reason=reason, milvus=milvus)
        job.print_result({"work": work, "erased": True}, f"{work}: erased")
    elif milvus is not None:
        raise InputError("--milvus has no effect, since withdrawal needs no index; remove it")
    else:
        store = artauth.open_record_store(registry)
        _print_work(job, store.set_withdrawn(work, True, reference=reference, reason=reason))


@add_shared_options("json")
def restore_work(
    job: Job,
    work: WorkId,
    registry: options.RegistryDirectory,
    reference: Annotated[str | None, _REFERENCE_OPTION] = None,
    reason: Annotated[str | None, _REASON_OPTION] = None,
) -> None:
    """Restore a withdrawn work or reference."""
    store = artauth.open_record_store(registry)
    _print_work(job, store.set_withdrawn(work, False, reference=reference, reason=reason))


@add_shared_options("json")
def move_reference(
    job: Job,
    work: WorkId,
    registry: options.RegistryDirectory,
    reference: Annotated[str, _REFERENCE_OPTION],
    to: Annotated[str, Option(metavar="WORK", description="The work that it belongs to.")],
    reason: Annotated[str, _REASON_OPTION],
    area: Annotated[
        str | None, Option(metavar="NAME", description="Its area in that work, if it differs.")
    ] = None,
    milvus: options.MilvusUri = None,
) -> None:
    """Move a misfiled reference to another work. It keeps its dates."""
    moved = artauth.move_reference(registry, work, reference, to, reason, area=area, milvus=milvus)
    job.print_result(moved.model_dump(mode="json"), f"{moved.image}: moved to {moved.work}")
    for flag in moved.flags:
        log.warning(f"Flagged {moved.image} (work {moved.work}): {flag.detail}")


@add_shared_options("json")
def resolve_flags(
    job: Job,
    work: WorkId,
    registry: options.RegistryDirectory,
    reference: Annotated[str, _REFERENCE_OPTION],
    reason: Annotated[str, _REASON_OPTION],
    flag: Annotated[
        Literal["other-work", "contradicts", "damaged", "poor", "amended", "renamed", "unconfirmed"]
        | None,
        Option(metavar="KIND", description="Only the flags of this kind. [default: all]"),
    ] = None,
) -> None:
    """Accept a flagged reference as it is."""
    store = artauth.open_record_store(registry)
    _print_work(job, store.resolve_flags(work, reference, reason, kind=flag))


@add_shared_options("json")
def confirm_findings(
    job: Job,
    work: WorkId,
    check: CheckNumber,
    findings: FindingNumbers,
    registry: options.RegistryDirectory,
    note: Note,
) -> None:
    """Record that findings of a check are real."""
    _review_findings(job, registry, work, check, findings, "confirmed", note)


@add_shared_options("json")
def reject_findings(
    job: Job,
    work: WorkId,
    check: CheckNumber,
    findings: FindingNumbers,
    registry: options.RegistryDirectory,
    note: Note,
) -> None:
    """Record that findings of a check are not damage."""
    _review_findings(job, registry, work, check, findings, "rejected", note)


@add_shared_options("json")
def check_registry(
    job: Job,
    registry: options.RegistryDirectory,
    heads: Annotated[
        list[str] | None,
        Option("--head", metavar="HASH", description="A head from an earlier report. Repeatable."),
    ] = None,
    trusted_keys: Annotated[
        list[str] | None,
        Option("--trust", metavar="KEY", description="Another signer's public key. Repeatable."),
    ] = None,
) -> None:
    """Verify the registry's files, hash chains and signatures.

    Exits with status 3 if anything has changed.
    """
    audit = artauth.check_registry(
        registry, heads=heads or (), trusted_keys=trusted_keys or (), progress=job.options.progress
    )
    lines = [
        ": ".join(filter(None, (problem.work, problem.detail)))
        + (f" ({problem.file})" if problem.file else "")
        for problem in audit.problems
    ]
    lines += [f"Head {head}: {location}" for head, location in audit.heads.items()]
    lines.append(
        f"Problems: {len(audit.problems):,}. Works: {audit.work_count:,}. "
        f"Records: {audit.record_count:,}. Purges: {audit.tombstone_count:,}."
    )
    if audit.last_sealed_at:
        lines.append(
            f"{audit.sealed_record_count:,} records were sealed at migration, the last on "
            f"{audit.last_sealed_at:%F %R} UTC. Nothing proves what they said before."
        )
    if audit.redacted_record_count:
        lines.append(f"{audit.redacted_record_count:,} records had text removed by a purge.")
    lines += [f"Signed by {signer}" for signer in audit.signers]
    _print_json_or_lines(job, audit.model_dump(mode="json"), lines)
    if audit.signers and not audit.are_signers_authenticated:
        log.warning(
            "This user has no key, so any signer was accepted; name the right one with --trust"
        )
    if audit.problems:
        raise Exit(_TAMPERING_EXIT_STATUS)


@add_shared_options("address", "json")
def reindex_registry(
    job: Job,
    registry: options.RegistryDirectory,
    milvus: options.MilvusUri = None,
    model: options.CrackModel = None,
) -> None:
    """Rebuild the index from the registry's files.

    Use it to change the model, or to move the index to or from a Milvus server.
    """
    count = artauth.reindex_registry(registry, milvus=milvus, model=model, options=job.options)
    job.print_result({"references": count}, f"Indexed {count:,} references.")


def _review_findings(
    job: Job,
    registry: str,
    work_id: str,
    check_number: int,
    finding_numbers: list[int],
    decision: Decision,
    note: str,
) -> None:
    store = artauth.open_record_store(registry)
    check = store.review_findings(work_id, check_number, finding_numbers, decision, note)
    _print_json_or_lines(job, check.model_dump(mode="json"), format_check(check))


def _print_work(job: Job, work: WorkRecord) -> None:
    job.print_result(work.model_dump(mode="json"), format_work_summary(work))


def _print_json_or_lines(job: Job, row: dict[str, object], lines: Iterable[str]) -> None:
    if job.json:
        console.print_json(row)
    else:
        for line in lines:
            console.print_result(line)
