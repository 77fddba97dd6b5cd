"""Sample the training tiles of each image, and store their pixels or their backbone features."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NotRequired

import numpy as np
from numpy.typing import NDArray

from artauth.canvas.schemas import CanvasSetting, Corners
from artauth.datasets.records import ImageRecord
from artauth.distributed.run import Run
from artauth.distributed.stage import (
    SkippedResult,
    Stage,
    StageResult,
    create_exclusion_result,
    process_images,
)
from artauth.imaging.reader import RgbArray
from artauth.io.arrays import read_arrays, write_arrays
from artauth.io.storage import StoragePath
from artauth.tiles.selection import TileSelection
from artauth.tiles.settings import Tiling
from artauth.tiles.sharding import DECODED_BYTES_PER_SECOND, TileSelector, scan_large_images
from artauth.tiles.training.regions import compute_label_masks

EXAMPLES_KEY = "examples"
"""The array of a part that has the pixels of one tile of each labeled image."""

_ENLARGEMENT_QUANTILE = 0.9


class LabeledImage(NamedTuple):
    """The unit of cross-validation: an image, or the regions of an image that have one label."""

    image: ImageRecord
    label: str


class SamplingResult(StageResult):
    """Each class of one image with its number of stored `tiles`, in the order of storage.

    `canvas` is absent or null if the image was used whole.
    """

    tiles: list[tuple[str, int]]
    canvas: NotRequired[Corners | None]
    enlargement: NotRequired[float]


@dataclass(frozen=True)
class TileSamples:
    """The stored tiles of one tiling. `row_ranges` index the concatenated arrays of `paths`.

    `canvases` has the corners of each cropped image. `enlargement` is a high quantile of the
    factors by which the images were resampled.
    """

    paths: list[StoragePath]
    row_ranges: dict[LabeledImage, range]
    canvases: dict[ImageRecord, Corners]
    enlargement: float

    @property
    def tile_count(self) -> int:
        return sum(map(len, self.row_ranges.values()))

    def compute_image_indices(self, images: Sequence[LabeledImage]) -> NDArray[np.intp]:
        """Return the index in `images` of each stored tile's image, or -1 if it is not there."""
        image_indices = np.full(self.tile_count, -1)
        for index, image in enumerate(images):
            image_indices[self.row_ranges[image]] = index
        return image_indices


def read_encoded_tiles(paths: Iterable[StoragePath]) -> NDArray[Any]:
    """Return the pixels or features of the tiles stored in `paths`, concatenated."""
    return np.concatenate([read_arrays(path)["values"] for path in paths])


@dataclass(frozen=True)
class TileSampler:
    """Samples up to `max_tiles` per labeled image, resizes them to `input_size`, and encodes them.

    `class_by_label` maps each label as written, and `UNMARKED`, to its class. A label that it lacks
    is not sampled.
    """

    input_size: int
    max_tiles: int
    seed: int
    class_by_label: Mapping[str, str]
    encode_tiles: Callable[[RgbArray], NDArray[Any]]
    seconds_per_tile: float
    canvas: CanvasSetting

    def sample_images(
        self, run: Run, images: Sequence[ImageRecord], tiling: Tiling, *, gpu: bool
    ) -> TileSamples:
        """Store the samples of all `images`, reusing those that an interrupted run stored."""
        directory = run.state_directory / "samples"
        settings = {**run.record.settings}
        del settings["file_names"]  # It does not affect the samples.
        if settings["canvas"] is None:
            del settings["canvas"]
        stage: Stage[SamplingResult] = Stage(
            run,
            "Sampling tiles",
            (asdict(tiling), settings),
            list_outputs=lambda results: {directory / item["part"] for item in results.values()},
        )
        pending = stage.list_pending_images(images)
        selector = scan_large_images(run, pending, TileSelector(tiling, self.canvas)).selector
        encoding_seconds = self.max_tiles * self.seconds_per_tile
        results = stage.process_pending_images(
            images,
            partial(self._process_batch, selector, directory),
            lambda image: image.byte_count / DECODED_BYTES_PER_SECOND + encoding_seconds,
            gpu=gpu,
        )
        # Order by image id. A part's name changes when its images are copied, and ordering by it
        # would change the trained model.
        images_by_part = defaultdict(list)
        for image in sorted(results, key=lambda image: image.id):
            images_by_part[results[image]["part"]].append(image)
        row_ranges, start = {}, 0
        for image in chain.from_iterable(images_by_part.values()):
            for label, tile_count in results[image]["tiles"]:
                row_ranges[LabeledImage(image, label)] = range(start, start + tile_count)
                start += tile_count
        factors = [result["enlargement"] for result in results.values() if "enlargement" in result]
        return TileSamples(
            [directory / part for part in images_by_part],
            row_ranges,
            {
                image: canvas
                for image, result in results.items()
                if (canvas := result.get("canvas"))
            },
            float(np.quantile(factors or [1], _ENLARGEMENT_QUANTILE)),
        )

    def _process_batch(
        self, selector: TileSelector, directory: StoragePath, part: str, images: list[ImageRecord]
    ) -> list[SamplingResult | SkippedResult]:
        """Write the encoded tiles of `images` to one file named `part`."""
        arrays: list[NDArray[Any]] = []
        examples: list[RgbArray] = []

        def process_selection(
            image: ImageRecord, selection: TileSelection
        ) -> SamplingResult | SkippedResult:
            if not (sampled := self._sample_tiles(image, selection)):
                return create_exclusion_result(
                    f"the image has no tile to train on ({selection.rule})"
                )
            arrays.extend(map(self.encode_tiles, sampled.values()))
            examples.extend(tiles[len(tiles) // 2].copy() for tiles in sampled.values())
            return SamplingResult(
                tiles=[(name, len(tiles)) for name, tiles in sampled.items()],
                canvas=selection.scaled_image.location.canvas,
                enlargement=selection.scaled_image.enlargement,
            )

        results = process_images(
            images,
            lambda image: selector.apply_to_selection(image, partial(process_selection, image)),
        )
        if arrays:
            write_arrays(
                directory / part,
                {"values": np.concatenate(arrays), EXAMPLES_KEY: np.stack(examples)},
            )
        return results

    def _sample_tiles(self, image: ImageRecord, selection: TileSelection) -> dict[str, RgbArray]:
        """Return a random sample of tiles for each class that occurs in `image`."""
        rng = np.random.default_rng(self.seed)
        sampled = {}
        for class_name, tile_mask in self._compute_class_masks(image, selection).items():
            indices = np.sort(rng.permutation(np.flatnonzero(tile_mask))[: self.max_tiles])
            pixels = np.stack([*selection.read_tiles(selection.tiles[indices], self.input_size)])
            sampled[class_name] = pixels
        return sampled

    def _compute_class_masks(
        self, image: ImageRecord, selection: TileSelection
    ) -> dict[str, NDArray[np.bool_]]:
        """Return a non-empty mask over `selection.tiles` for each class that can be sampled."""
        tiles = selection.tiles
        if image.regions:  # Every nonblank tile of a region is eligible, whatever its entropy.
            region_masks = compute_label_masks(image, image.regions, selection)
            label_masks = {label: mask & ~tiles["blank"] for label, mask in region_masks.items()}
        else:
            label_masks = {str(image.label): tiles["kept"]}
        class_masks: dict[str, NDArray[np.bool_]] = {}
        for label, mask in label_masks.items():
            if label in self.class_by_label and mask.any():
                class_name = self.class_by_label[label]
                class_masks[class_name] = mask | class_masks.get(class_name, False)
        return class_masks
