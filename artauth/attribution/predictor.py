"""The inference path of artist models. Imports neither Ray nor torch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import NamedTuple, NotRequired

import numpy as np

from artauth.attribution.authentication.claim import Claim
from artauth.attribution.content import classify_content
from artauth.attribution.model import CANDIDATE_COUNT, ArtistModel
from artauth.attribution.schemas import Attribution, Authentication, Neighbor
from artauth.attribution.settings import FALSE_ACCEPT_RATE
from artauth.canvas.finder import read_canvas
from artauth.canvas.schemas import (
    CanvasFields,
    CanvasLocation,
    CanvasOption,
    CanvasSetting,
    parse_canvas,
)
from artauth.datasets.inputs import ImageInputs, InputImage, name_image_in_errors, normalize_inputs
from artauth.distributed.stage import StageResult
from artauth.errors import InputError
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import PathOrUri
from artauth.models.onnx_model import BatchRunner, resolve_device

_BATCH_SIZE = 64
"""The number of preprocessed images that `predict` holds in memory."""


class ModelInput(NamedTuple):
    """The preprocessed canvas and its `location`, and the whole image if that differs."""

    pixels: RgbArray
    location: CanvasLocation
    uncropped_pixels: RgbArray | None


class ArtistScores(StageResult):
    """The model's output for one image, as JSON values that a batch job can cache.

    `scores` is the graph's first output, and `nearest` holds serialized `Neighbor`s. `entry` is the
    image's index in `ArtistModel.training_images` if the model was trained on it. `location` holds
    the `CanvasFields`, and `content` the result of `classify_content`.
    """

    scores: list[float]
    nearest: list[dict[str, object]]
    entry: int | None
    content: NotRequired[list[str]]
    location: dict[str, object]


class ArtistPredictor:
    """Predicts the artist of each image. It is thread-safe, and pickles without its graph.

    Args:
        model: The output directory of `train_artists`, or an opened model.
        threads: The number of CPU threads. The default is all that this process or Ray actor has.
        gpu: Whether to run on a GPU. The default is to use one if it is available.
        run_batch: Replaces each session call, so that a server can merge concurrent requests.
    """

    def __init__(
        self,
        model: PathOrUri | ArtistModel,
        *,
        threads: int | None = None,
        gpu: bool | None = None,
        run_batch: BatchRunner | None = None,
    ) -> None:
        opened_model = model if isinstance(model, ArtistModel) else ArtistModel.open(model)
        self.model = ArtistModel(opened_model.bundle, *resolve_device(threads, gpu), run_batch)

    def warm_up(self) -> None:
        """Load the graph and the training set index, and run once. It bypasses `run_batch`."""
        size = self.model.bundle.manifest.input_size
        pixels = np.zeros((size, size, 3), np.uint8)
        _, (embedding,) = self.model.load_session()(pixels[None])
        self.model.find_neighbors(embedding, 1)
        self.model.find_training_match(pixels)
        self.read_input(InputImage(pixels))

    def predict(
        self, images: ImageInputs, *, neighbor_count: int = 0, canvas: CanvasOption = "auto"
    ) -> list[Attribution]:
        """Return one `Attribution` per image, in input order.

        `images` is one or several paths, encoded files as bytes, PIL images or RGB arrays. Each
        result lists the `neighbor_count` nearest training images. `canvas` is "auto" to find
        the painting, "off" to use the whole image, or four corners. Raises `UnreadableImageError`
        if any image cannot be decoded.
        """
        if neighbor_count < 0:
            raise InputError(f"neighbor_count={neighbor_count} is invalid; pass 0 or more")
        results = self._score_images(images, neighbor_count, parse_canvas(canvas))
        return [self.build_attribution(image_id, result) for image_id, result in results]

    def authenticate(
        self,
        images: ImageInputs,
        artist: str,
        *,
        false_accept_rate: float = FALSE_ACCEPT_RATE,
        canvas: CanvasOption = "auto",
    ) -> list[Authentication]:
        """Return whether each image is consistent with the works of `artist`, in input order.

        At most `false_accept_rate` of the hardest held-out impostors are `consistent`. `images`
        and `canvas` are as for `predict`.
        """
        claim = Claim.from_options(self.model, artist, false_accept_rate)
        results = self._score_images(images, 0, parse_canvas(canvas))
        return [self.build_authentication(image_id, result, claim) for image_id, result in results]

    def read_input(self, image: InputImage, canvas: CanvasSetting = "auto") -> ModelInput:
        """Decode the canvas in `image` to the model's input. An image with `mpp` is a slide."""
        setting = "off" if canvas == "auto" and image.mpp else canvas

        def preprocess_canvas(reader: ImageReader) -> ModelInput:
            painting, location = read_canvas(reader, setting)
            uncropped_pixels = self.model.preprocess_image(reader) if location.canvas else None
            return ModelInput(self.model.preprocess_image(painting), location, uncropped_pixels)

        with name_image_in_errors(image):
            return open_image(image.source, preprocess_canvas)

    def score_batch(self, inputs: Sequence[ModelInput], neighbor_count: int) -> list[ArtistScores]:
        """Run the model on results of `read_input`."""
        if not inputs:
            return []
        logits, embeddings = self.model.run_graph(np.stack([item.pixels for item in inputs]))
        return [
            ArtistScores(
                scores=scores.tolist(),
                nearest=[*map(dict, self.model.find_neighbors(embedding, neighbor_count))],
                content=[*classify_content(item.pixels)],
                entry=self._find_training_match(item),
                location=item.location._asdict(),
            )
            for item, scores, embedding in zip(inputs, logits, embeddings, strict=True)
        ]

    def build_attribution(
        self, image_id: str, result: ArtistScores, candidate_count: int | None = CANDIDATE_COUNT
    ) -> Attribution:
        """Convert a result of `score_batch` to calibrated, named candidates."""
        scores = np.array(result["scores"], np.float32)
        neighbors = [Neighbor.model_validate(neighbor) for neighbor in result["nearest"]]
        attribution = self.model.build_attribution(
            image_id, scores, result.get("content", ()), neighbors, result["entry"], candidate_count
        )
        return attribution.model_copy(update=dict(CanvasFields.model_validate(result["location"])))

    def build_authentication(
        self, image_id: str, result: ArtistScores, claim: Claim
    ) -> Authentication:
        """Convert a result of `score_batch` to a verdict on `claim`."""
        outputs = np.array(result["scores"], np.float32)
        return claim.build_authentication(self.build_attribution(image_id, result), outputs)

    def _score_images(
        self, images: ImageInputs, neighbor_count: int, canvas: CanvasSetting
    ) -> Iterator[tuple[str, ArtistScores]]:
        for batch in batched(normalize_inputs(images), _BATCH_SIZE):
            results = self.score_batch(self._read_batch(batch, canvas), neighbor_count)
            yield from zip((image.id for image in batch), results, strict=True)

    def _find_training_match(self, item: ModelInput) -> int | None:
        """Match the canvas, or else the whole image, which is what training without a crop saw."""
        index = self.model.find_training_match(item.pixels)
        if index is None and item.uncropped_pixels is not None:
            return self.model.find_training_match(item.uncropped_pixels)
        return index

    def _read_batch(self, images: Sequence[InputImage], canvas: CanvasSetting) -> list[ModelInput]:
        read_input = partial(self.read_input, canvas=canvas)
        if min(self.model.threads, len(images)) == 1:
            return [read_input(image) for image in images]
        # A repeated source is decoded once, because loading a PIL image is not thread-safe.
        distinct_images: dict[int, InputImage] = {}
        for image in images:
            distinct_images.setdefault(id(image.source), image)
        with ThreadPoolExecutor(self.model.threads) as pool:
            inputs = pool.map(read_input, distinct_images.values())
            inputs_by_source = dict(zip(distinct_images, inputs, strict=True))
        return [inputs_by_source[id(image.source)] for image in images]
