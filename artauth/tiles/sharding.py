"""Scan a large image in bands on several workers, and select tiles from the cached scans."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from artauth.canvas.schemas import CanvasLocation, CanvasSetting
from artauth.datasets.records import ImageRecord
from artauth.distributed.executor import Executor
from artauth.distributed.partitioning import partition_by_cost
from artauth.distributed.run import Run
from artauth.distributed.units import select_pending_units
from artauth.errors import UnreadableImageError
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import ImageReader
from artauth.io.arrays import read_arrays, write_arrays
from artauth.io.storage import StoragePath, compute_key
from artauth.tiles.entropy import EntropyScan, merge_scans, scan_entropy
from artauth.tiles.grid import Grid
from artauth.tiles.scaled_image import WHOLE_IMAGE, ScaledImage, locate_painting
from artauth.tiles.selection import TileSelection, select_tiles
from artauth.tiles.settings import Tiling

BAND_DIRECTORY_NAME = "bands"
MAX_BAND_PIXELS = 130e6
DECODED_BYTES_PER_SECOND = 20e6
"""The approximate rate at which one core decodes and scans an image file."""

_SCANNED_PIXELS_PER_SECOND = 120e6
_MIN_BAND_COUNT = 4
_HEADERS_PER_BATCH = 64
_MAX_PHOTO_BYTES = 50e6
_PHOTO_SUFFIXES = {
    ".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".heif", ".jp2", ".bmp", ".gif",
}  # fmt: skip


class LargeImageLayout(NamedTuple):
    """An image that does not fit in memory: its grid, its file's tile height, and its canvas."""

    grid: Grid
    file_tile_height: int | None
    location: CanvasLocation


class Band(NamedTuple):
    """A range of pixel rows of a scaled image. `tile_count` counts the tiles that start in it."""

    image: ImageRecord
    top: int
    bottom: int
    tile_count: int
    scan_path: StoragePath


@dataclass(frozen=True)
class TileSelector:
    """Opens images and selects their tiles.

    `scan_paths` has the cached bands of large images, and `locations` their canvases, by image key.
    """

    tiling: Tiling
    canvas: CanvasSetting = "off"
    max_enlargement: float = math.inf
    scan_paths: dict[str, list[StoragePath]] = field(default_factory=dict)
    locations: dict[str, CanvasLocation] = field(default_factory=dict)

    def locate_painting(self, image: ImageRecord, reader: ImageReader) -> CanvasLocation:
        """Return the location of the canvas of `image`, which `reader` has open."""
        cached_location = self.locations.get(image.key)
        return cached_location or locate_painting(reader, image, self.tiling, self.canvas)

    def scale_image(
        self, image: ImageRecord, reader: ImageReader, location: CanvasLocation | None = None
    ) -> ScaledImage:
        """Return the canvas of `image` at the tiling's scale, locating it unless it is given."""
        location = location or self.locate_painting(image, reader)
        return ScaledImage.from_reader(reader, image, self.tiling, location, self.max_enlargement)

    def select_tiles(self, image: ImageRecord, scaled_image: ScaledImage) -> TileSelection:
        """Return the selection of `scaled_image`, using any cached bands of `image`."""
        scan = None
        if paths := self.scan_paths.get(image.key):
            band_scans = (EntropyScan(**read_arrays(path)) for path in paths)
            scan = merge_scans(band_scans, scaled_image.grid)
        return select_tiles(scaled_image, self.tiling.min_tiles, scan)

    def apply_to_selection[Result](
        self, image: ImageRecord, callback: Callable[[TileSelection], Result]
    ) -> Result:
        """Return the result of `callback` on the image's selection, while the image is open."""

        def select_and_apply(reader: ImageReader) -> Result:
            return callback(self.select_tiles(image, self.scale_image(image, reader)))

        return open_image(image.file, select_and_apply)


class BandScanResult(NamedTuple):
    """The result of `scan_large_images`. `computed_count` of `band_count` bands were not cached."""

    selector: TileSelector
    layouts: dict[ImageRecord, LargeImageLayout]
    band_count: int
    computed_count: int


