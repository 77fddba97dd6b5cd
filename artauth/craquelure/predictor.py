"""The inference paths of crack models. Imports neither Ray nor torch."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.damage.assessment import DamageAssessment
from artauth.craquelure.filters import GrayArray
from artauth.craquelure.model import CrackModel, compute_crack_fraction
from artauth.craquelure.photo import Photo, read_gray_image, read_gray_image_with_scale
from artauth.craquelure.registry.store import RecordStore, open_record_store
from artauth.craquelure.registry.verification import verify_against_work
from artauth.datasets.inputs import ImageInputs, InputImage, name_image_in_errors, normalize_inputs
from artauth.io.storage import PathOrUri
from artauth.models.onnx_model import BatchRunner, resolve_device


@dataclass(frozen=True, eq=False)
class CrackPrediction:
    """The cracks of one image.

    Attributes:
        image: The id of the input.
        cracks: The probability of a crack from 0 to 255, with the image's (height, width).
        embedding: A unit vector that describes the texture of the cracks.
        code: The autoencoder's bottleneck for `CrackModel.rebuild`, or None if not requested.
    """

    image: str
    cracks: GrayArray = field(repr=False)
    embedding: NDArray[np.float32] = field(repr=False)
    code: NDArray[np.float16] | None = field(repr=False)

    @property
    def crack_fraction(self) -> float:
        """The fraction of pixels with a crack probability above one half."""
        return compute_crack_fraction(self.cracks)


class CrackPredictor:
    """Predicts crack maps and embeddings. It is thread-safe, and pickles without its graph.

    Args:
        model: The output directory of `train_cracks`, an opened model, or None for the shipped one.
        threads: The number of CPU threads. The default is all that this process or Ray actor has.
        gpu: Whether to run on a GPU. The default is to use one if it is available.
        run_batch: Replaces each session call, so that a server can merge concurrent requests.
    """

    def __init__(
        self,
        model: PathOrUri | CrackModel | None = None,
        *,
        threads: int | None = None,
        gpu: bool | None = None,
        run_batch: BatchRunner | None = None,
    ) -> None:
        opened_model = model if isinstance(model, CrackModel) else CrackModel.open(model)
        self.model = CrackModel(opened_model.bundle, *resolve_device(threads, gpu), run_batch)

    def warm_up(self) -> None:
        """Load the graph and run it once. It bypasses `run_batch`."""
        self.model.warm_up()

    def predict(self, images: ImageInputs, *, with_code: bool = False) -> list[CrackPrediction]:
        """Return one `CrackPrediction` per image, in input order, decoding one image at a time.

        `images` is one or several paths, encoded files as bytes, PIL images or arrays. Raises
        `UnreadableImageError` if any image cannot be decoded.
        """
        predictions = []
        for image in normalize_inputs(images):
            with name_image_in_errors(image):
                gray = read_gray_image(image.source)
            predictions.append(self.predict_gray(gray, image.id, with_code=with_code))
        return predictions

    def predict_gray(
        self, gray: GrayArray, image_id: str, *, with_code: bool = False
    ) -> CrackPrediction:
        """Return the prediction for an image that `read_gray_image` has already decoded."""
        output = self.model.predict_cracks(gray, with_code=with_code)
        code = output.code if with_code else None
        return CrackPrediction(image_id, output.cracks, output.embedding, code)


class CrackVerifier:
    """Verifies photographs against the references of an enrolled work, and assesses damage.

    It reads the registry's files and never opens its index. It is thread-safe, and pickles without
    its graph. `threads`, `gpu` and `run_batch` are as for `CrackPredictor`.
    """

    def __init__(
        self,
        registry: PathOrUri,
        *,
        threads: int | None = None,
        gpu: bool | None = None,
        run_batch: BatchRunner | None = None,
    ) -> None:
        self.store: RecordStore = open_record_store(registry, migrate=False)
        threads, gpu = resolve_device(threads, gpu)
        self._model = replace(self.store.open_model(threads=threads, gpu=gpu), run_batch=run_batch)

    @property
    def model(self) -> CrackModel:
        """The registry's current model. Each access checks whether a reindex has replaced it."""
        model = self._model
        if self.store.read_manifest().model != model.bundle.checksum:
            current_model = self.store.open_model(threads=model.threads, gpu=model.gpu)
            self._model = model = replace(current_model, run_batch=model.run_batch)
        return model

    @property
    def predictor(self) -> CrackPredictor:
        """A `CrackPredictor` of the registry's current model, on the same device."""
        model = self.model
        return CrackPredictor(
            model, threads=model.threads, gpu=model.gpu, run_batch=model.run_batch
        )

    def warm_up(self) -> None:
        """Load the registry's model and run it once."""
        self.model.warm_up()

    def predict(self, images: ImageInputs, *, work_id: str) -> list[DamageAssessment]:
        """Return one `DamageAssessment` per image, in input order, comparing one image at a time.

        `images` is as for `CrackPredictor.predict`. Raises `UnreadableImageError` if any image
        cannot be decoded, and `InputError` if `work_id` is not enrolled or is withdrawn.
        """
        return [self._verify_image(image, work_id) for image in normalize_inputs(images)]

    def _verify_image(self, image: InputImage, work_id: str) -> DamageAssessment:
        with name_image_in_errors(image):
            gray, mm_per_px = read_gray_image_with_scale(image)
        photo = Photo(gray, self.model)
        return verify_against_work(self.store, work_id, photo, image, mm_per_px)
