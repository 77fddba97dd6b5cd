"""A crack model on ONNX Runtime: crack maps, codes, embeddings and local features."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from itertools import batched, product
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.features.keypoints import WindowSelector, detect_keypoints
from artauth.craquelure.filters import FloatArray, GrayArray
from artauth.craquelure.settings import Recipe
from artauth.features.sift import FEATURE_DTYPE
from artauth.features.sift import Features as Features
from artauth.features.vocabulary import VOCABULARY_FILE, Vocabulary
from artauth.io.storage import PathOrUri
from artauth.models.bundle import Bundle, Manifest
from artauth.models.onnx_model import OnnxModel
from artauth.models.session import Session, get_shared_session

CLASSIFIER_FILE = "lines.onnx"
"""The shipped manifest does not list it, since registries store that manifest's checksum."""
DECODER_FILE = "decoder.onnx"
DEFAULT_MODEL_DIRECTORY = Path(__file__).parent / "shipped"
SIZE_MULTIPLE = 8
"""The height and width of a network's input must be multiples of this."""

_TILE_SIZE = 1024
_TILE_MARGIN = 80
_MIN_PYRAMID_SIDE = 200
_WARM_UP_SIDE = 64


class CrackManifest(Manifest):
    """An autoencoder whose code has one cell per `stride` pixels, and its training history."""

    kind: Literal["cracks"] = "cracks"
    recipe: Recipe
    stride: int
    history: list[dict[str, float]]


class CrackModelOutput(NamedTuple):
    """The network's outputs for an image or a tile.

    Attributes:
        cracks: The probability of a crack from 0 to 255, of shape (height, width).
        code: The bottleneck, of shape (channels, rows, columns).
        embedding: A unit vector that describes the texture of the cracks.
    """

    cracks: GrayArray
    code: NDArray[np.float16]
    embedding: NDArray[np.float32]


