"""Score tiles with a trained tile model, on ONNX Runtime. Imports neither torch nor Ray."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from artauth.imaging.reader import Box
from artauth.models.calibration import Probabilities
from artauth.models.gpu_runner import BATCH_SIZES
from artauth.models.novelty import NOVELTY_FILE, NoveltyDetector
from artauth.models.onnx_model import OnnxModel
from artauth.tiles.manifest import TileManifest
from artauth.tiles.mapping.patches import Logits
from artauth.tiles.selection import Tiles, TileSelection
from artauth.tiles.settings import CNN_OUTPUT_STRIDE, Tiling

_SHARED_AREA_SIZE = 768
_CPU_BATCH_SIZE = 2
_GPU_SPEEDUP = 50
_CORE_SECONDS_PER_TILE = {"cnn": 0.001, "backbone": 0.12}


class TileScores(NamedTuple):
    """Uncalibrated `outputs`, (tile, output), and each tile's novelty score, whose limit is 1.

    `patch_logits` is (tile, row, column). It is None if the model has no patch head, or if the
    image is too large for memory, in which case its tiles are already a fine map.
    """

    outputs: Probabilities
    novelty_scores: NDArray[np.float64]
    patch_logits: Logits | None = None

    @classmethod
    def from_shards(cls, shards: Iterable[Self]) -> Self:
        """Return the concatenation of the `shards` of a large image."""
        outputs, novelty_scores, _ = zip(*shards, strict=True)
        return cls(np.concatenate(outputs), np.concatenate(novelty_scores))


class _BatchOutputs(NamedTuple):
    """The network's (tile, output) `logits` and (tile, feature) `features` for some tiles."""

    tile_indices: slice | list[int]
    logits: NDArray[Any]
    features: NDArray[Any]
    patch_logits: Logits | None = None


class TileModel(OnnxModel[TileManifest]):
    """A trained tile classifier."""

    @property
    def seconds_per_tile(self) -> float:
        """The approximate inference time, on one core or on the GPU."""
        core_seconds = _CORE_SECONDS_PER_TILE[self.bundle.manifest.architecture]
        return core_seconds / _GPU_SPEEDUP if self.gpu else core_seconds

    def get_tiling(self, stride: int | None = None) -> Tiling:
        """Return the tiling that the model was trained with, with `stride` if that is not None."""
        tiling = self.bundle.manifest.tiling
        return tiling if stride is None else replace(tiling, stride=stride)

    def load_novelty_detector(self) -> NoveltyDetector:
        """Return the model's out-of-distribution detector, which each process reads once."""
        return _read_novelty_detector(self)

    def score_tiles(self, selection: TileSelection, tiles: Tiles) -> TileScores:
        """Run the network on some `tiles` of `selection`, which must be sorted by y."""
        manifest, novelty = self.bundle.manifest, self.load_novelty_detector()
        outputs = np.zeros((len(tiles), len(manifest.image_calibration)))
        novelty_scores = np.zeros(len(tiles))
        run_network = (
            self._infer_shared_areas
            if manifest.architecture == "cnn"
            else self._infer_separate_tiles
        )
        patch_batches = []
        for tile_indices, logits, features, patch_logits in run_network(selection, tiles):
            outputs[tile_indices] = expit(logits)
            novelty_scores[tile_indices] = novelty.compute_novelty_score(features)
            if patch_logits is not None and selection.scaled_image.fits_in_memory:
                patch_batches.append(patch_logits)
        return TileScores(
            outputs, novelty_scores, np.concatenate(patch_batches) if patch_batches else None
        )

    def _infer_separate_tiles(
        self, selection: TileSelection, tiles: Tiles
    ) -> Iterator[_BatchOutputs]:
        """Run the network on each tile separately, in batches."""
        batch_size = BATCH_SIZES[-1] if self.gpu else _CPU_BATCH_SIZE
        tile_pixels = selection.read_tiles(tiles, self.bundle.manifest.input_size)
        for index, batch in enumerate(batched(tile_pixels, batch_size, strict=False)):
            logits, features, *patch_logits = self.run_graph(np.stack(batch))
            tile_indices = slice(index * batch_size, (index + 1) * batch_size)
            yield _BatchOutputs(tile_indices, logits[..., 0, 0], features[..., 0, 0], *patch_logits)

    def _infer_shared_areas(
        self, selection: TileSelection, tiles: Tiles
    ) -> Iterator[_BatchOutputs]:
        """Run the CNN once on each area of nearby tiles that share their convolutions.

        Tiles share them if their offsets differ by multiples of `CNN_OUTPUT_STRIDE`.
        """
        size, stride = selection.scaled_image.grid.size, CNN_OUTPUT_STRIDE
        indices_by_area = defaultdict(list)
        for index, (x, y) in enumerate(tiles[["x", "y"]].tolist()):
            area_key = y // _SHARED_AREA_SIZE, x // _SHARED_AREA_SIZE, y % stride, x % stride
            indices_by_area[area_key].append(index)
        groups = list(indices_by_area.values())
        boxes = [_compute_bounding_box(tiles[tile_indices], size) for tile_indices in groups]
        area_pixels = selection.scaled_image.read_boxes(boxes)
        for tile_indices, box, pixels in zip(groups, boxes, area_pixels, strict=True):
            if self.gpu:  # A constant input shape keeps cuDNN's plans. No tile covers the padding.
                padding = [(0, _SHARED_AREA_SIZE + size - length) for length in pixels.shape[:2]]
                pixels = np.pad(pixels, [*padding, (0, 0)])
            logits, features = self.run_graph(np.ascontiguousarray(pixels[None]))
            rows = (tiles["y"][tile_indices] - box.y) // stride
            columns = (tiles["x"][tile_indices] - box.x) // stride
            yield _BatchOutputs(
                tile_indices, logits[0, :, rows, columns], features[0, :, rows, columns]
            )


def _compute_bounding_box(tiles: Tiles, tile_size: int) -> Box:
    x, y = tiles["x"], tiles["y"]
    return Box(int(x.min()), int(y.min()), int(np.ptp(x)) + tile_size, int(np.ptp(y)) + tile_size)


@lru_cache(maxsize=4)
def _read_novelty_detector(model: TileModel) -> NoveltyDetector:
    return NoveltyDetector.from_bytes(model.bundle.read_file(NOVELTY_FILE))
