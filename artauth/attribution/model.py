"""A trained artist model on ONNX Runtime. Imports neither torch nor Ray."""

import difflib
from collections.abc import Collection, Sequence
from operator import attrgetter
from threading import Condition
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from artauth.attribution.authentication.calibration import (
    AUTHENTICATION_FILE,
    AuthenticationCalibration,
)
from artauth.attribution.calibration import Scores
from artauth.attribution.compression import normalize_compression
from artauth.attribution.content import Content
from artauth.attribution.manifest import (
    EMBEDDINGS_FILE,
    TRAINING_IMAGES_FILE,
    ArtistManifest,
    TrainingImageRecord,
    read_records,
)
from artauth.attribution.pictures import get_pictures_file, read_pictures
from artauth.attribution.schemas import Attribution, Candidate, Neighbor, TrainingSetMatch
from artauth.datasets.labels import normalize_label
from artauth.errors import InputError
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import PathOrUri
from artauth.models.bundle import Bundle
from artauth.models.onnx_model import OnnxModel
from artauth.similarity.hashing import (
    PerceptualHashes,
    compute_gray_thumbnail,
    find_nearest_hash,
    stack_hashes,
)

CANDIDATE_COUNT = 5

_MAX_CACHED_MODELS = 2


class ArtistModel(OnnxModel[ArtistManifest]):
    """An artist bundle. Its graph returns the scores and a unit-length embedding per image."""

    @classmethod
    def open(cls, directory: PathOrUri, *, threads: int = 1, gpu: bool = False) -> Self:
        """Read the manifest in `directory`. The other files load on first use."""
        return cls(Bundle.open(directory, ArtistManifest), threads, gpu)

    @property
    def training_images(self) -> list[TrainingImageRecord]:
        """All images of the training collection, including the held-out ones."""
        return _load_training_index(self.bundle).records

    @property
    def authentication_calibration(self) -> AuthenticationCalibration:
        """The held-out claim scores. It raises `InputError` for a format 1 bundle."""
        if AUTHENTICATION_FILE not in self.bundle.manifest.files:
            raise InputError(
                "the model stores no impostor scores, so it cannot authenticate; train it again "
                "with this version of artauth, into another --out or with --overwrite"
            )
        return _load_authentication_calibration(self.bundle)

    def preprocess_image(self, reader: ImageReader) -> RgbArray:
        """Return the image resized to the model's input, of shape (input_size, input_size, 3)."""
        manifest = self.bundle.manifest
        pixels = reader.read(manifest.input_size, manifest.input_size)
        return normalize_compression(pixels, manifest.jpeg_quality)

    def compute_logits(self, pixels: RgbArray) -> Scores:
        """Return the calibrated logits of a preprocessed batch, of shape (images, artists)."""
        manifest = self.bundle.manifest
        scores = self.run_graph(pixels)[0][:, : len(manifest.labels)]
        return np.asarray(scores / manifest.calibration.temperature)

    def read_picture(self, image_id: str) -> bytes | None:
        """Return a JPEG of a training image, or None if the bundle has none under `image_id`."""
        if (index := _load_training_index(self.bundle).indices_by_id.get(image_id)) is None:
            return None
        return read_pictures(self.bundle, get_pictures_file(index)).get(index)

    def find_label(self, artist: str) -> int:
        """Return the class index of `artist`, whatever its case, accents and separators."""
        labels = self.bundle.manifest.labels
        keys, key = [normalize_label(label) for label in labels], normalize_label(artist)
        if key in keys:
            return keys.index(key)
        similar_keys = [other for other in keys if key and key in other]
        similar_keys = similar_keys or difflib.get_close_matches(key, keys, cutoff=0)
        names = ", ".join(labels[keys.index(other)] for other in similar_keys[:CANDIDATE_COUNT])
        raise InputError(f"the model has no artist {artist!r:.80}; the closest names are {names}")

    def build_attribution(
        self,
        image_id: str,
        outputs: Scores,
        content: Collection[str],
        neighbors: Sequence[Neighbor],
        match_index: int | None,
        candidate_count: int | None = CANDIDATE_COUNT,
    ) -> Attribution:
        """Return the result for one image.

        `content` comes from `classify_content`, and `match_index` from `find_training_match`.
        """
        manifest = self.bundle.manifest
        decision = manifest.decision_rule.decide_image(outputs, content)
        ranking = np.argsort(-outputs[: len(manifest.labels)], kind="stable")
        candidates = [
            Candidate(artist=manifest.labels[index], probability=decision.probabilities[index])
            for index in ranking[:candidate_count]
        ]
        training_match = None
        if match_index is not None:
            record = self.training_images[match_index]
            training_match = TrainingSetMatch.model_validate(record.model_dump())
        notes = []
        if Content.MONOCHROME in content and Content.BLANK not in content:
            notes.append("the image is monochrome, so the evidence of colour is missing")
        if not manifest.imitation_count:
            notes.append("no imitations were tested, so a copy or forgery can pass")
        return Attribution(
            image=image_id,
            artist=None if decision.reason else candidates[0].artist,
            reason=decision.reason and decision.reason.value,
            candidates=candidates,
            unknown_probability=decision.unknown_probability,
            notes=notes,
            nearest=[*neighbors],
            learnt=training_match,
        )

    def find_neighbors(self, embedding: NDArray[np.float32], count: int) -> list[Neighbor]:
        """Return the `count` training images of the highest cosine similarity to `embedding`."""
        if not count:
            return []
        records = self.training_images
        similarities = (_load_embeddings(self.bundle) @ embedding).clip(-1, 1)
        return [
            Neighbor(**records[index].model_dump(), similarity=similarities[index])
            for index in np.argsort(-similarities)[:count]
        ]

    def find_training_match(self, pixels: RgbArray) -> int | None:
        """Return the index in `training_images` of this image, if the model was fitted to it.

        A resized or slightly cropped copy also matches.
        """
        index = _load_training_index(self.bundle)
        hash_index = find_nearest_hash(compute_gray_thumbnail(pixels), index.hashes)
        return None if hash_index is None else index.hashed_indices[hash_index]


