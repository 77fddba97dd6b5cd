"""The workers of `artauth map`, which score shards of large images and write each image's map."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, NotRequired

import numpy as np
import pyarrow as pa
import tifffile

from artauth.canvas.schemas import Corners
from artauth.datasets.records import ImageRecord
from artauth.distributed.stage import SkippedResult, StageResult, process_images
from artauth.distributed.units import is_finished
from artauth.errors import MissingScaleError, UnreadableImageError
from artauth.imaging.decoding import open_image
from artauth.imaging.encoding import encode_png
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.arrays import read_arrays, write_arrays
from artauth.io.storage import StoragePath, compute_key
from artauth.reports.html import encode_jpeg_uri
from artauth.tiles.export import create_tile_table, write_tile_tables
from artauth.tiles.mapping.heatmap import Heatmap
from artauth.tiles.mapping.model import TileScores
from artauth.tiles.mapping.predictor import TilePrediction, TilePredictor
from artauth.tiles.mapping.regions import Polygon
from artauth.tiles.mapping.rendering import append_legend, write_overlay_pyramid
from artauth.tiles.scaled_image import LowResolutionError
from artauth.tiles.selection import TileSelection
from artauth.tiles.sharding import BandScanResult, TileSelector

SHARD_SECONDS = 30
MAX_PNG_MAP_PIXELS = 50_000_000
"""The map of an image with more pixels is a pyramidal TIFF."""

_MAX_MAP_SIZE = 2048
_PREVIEW_SIZE = 900
_MAX_TILED_FILE_SHARDS = 256
_MAX_STREAMED_FILE_SHARDS = 8
"""Each shard of a file without tiles decodes all of it, so more shards would only add work."""

_SCORE_KEYS = ("raw", "strangeness")
"""The stored names of the first two fields of `TileScores`."""


class MapResult(StageResult):
    """The fields of one image's `MapRow`. Without a probability, it has no map and no regions.

    `picture` and `tinted` are the report's preview and overlay, as data URIs. `regions` has the
    JSON of each `RegionScore`.
    """

    reason: str | None
    probability: NotRequired[float | None]
    probabilities: NotRequired[dict[str, float] | None]
    canvas: NotRequired[Corners | None]
    painting_count: NotRequired[int]
    regions: NotRequired[list[str]]
    map: NotRequired[str]
    values: NotRequired[str]
    picture: NotRequired[str]
    tinted: NotRequired[str]


class TileShard(NamedTuple):
    """One of `shard_count` equal, consecutive ranges of a large image's nonblank tiles.

    `tile_count` and `estimated_seconds` also count the shard's fraction of the blank tiles.
    """

    image: ImageRecord
    shard_index: int
    shard_count: int
    tile_count: int
    estimated_seconds: float
    scores_path: StoragePath


def plan_shards(
    band_scan: BandScanResult, seconds_per_tile: float, directory: StoragePath
) -> list[TileShard]:
    """Split the inference on each large image into shards of about `SHARD_SECONDS`."""
    shards = []
    for image, (grid, _, location) in band_scan.layouts.items():
        seconds = grid.width * grid.height / grid.stride**2 * seconds_per_tile
        has_bands = image.key in band_scan.selector.scan_paths
        max_count = _MAX_TILED_FILE_SHARDS if has_bands else _MAX_STREAMED_FILE_SHARDS
        count = min(max_count, math.ceil(seconds / SHARD_SECONDS))
        corners = location.canvas or ()
        for index in range(count):
            tile_count = len(range(index, len(grid), count))
            scores_path = directory / compute_key(image.key, index, count, *corners)
            shards.append(TileShard(image, index, count, tile_count, seconds / count, scores_path))
    return shards


@dataclass(frozen=True)
class MapWorker:
    """Adds caching and output files to `predictor`. Images in `report_ids` also get previews."""

    output_directory: StoragePath
    selector: TileSelector
    predictor: TilePredictor
    shards: list[TileShard]
    report_ids: frozenset[str]
    regions: Sequence[Polygon]

    def write_shard_scores(self, shard: TileShard) -> None:
        """Write the scores of the shard's tiles to `shard.scores_path`."""

        def score_tiles(selection: TileSelection) -> TileScores:
            tiles = np.array_split(selection.nonblank_tiles, shard.shard_count)[shard.shard_index]
            return self.predictor.model.score_tiles(selection, tiles)

        with suppress(UnreadableImageError):  # `process_batch` reads it again, and reports it.
            scores = self.selector.apply_to_selection(shard.image, score_tiles)
            write_arrays(shard.scores_path, dict(zip(_SCORE_KEYS, scores[:2], strict=True)))

    def process_batch(
        self, part: str, images: list[ImageRecord]
    ) -> list[MapResult | SkippedResult]:
        """Write the maps of `images`, with one table named `part`, and return their results."""
        tables = []

        def process_image(image: ImageRecord) -> MapResult:
            result, table = open_image(image.file, partial(self._map_image, image))
            if table is not None:
                tables.append(table)
            return result

        results = process_images(images, process_image)
        write_tile_tables(self.output_directory, part, tables)
        return results

    def _read_cached_scores(self, image: ImageRecord) -> TileScores | None:
        """Return the scores of all shards of `image`, or None if it has none or lacks any."""
        paths = [shard.scores_path for shard in self.shards if shard.image == image]
        if not paths or not is_finished(paths):
            return None
        return TileScores.from_shards(
            TileScores(*(arrays[key] for key in _SCORE_KEYS)) for arrays in map(read_arrays, paths)
        )

    def _map_image(
        self, image: ImageRecord, reader: ImageReader
    ) -> tuple[MapResult, pa.Table | None]:
        """Predict one image and write its map. Return its result and its rows of `tiles/`."""
        location = self.selector.locate_painting(image, reader)
        try:
            scaled_image = self.selector.scale_image(image, reader, location)
        except (
            MissingScaleError,
            LowResolutionError,
        ) as error:  # The file is valid: do not skip it.
            prediction = TilePrediction.from_location(image.id, reader, location, str(error))
            is_shown = image.id in self.report_ids and isinstance(error, LowResolutionError)
            return self._create_result(
                prediction, _read_preview(reader) if is_shown else None
            ), None
        selection = self.selector.select_tiles(image, scaled_image)
        cached_scores = self._read_cached_scores(image)
        prediction = self.predictor.predict_selection(
            image.id, selection, self.regions, cached_scores
        )
        preview = None
        if image.id in self.report_ids:
            preview = _read_preview(reader) if location.canvas else selection.preview
        result = self._create_result(prediction, preview)
        if (heatmap := prediction.heatmap) is None:
            return result, None

        result["map"], result["values"] = self._write_map_files(image, prediction, heatmap, reader)
        if preview is not None:
            result["tinted"] = encode_jpeg_uri(self._render_map(prediction, heatmap, preview))
        tile_probabilities = np.full(len(selection.tiles), np.nan)
        tile_probabilities[~selection.tiles["blank"]] = prediction.tile_probabilities
        return result, create_tile_table(image.id, selection, probability=tile_probabilities)

    @staticmethod
    def _create_result(prediction: TilePrediction, preview: RgbArray | None) -> MapResult:
        result = MapResult(
            reason=prediction.reason,
            probability=prediction.probability,
            probabilities=prediction.probabilities,
            canvas=prediction.canvas,
            painting_count=prediction.painting_count,
            regions=[region.model_dump_json() for region in prediction.regions],
        )
        if preview is not None:
            result["picture"] = encode_jpeg_uri(prediction.draw_outlines(preview))
        return result

    def _render_map(
        self, prediction: TilePrediction, heatmap: Heatmap, pixels: RgbArray
    ) -> RgbArray:
        """Return `heatmap` over `pixels`, with the outlines of `prediction` and a legend."""
        overlay = prediction.draw_outlines(heatmap.render_overlay(pixels))
        return append_legend(overlay, self.predictor.target)

    def _write_map_files(
        self, image: ImageRecord, prediction: TilePrediction, heatmap: Heatmap, reader: ImageReader
    ) -> tuple[str, str]:
        """Write the overlay and the float32 values. Return their paths in the output directory."""
        width, height = reader.compute_fit_size(_MAX_MAP_SIZE)
        if reader.width * reader.height <= MAX_PNG_MAP_PIXELS:
            map_name = f"maps/{image.stem}.png"
            overlay = self._render_map(prediction, heatmap, reader.read(width, height))
            (self.output_directory / map_name).write(encode_png(overlay))
        else:
            map_name = f"maps/{image.stem}.tif"
            with (self.output_directory / map_name).write_atomically() as temporary_path:
                write_overlay_pyramid(temporary_path, heatmap, reader)
        values_name = f"maps/{image.stem}-values.tif"
        with (self.output_directory / values_name).write_atomically() as temporary_path:
            values = heatmap.rasterize(width, height)
            tifffile.imwrite(temporary_path, values, compression="zlib", maxworkers=1)
        return map_name, values_name


def _read_preview(reader: ImageReader) -> RgbArray:
    return reader.read_within(_PREVIEW_SIZE)
