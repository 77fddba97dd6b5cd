"""The deployment of a registry's crack model."""

from dataclasses import replace

from artauth.craquelure.loans.reports import render_condition_report, render_shipment_report
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.predictor import CrackVerifier
from artauth.craquelure.registry.checks import draft_check, record_check
from artauth.craquelure.registry.records import normalize_work_id
from artauth.craquelure.registry.staging import ReferenceStager, StagedReference
from artauth.craquelure.verification import encode_previews
from artauth.io.storage import compute_key
from artauth.reports.html import encode_png_uri
from artauth.service import schemas
from artauth.service.config import CraquelureConfig
from artauth.service.deployments.check_pictures import render_aligned_reference
from artauth.service.jobs.store import Job
from artauth.service.pictures import render_jpeg
from artauth.service.replica import Replica, run_on_pool
from artauth.service.uploads import Upload


class CrackDeployment(Replica):
    """Serves the routes that need the crack model or the registry's files, but not its index."""

    def __init__(self, config: CraquelureConfig) -> None:
        super().__init__(config)
        self._verifier = CrackVerifier(config.registry, **self.inference_options)
        self._verifier.warm_up()
        self._store = self._verifier.store

    @run_on_pool("inference")
    def embed_image(self, upload: Upload) -> schemas.EmbeddingReply:
        predictor = self._verifier.predictor
        with upload.open_record() as record:
            (prediction,) = predictor.predict(record)
        return schemas.EmbeddingReply(
            image=prediction.image,
            embedding=prediction.embedding.tolist(),
            cracked=prediction.crack_fraction,
            map=encode_png_uri(prediction.cracks),
            model=predictor.model.bundle.checksum,
        )

    @run_on_pool("inference")
    def check_quality(self, upload: Upload) -> schemas.QualityReply:
        model = self._verifier.model
        with upload.open_record() as record:
            reason = Photo(read_gray_image(record.file), model).quality_issue
        issue = reason.format_message() if reason else None
        return schemas.QualityReply(image=record.id, issue=issue, model=model.bundle.checksum)

    @run_on_pool("inference")
    def verify_work(
        self,
        work_id: str,
        upload: Upload,
        include_previews: bool,
        actor: str | None,
        request_key: str,
    ) -> schemas.VerificationReply:
        """Verify `upload`. With an `actor`, store the check once for each `request_key`."""
        with upload.open_record() as record:
            (assessment,) = self._verifier.predict(record, work_id=work_id)
            reply = schemas.VerificationReply(
                **dict(assessment.verification), model=assessment.model_checksum
            )
            if actor:
                key = compute_key(request_key, record.file.compute_checksum())
                draft = draft_check(assessment, record, key)
                reply.check = record_check(self._store, draft, actor).number
            if include_previews:
                reply.pictures = encode_previews(assessment.render_previews())
                reply.pictures["new-cracks"] = encode_png_uri(assessment.render_new_crack_mask())
                reply.pictures["changes"] = encode_png_uri(assessment.render_change_mask())
        return reply

    @run_on_pool("inference")
    def stage_reference(self, work_id: str, upload: Upload, actor: str) -> StagedReference:
        """Store the upload and its fingerprint, for `IndexDeployment.commit_reference`."""
        stager = ReferenceStager(self._store, self._verifier.model, actor)
        with upload.open_record() as record:
            return stager(replace(record, work_id=normalize_work_id(work_id)))

    @run_on_pool("pictures")
    def render_reference(self, work_id: str, sha256: str, size: int | None) -> bytes:
        reference = self._store.read_work(work_id).get_reference(sha256)
        return render_jpeg(self._store.get_original_path(reference.key), size)

    @run_on_pool("pictures")
    def render_check_photograph(self, work_id: str, check_number: int) -> bytes:
        check = self._store.read_work(work_id).get_check(check_number)
        return render_jpeg(self._store.get_check_photograph_path(work_id, check))

    @run_on_pool("inference")
    def render_check_reference(self, work_id: str, check_number: int) -> bytes:
        return render_aligned_reference(self._store, self._verifier.model, work_id, check_number)

    @run_on_pool("pictures")
    def render_work_report(self, work_id: str, check_number: int | None) -> bytes:
        return render_condition_report(self._store, work_id, check=check_number)

    @run_on_pool("pictures")
    def render_shipment_report(self, job: Job) -> bytes:
        return render_shipment_report(self._store, job.output_directory)