class _TrainingIndex(NamedTuple):
    """All `records`, and the indices and perceptual hashes of those in the training set."""

    records: list[TrainingImageRecord]
    indices_by_id: dict[str, int]
    hashed_indices: list[int]
    hashes: PerceptualHashes


# These are cached per process, because each Ray task unpickles a new model.
@cached(LRUCache(_MAX_CACHED_MODELS), key=attrgetter("checksum"), condition=Condition())
def _load_training_index(bundle: Bundle[ArtistManifest]) -> _TrainingIndex:
    records = read_records(bundle, TRAINING_IMAGES_FILE)
    indices = [index for index, record in enumerate(records) if record.in_training_set]
    hashes = stack_hashes(bytes.fromhex(records[index].perceptual_hash) for index in indices)
    indices_by_id = {record.image: index for index, record in enumerate(records)}
    return _TrainingIndex(records, indices_by_id, indices, hashes)


@cached(LRUCache(_MAX_CACHED_MODELS), key=attrgetter("checksum"), condition=Condition())
def _load_embeddings(bundle: Bundle[ArtistManifest]) -> NDArray[np.float32]:
    tensors = safetensors.numpy.load(bundle.read_file(EMBEDDINGS_FILE))
    return tensors["embeddings"].astype(np.float32)


@cached(LRUCache(_MAX_CACHED_MODELS), key=attrgetter("checksum"), condition=Condition())
def _load_authentication_calibration(bundle: Bundle[ArtistManifest]) -> AuthenticationCalibration:
    return AuthenticationCalibration.model_validate_json(bundle.read_file(AUTHENTICATION_FILE))