def scan_large_images(
    run: Run, images: Sequence[ImageRecord], selector: TileSelector
) -> BandScanResult:
    """Find the `images` that do not fit in memory, and scan those with tiled files in bands.

    A file without tiles can only be read sequentially, so it is not split. The result has a copy of
    `selector` that uses the scans.
    """
    layouts = _find_large_images(run.executor, images, selector)
    locations = {image.key: layout.location for image, layout in layouts.items()}
    selector = replace(selector, scan_paths={}, locations=locations)
    directory = run.state_directory / BAND_DIRECTORY_NAME
    bands = [
        band
        for image, layout in layouts.items()
        for band in _plan_bands(image, layout, selector.tiling, directory)
    ]
    pending = select_pending_units(bands, lambda band: [band.scan_path])
    pixel_count = sum(layouts[band.image].grid.width * (band.bottom - band.top) for band in pending)
    run.executor.start_ray_if_needed(pixel_count / _SCANNED_PIXELS_PER_SECOND)
    scan_band = partial(_write_band_scan, selector=selector)
    run.executor.map("Scanning", scan_band, pending, count_items=lambda band: band.tile_count)

    # A corrupt image lacks a band. The next stage reads it again, and reports the error.
    corrupt_images = {
        band.image for band in select_pending_units(pending, lambda band: [band.scan_path])
    }
    for band in bands:
        if band.image not in corrupt_images:
            selector.scan_paths.setdefault(band.image.key, []).append(band.scan_path)
    return BandScanResult(selector, layouts, len(bands), len(pending))


def _find_large_images(
    executor: Executor, images: Sequence[ImageRecord], selector: TileSelector
) -> dict[ImageRecord, LargeImageLayout]:
    candidates = [image for image in images if not _is_small_photo(image)]
    batches = partition_by_cost(candidates, lambda _: 1, _HEADERS_PER_BATCH)
    if len(batches) <= 1:
        return _read_large_layouts(candidates, selector)
    batch_layouts = executor.map(
        "Measuring", partial(_read_large_layouts, selector=selector), batches
    )
    return {image: layout for layouts in batch_layouts for image, layout in layouts.items()}


def _is_small_photo(image: ImageRecord) -> bool:
    return image.file.suffix in _PHOTO_SUFFIXES and image.byte_count <= _MAX_PHOTO_BYTES


def _read_large_layouts(
    images: list[ImageRecord], selector: TileSelector
) -> dict[ImageRecord, LargeImageLayout]:
    """Return the layouts of the readable `images` that do not fit in memory."""
    layouts = {}
    for image in images:
        with suppress(UnreadableImageError):
            if layout := open_image(image.file, partial(_read_large_layout, selector, image)):
                layouts[image] = layout
    return layouts


def _read_large_layout(
    selector: TileSelector, image: ImageRecord, reader: ImageReader
) -> LargeImageLayout | None:
    """Locating a canvas decodes the image, so the header is first checked without a crop."""
    if selector.scale_image(image, reader, WHOLE_IMAGE).fits_in_memory:
        return None
    scaled_image = selector.scale_image(image, reader)
    if scaled_image.fits_in_memory:
        return None
    file_tile_height = reader.tile_size and reader.tile_size[1]
    return LargeImageLayout(scaled_image.grid, file_tile_height, scaled_image.location)


def _plan_bands(
    image: ImageRecord, layout: LargeImageLayout, tiling: Tiling, directory: StoragePath
) -> list[Band]:
    """Return bands that are aligned with the file's tiles, or none if one worker should scan it."""
    grid, file_tile_height, _ = layout
    pixel_count = grid.width * grid.height
    if not file_tile_height or pixel_count <= MAX_BAND_PIXELS / 2:
        return []
    band_count = max(_MIN_BAND_COUNT, math.ceil(pixel_count / MAX_BAND_PIXELS))
    band_height = math.ceil(grid.height / band_count / file_tile_height) * file_tile_height
    bands = []
    for top, bottom in pairwise([*range(0, grid.height, band_height), grid.height]):
        row_count = int(np.count_nonzero((top <= grid.y_offsets) & (grid.y_offsets < bottom)))
        corners = layout.location.canvas or ()
        scan_path = directory / compute_key(image.key, repr(tiling), top, bottom, *corners)
        bands.append(Band(image, top, bottom, row_count * len(grid.x_offsets), scan_path))
    return bands


def _write_band_scan(band: Band, selector: TileSelector) -> None:
    """Write the band's scan to `band.scan_path`, unless the image is unreadable."""

    def scan_rows(reader: ImageReader) -> EntropyScan:
        scaled_image = selector.scale_image(band.image, reader)
        return scan_entropy(scaled_image, scaled_image.grid, band.top, band.bottom)

    with suppress(UnreadableImageError):
        write_arrays(band.scan_path, open_image(band.image.file, scan_rows)._asdict())
