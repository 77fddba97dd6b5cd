"""The deployment of an artist model."""

from functools import partial

from artauth.attribution.predictor import ArtistPredictor
from artauth.attribution.saliency import render_photograph_saliency
from artauth.errors import NotFoundError
from artauth.imaging.encoding import encode_jpeg
from artauth.service import schemas
from artauth.service.config import ModelDeploymentConfig
from artauth.service.reloading import PredictorReloader
from artauth.service.replica import Replica, run_on_pool
from artauth.service.uploads import Upload


class ArtistDeployment(Replica):
    """Serves an `ArtistPredictor`."""

    def __init__(self, config: ModelDeploymentConfig) -> None:
        super().__init__(config, keeps_full_images=False)
        # Requests already run on parallel threads. More threads in each would contend for cores.
        options = self.inference_options | {"threads": 1}
        self.reloader = PredictorReloader(config.model, partial(ArtistPredictor, **options))

    async def check_health(self) -> None:
        """Look for a new model version. Serve calls this every few seconds."""
        self.reloader.start_reload()

    @run_on_pool("inference")
    def attribute_image(
        self, upload: Upload, canvas: str, neighbor_count: int
    ) -> schemas.AttributionReply:
        predictor = self.reloader.predictor
        with upload.open_record() as record:
            (attribution,) = predictor.predict(record, canvas=canvas, neighbor_count=neighbor_count)
        return schemas.AttributionReply(**dict(attribution), model=predictor.model.bundle.checksum)

    @run_on_pool("inference")
    def authenticate_image(
        self, upload: Upload, canvas: str, artist: str, false_accept_rate: float
    ) -> schemas.AuthenticationReply:
        predictor = self.reloader.predictor
        with upload.open_record() as record:
            (result,) = predictor.authenticate(
                record, artist, false_accept_rate=false_accept_rate, canvas=canvas
            )
        return schemas.AuthenticationReply(**dict(result), model=predictor.model.bundle.checksum)

    @run_on_pool("inference")
    def render_saliency(self, upload: Upload, canvas: str, artist: str) -> bytes:
        predictor = self.reloader.predictor
        with upload.open_record() as record:
            return encode_jpeg(render_photograph_saliency(predictor, record, artist, canvas=canvas))

    @run_on_pool("pictures")
    def read_training_picture(self, image_id: str) -> bytes:
        if jpeg := self.reloader.predictor.model.read_picture(image_id):
            return jpeg
        raise NotFoundError(f"the model has no picture of {image_id!r:.200}")
