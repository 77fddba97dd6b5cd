"""Replace a replica's predictor when a new model version appears at its path."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from artauth.attribution.predictor import ArtistPredictor
from artauth.errors import InputError
from artauth.io.storage import StoragePath
from artauth.models.bundle import MANIFEST_FILE
from artauth.tiles.mapping.predictor import TilePredictor

log = logging.getLogger("ray.serve")


class PredictorReloader[Predictor: (ArtistPredictor, TilePredictor)]:
    """Holds a warm `predictor`. A request reads that attribute once, and so uses one version."""

    def __init__(self, uri: str, create_predictor: Callable[[StoragePath], Predictor]) -> None:
        self._path = StoragePath.from_uri(uri)
        self._create_predictor: Callable[[StoragePath], Predictor] = create_predictor
        self._executor = ThreadPoolExecutor(1)
        self._reload_future: Future[None] | None = None
        self.predictor: Predictor = self._load_predictor()

    def start_reload(self) -> Future[None]:
        """Check for a new version in the background, unless a check is still running."""
        if self._reload_future is None or self._reload_future.done():
            self._reload_future = self._executor.submit(self._reload_if_changed)
        return self._reload_future

    def _reload_if_changed(self) -> None:
        try:
            checksum = (self._path / MANIFEST_FILE).compute_checksum()
            if checksum != self.predictor.model.bundle.checksum:
                self.predictor = self._load_predictor()
                log.info(f"Now serving the model {checksum}")
        except (InputError, OSError) as error:
            log.warning(f"Still serving the previous model: {error}")

    def _load_predictor(self) -> Predictor:
        path = self._path
        if path.is_local:  # The predictor reads more files later, when a link may have changed.
            path = StoragePath.from_uri(os.path.realpath(path.path))
        predictor = self._create_predictor(path)
        for file_name in predictor.model.bundle.manifest.files:  # A copy may be incomplete.
            predictor.model.bundle.read_file(file_name)
        predictor.warm_up()
        return predictor
