"""The deployment of a tile model."""

from functools import partial

from artauth.distributed.options import RunOptions
from artauth.reports.html import encode_jpeg_uri
from artauth.service import schemas
from artauth.service.config import ModelDeploymentConfig
from artauth.service.errors import translate_cli_advice
from artauth.service.jobs.inputs import open_job_collection
from artauth.service.jobs.runner import run_job
from artauth.service.jobs.schemas import JobRequest
from artauth.service.jobs.store import Job
from artauth.service.reloading import PredictorReloader
from artauth.service.replica import Replica, run_on_pool
from artauth.service.uploads import Upload
from artauth.tiles.mapping.pipeline import map_images
from artauth.tiles.mapping.predictor import TilePredictor

_MAP_PREVIEW_SIZE = 1200
_MAX_MAP_SECONDS = 240
"""The limit on one request's estimated time on a single core. A job has none."""


class TileDeployment(Replica):
    """Serves a `TilePredictor`, and runs map jobs."""

    def __init__(self, config: ModelDeploymentConfig) -> None:
        super().__init__(config)
        create_predictor = partial(TilePredictor, **self.inference_options)
        self.reloader = PredictorReloader(config.model, create_predictor)

    async def check_health(self) -> None:
        """Look for a new model version. Serve calls this every few seconds."""
        self.reloader.start_reload()

    @run_on_pool("inference")
    def map_image(self, upload: Upload, canvas: str, regions: list[str]) -> schemas.MapReply:
        predictor = self.reloader.predictor
        with upload.open_record() as record:
            (prediction,) = predictor.predict(
                record,
                canvas=canvas,
                regions=regions,
                max_tiles=int(_MAX_MAP_SECONDS / predictor.model.seconds_per_tile),
                preview_size=_MAP_PREVIEW_SIZE,
            )
        reply = schemas.MapReply(
            **{name: getattr(prediction, name) for name in schemas.MapFields.model_fields},
            target=predictor.target,
            model=predictor.model.bundle.checksum,
        )
        reply.reason = reply.reason and translate_cli_advice(reply.reason)
        if prediction.preview is not None:
            reply.picture = encode_jpeg_uri(prediction.draw_outlines(prediction.preview))
            if prediction.heatmap is not None:
                reply.map = encode_jpeg_uri(prediction.heatmap.render_overlay(prediction.preview))
        return reply

    @run_on_pool("jobs")
    def run_job(self, job: Job) -> schemas.ModelReply | None:
        return run_job(job, self._map_collection, self.inference_options["threads"])

    def _map_collection(
        self, job: Job, request: JobRequest, options: RunOptions
    ) -> schemas.MapJobResult:
        bundle, parameters = self.reloader.predictor.model.bundle, request.parameters
        rows, record = map_images(
            bundle.directory,
            open_job_collection(job, parameters),
            job.output_directory,
            canvas=parameters.canvas,
            regions=parameters.regions,
            options=options,
        )
        rows = [
            row._replace(reason=row.reason and translate_cli_advice(row.reason)) for row in rows
        ]
        return schemas.MapJobResult(
            model=bundle.checksum,
            rows=[schemas.MapJobRow(**row._asdict()) for row in rows],
            skipped=schemas.list_skipped_files(record.skipped_files),
            files=job.list_outputs(),
        )