class CrackModel(OnnxModel[CrackManifest]):
    """A trained crack model. Each of its `threads` runs one tile of an image."""

    allows_float16 = False  # The verdict thresholds and stored fingerprints assume float32.
    session_thread_count = 1

    @classmethod
    def open(cls, address: PathOrUri | None = None, *, threads: int = 1, gpu: bool = False) -> Self:
        """Open the bundle at the path or URI `address`, or by default the shipped model."""
        bundle = Bundle.open(address, CrackManifest) if address else _open_default_bundle()
        return cls(bundle, threads, gpu)

    def warm_up(self) -> None:
        """Load the graphs and the vocabulary, and run the network once without `run_batch`."""
        self.load_session()(np.zeros((1, _WARM_UP_SIDE, _WARM_UP_SIDE), np.uint8))
        self._load_classifier()
        _load_vocabulary(self)

    def predict_cracks(self, gray: GrayArray, *, with_code: bool = False) -> CrackModelOutput:
        """Run the network on an image of any size, in overlapping tiles.

        Without `with_code`, the result's `code` has only its first channel.
        """
        height, width = gray.shape
        padded = np.pad(gray, [(0, -side % SIZE_MULTIPLE) for side in gray.shape], "symmetric")
        tops, lefts = (range(0, side, _TILE_SIZE) for side in padded.shape)
        predict_tile = partial(self._predict_tile, padded, with_code=with_code)
        with ThreadPoolExecutor(self.threads) as pool:
            map_tiles = pool.map if self.threads > 1 else map
            tiles = list(map_tiles(predict_tile, product(tops, lefts)))
        rows = list(batched(tiles, len(lefts), strict=True))
        cracks = np.block([[tile.cracks for tile in row] for row in rows])
        code = np.block([[tile.code for tile in row] for row in rows])
        embedding = np.sum([tile.embedding * tile.cracks.size for tile in tiles], axis=0)
        embedding /= np.linalg.norm(embedding) + 1e-9
        return CrackModelOutput(cracks[:height, :width], code, embedding)

    def classify_lines(self, crops: GrayArray) -> FloatArray:
        """Return the log-odds that each of `crops` shows craquelure, and not drawn lines or paint.

        `crops` has the shape (n, `CLASSIFIER_CROP_SIZE`, `CLASSIFIER_CROP_SIZE`).
        """
        return np.asarray(self._load_classifier()(crops)[0], np.float32)

    def rebuild(self, code: NDArray[np.floating]) -> GrayArray:
        """Decode a stored `code` to its crack map, with sides rounded up to `SIZE_MULTIPLE`."""
        probabilities = self.run_graph(code[None].astype(np.float32), DECODER_FILE)[0][0]
        return _quantize_probabilities(probabilities)

    def extract_features(
        self,
        gray: GrayArray,
        scale: float,
        *,
        enhance_cracks: bool = True,
        select_windows: WindowSelector = list,
    ) -> Features:
        """Return the features of `gray` resized by `scale`. See `detect_keypoints`."""
        keypoints = detect_keypoints(
            gray,
            scale,
            threads=self.threads,
            enhance_cracks=enhance_cracks,
            select_windows=select_windows,
        )
        features = np.empty(len(keypoints.frames), FEATURE_DTYPE)
        features["frame"], features["window"] = keypoints.frames, keypoints.window_indices
        features["code"] = _load_vocabulary(self).encode_descriptors(keypoints.descriptors)
        return features

    def extract_pyramid_features(self, gray: GrayArray) -> Features:
        """Return the features at scales 1, 1/2, 1/4 and so on, to match lower resolutions too."""
        levels, scale = [self.extract_features(gray, 1)], 0.5
        while scale * min(gray.shape) >= _MIN_PYRAMID_SIDE:
            level = self.extract_features(gray, scale)
            level["window"] += levels[-1]["window"].max(initial=-1) + 1
            levels.append(level)
            scale /= 2
        return np.concatenate(levels)

    def _load_classifier(self) -> Session:
        """Return the bundle's line classifier, or the shipped one if the bundle lists none."""
        if CLASSIFIER_FILE in self.bundle.manifest.files:
            return self.load_session(CLASSIFIER_FILE)
        read_graph = (DEFAULT_MODEL_DIRECTORY / CLASSIFIER_FILE).read_bytes
        return get_shared_session(CLASSIFIER_FILE, read_graph, threads=1, gpu=self.gpu)

    def _predict_tile(
        self, padded: GrayArray, origin: tuple[int, int], *, with_code: bool
    ) -> CrackModelOutput:
        """Run the tile at the (top, left) `origin` with a margin, and crop the margin off."""
        top, left = origin
        input_top, input_left = max(0, top - _TILE_MARGIN), max(0, left - _TILE_MARGIN)
        extent = _TILE_SIZE + _TILE_MARGIN
        pixels = padded[input_top : top + extent, input_left : left + extent]
        (probabilities,), (code,), (embedding,) = self.run_graph(np.ascontiguousarray(pixels[None]))

        offsets = top - input_top, left - input_left
        stride = self.bundle.manifest.stride
        pixel_slices = (slice(offset, offset + _TILE_SIZE) for offset in offsets)
        cell_slices = (
            slice(offset // stride, (offset + _TILE_SIZE) // stride) for offset in offsets
        )
        channels = slice(None if with_code else 1)
        return CrackModelOutput(
            _quantize_probabilities(probabilities[*pixel_slices]),
            code[channels, *cell_slices].astype(np.float16),
            embedding,
        )


def group_by_window(features: Features) -> list[Features]:
    """Return the features of each window, by window index. The list is never empty."""
    boundaries = np.arange(1, features["window"].max(initial=0) + 1)
    return np.split(features, np.searchsorted(features["window"], boundaries))


def compute_crack_fraction(cracks: GrayArray) -> float:
    """Return the fraction of a crack map's pixels with a probability above one half."""
    return round(float((cracks > 127).mean()), 5)


def _quantize_probabilities(probabilities: NDArray[Any]) -> GrayArray:
    return np.asarray(probabilities * 255 + 0.5, np.uint8)


@cache
def _open_default_bundle() -> Bundle[CrackManifest]:
    return Bundle.open(DEFAULT_MODEL_DIRECTORY, CrackManifest)


@lru_cache(maxsize=2)
def _load_vocabulary(model: CrackModel) -> Vocabulary:
    return Vocabulary.from_bytes(model.bundle.read_file(VOCABULARY_FILE))
