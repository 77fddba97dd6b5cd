"""Check the photographs of a shipment. Workers compare them, and the driver stores the checks.

The registry is the resumable state: a check's key is a hash of its inputs, so a photograph whose
check is stored is not compared again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from artauth import __version__
from artauth.craquelure.loans.identification import CachedIdentifier
from artauth.craquelure.loans.schemas import ShipmentRow
from artauth.craquelure.photo import estimate_core_seconds
from artauth.craquelure.predictor import CrackVerifier
from artauth.craquelure.registry.checks import CheckDraft, draft_check, record_check
from artauth.craquelure.registry.records import Check, WorkRecord
from artauth.craquelure.registry.staging import compute_image_checksum
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import Verification
from artauth.datasets.records import ImageRecord, Skipped
from artauth.distributed.run import Run
from artauth.distributed.stage import partition_images
from artauth.errors import CorruptArtifactError, InputError, UnreadableImageError, WithdrawnError
from artauth.io.storage import compute_key

_COMPARISON_COST_FACTOR = 6
"""The CPU time of a verification, as a multiple of the time to map the photograph's cracks."""
_MAX_BATCH_SECONDS = 5


class _CheckRequest(NamedTuple):
    """A comparison of `image` with `work_id`. `key` identifies its stored check."""

    image: ImageRecord
    work_id: str
    key: str


@dataclass
class ShipmentChecker:
    """Produces a row for each photograph. `reused_count` counts those with a stored check."""

    run: Run
    store: RecordStore
    identifier: CachedIdentifier
    actor: str
    reused_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._read_work = cache(self.store.read_work)
        self._model_checksum = self.store.read_manifest().model

    def check_images(self, images: Sequence[ImageRecord]) -> Iterator[ShipmentRow]:
        """Yield the rows in any order, each after its check is stored."""
        requests = []
        for done_count, image in enumerate(images, start=1):
            try:
                result = self._prepare_image(image)
            except UnreadableImageError as error:
                result = self._skip_image(image, str(error))
            if isinstance(result, ShipmentRow):
                yield result
            else:
                requests.append(result)
            self.run.executor.report_progress("Identifying", done_count, len(images))
        for request, draft in self._compare_images(requests):
            if isinstance(draft, str):
                yield self._skip_image(request.image, draft)
            else:
                image, check = request.image, draft.check
                check.verification = self._check_for_other_work(image, check.verification)
                yield _create_row(image, record_check(self.store, draft, self.actor))

    def _prepare_image(self, image: ImageRecord) -> ShipmentRow | _CheckRequest:
        """Return the row of `image` if it needs no comparison, and otherwise a request for one."""
        sha256 = compute_image_checksum(image)
        work_id = image.work_id
        if not work_id:
            identification = self.identifier.identify_image(image)
            if not (work_id := identification.work):
                return ShipmentRow(**dict(identification), area=image.area, sha256=sha256)
        try:
            work = self._read_active_work(work_id)
        except InputError as error:
            if isinstance(error, CorruptArtifactError):
                raise
            unchecked = Verification(
                image=image.id, verdict="inconclusive", work=work_id, reason=str(error)
            )
            return ShipmentRow(**dict(self._check_for_other_work(image, unchecked)), sha256=sha256)
        key = self._compute_check_key(image, sha256, work)
        if check := next((check for check in work.checks if check.key == key), None):
            self.reused_count += 1
            # The work that it shows may have been enrolled since.
            verification = self._check_for_other_work(image, check.verification)
            return _create_row(image, check.model_copy(update={"verification": verification}))
        return _CheckRequest(image, work.work, key)

    def _read_active_work(self, work_id: str) -> WorkRecord:
        work = self._read_work(work_id)
        if work.withdrawn or not work.active_references:
            raise WithdrawnError(f"the work {work_id!r} is withdrawn; restore it first")
        return work

    def _compute_check_key(self, image: ImageRecord, sha256: str, work: WorkRecord) -> str:
        photograph = image.id, sha256, image.captured, image.width_cm, image.height_cm, image.mpp
        references = [
            (item.key, item.area, item.captured, item.mm_per_px, item.is_disputed)
            for item in work.active_references
        ]
        return compute_key(photograph, references, self._model_checksum, __version__)

    def _compare_images(
        self, requests: Sequence[_CheckRequest]
    ) -> Iterator[tuple[_CheckRequest, CheckDraft | str]]:
        """Yield each request with its unstored check, or the reason that its image is unusable."""
        if not requests:
            return
        executor = self.run.executor
        requests_by_image = {request.image: request for request in requests}
        images = [*requests_by_image]
        threads, gpu = executor.select_device(sum(map(_estimate_seconds, images)), len(images))
        if executor.on_ray:
            from artauth.distributed import cluster

            cluster.require_shared_path(self.store.directory)
        batches = [
            [requests_by_image[image] for image in batch]
            for batch in partition_images(
                executor, images, _estimate_seconds, gpu=gpu, max_batch_seconds=_MAX_BATCH_SECONDS
            )
        ]
        verifier = CrackVerifier(self.store.directory, threads=threads, gpu=gpu)
        compare_batch = partial(_compare_batch, verifier)
        for index, drafts in executor.stream("Checking", compare_batch, batches, gpu=gpu):
            yield from zip(batches[index], drafts, strict=True)

    def _check_for_other_work(self, image: ImageRecord, verification: Verification) -> Verification:
        """Return a mismatch if `image` shows another enrolled work, or else `verification`."""
        if verification.verdict == "match" or verification.other_work:
            return verification
        found = self.identifier.identify_image(image)
        if found.evidence is None or found.work == verification.work:
            return verification
        if found.evidence == "picture" and verification.area:
            return verification  # It aligns with its own work, which may be a copy of the other.
        subject = "the picture of " if found.evidence == "picture" else ""
        return Verification(
            image=image.id,
            verdict="mismatch",
            work=verification.work,
            reference=verification.reference,
            area=verification.area,
            other_work=found.work,
            reason=f"it shows {subject}the enrolled work {found.work}",
        )

    def _skip_image(self, image: ImageRecord, reason: str) -> ShipmentRow:
        self.run.skip_unreadable([Skipped(image.id, reason)])
        return ShipmentRow(
            image=image.id, verdict="inconclusive", work=image.work_id, reason=reason
        )


def _estimate_seconds(image: ImageRecord) -> float:
    return _COMPARISON_COST_FACTOR * estimate_core_seconds(image)


def _compare_batch(
    verifier: CrackVerifier, requests: Sequence[_CheckRequest]
) -> list[CheckDraft | str]:
    drafts: list[CheckDraft | str] = []
    for image, work_id, key in requests:
        try:
            (assessment,) = verifier.predict([image], work_id=work_id)
            drafts.append(draft_check(assessment, image, key=key))
        except CorruptArtifactError:
            raise
        except InputError as error:
            drafts.append(str(error))
    return drafts


def _create_row(image: ImageRecord, check: Check) -> ShipmentRow:
    row = ShipmentRow(**dict(check.verification), check=check.number, sha256=check.image_sha256)
    row.area = row.area or image.area
    return row
