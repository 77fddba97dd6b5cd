"""The deployment that has a registry's Milvus index open."""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np

from artauth.craquelure.loans.pipeline import verify_shipment
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.registry.corrections import move_reference
from artauth.craquelure.registry.enrolment import commit_references
from artauth.craquelure.registry.pipeline import fingerprint_images
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.registry.registry import open_registry
from artauth.craquelure.registry.search import identify_photo
from artauth.craquelure.registry.staging import StagedReference
from artauth.craquelure.search.predictor import search_photo
from artauth.distributed.options import RunOptions
from artauth.errors import InputError
from artauth.service import schemas
from artauth.service.config import CraquelureConfig
from artauth.service.jobs.inputs import open_job_collection
from artauth.service.jobs.runner import run_job
from artauth.service.jobs.schemas import JobRequest
from artauth.service.jobs.store import Job
from artauth.service.replica import Replica, run_on_pool
from artauth.service.uploads import Upload


class IndexDeployment(Replica):
    """Serves the routes and the jobs that search or update the registry's index."""

    def __init__(self, config: CraquelureConfig) -> None:
        super().__init__(config.index)
        self._exit_stack = ExitStack()
        registry_context = open_registry(config.registry, milvus=config.milvus)
        self._registry = self._exit_stack.enter_context(registry_context)
        self._registry.model = replace(self._registry.model, **self.inference_options)
        # Milvus Lite builds its index at the first search.
        self._registry.search([np.zeros(0, int)], 1)
        with suppress(InputError):  # If it needs a reindex, only searches by picture fail.
            self._registry.pictures.get_table()

    def __del__(self) -> None:
        self._exit_stack.close()

    @run_on_pool("inference")
    def identify_image(self, upload: Upload) -> schemas.IdentificationReply:
        with upload.open_record() as record:
            photo = Photo(read_gray_image(record.file), self._registry.model)
        identification = identify_photo(self._registry, photo, record.id)
        checksum = self._registry.manifest.model
        return schemas.IdentificationReply(**dict(identification), model=checksum)

    @run_on_pool("inference")
    def search_image(self, upload: Upload, similar_count: int) -> schemas.SearchReply:
        with upload.open_record() as record:
            result = search_photo(self._registry, record.file, record.id, similar=similar_count)
        return schemas.SearchReply(**dict(result), model=self._registry.manifest.model)

    @run_on_pool("inference")
    def commit_reference(self, staged_reference: StagedReference) -> schemas.ReferenceReply:
        """Index and record a result of `CrackDeployment.stage_reference`."""
        (reference,) = commit_references(self._registry, [staged_reference])
        return schemas.ReferenceReply(
            **dict(reference),
            created=staged_reference.features is not None,
            model=self._registry.manifest.model,
        )

    @run_on_pool("inference")
    def move_reference(
        self, work_id: str, sha256: str, to_work_id: str, reason: str, area: str | None, actor: str
    ) -> Reference:
        return move_reference(
            self._registry, work_id, sha256, to_work_id, reason, area=area, actor=actor
        )

    @run_on_pool("jobs")
    def run_job(self, job: Job) -> schemas.ModelReply | None:
        is_shipment = job.read_status().kind == "shipment"
        function = self._verify_shipment if is_shipment else self._enrol_collection
        return run_job(job, function, self.inference_options["threads"])

    async def is_milvus_reachable(self) -> bool:
        collection_name = self._registry.manifest.index
        return await asyncio.to_thread(self._registry.milvus.is_reachable, collection_name)

    async def check_health(self) -> None:
        """Raise after a reindex, so that Serve starts a replica that opens the new index."""
        await asyncio.to_thread(self._registry.require_current_index)

    def _verify_shipment(
        self, job: Job, request: JobRequest, options: RunOptions
    ) -> schemas.ShipmentJobResult:
        shipment, _ = verify_shipment(
            open_job_collection(job, request.parameters),
            self._registry,
            job.output_directory,
            actor=request.submitted_by,
            options=options,
        )
        return schemas.ShipmentJobResult(
            model=self._registry.manifest.model,
            rows=shipment.rows,
            missing_areas=shipment.missing_areas,
            files=job.list_outputs(),
        )

    def _enrol_collection(
        self, job: Job, request: JobRequest, options: RunOptions
    ) -> schemas.EnrolmentJobResult:
        collection = open_job_collection(job, request.parameters)
        references, record = fingerprint_images(
            collection, self._registry, actor=request.submitted_by, options=options
        )
        return schemas.EnrolmentJobResult(
            model=self._registry.manifest.model,
            rows=[*references.values()],
            skipped=schemas.list_skipped_files(record.skipped_files),
        )
