"""Render a heatmap over its image, with a legend or as a full-size pyramidal TIFF."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import pyvips
import tifffile
from PIL import Image, ImageDraw, ImageFont

from artauth.canvas.drawing import draw_canvas
from artauth.canvas.geometry import Size
from artauth.canvas.schemas import Corners
from artauth.imaging.reader import Box, ImageReader, RgbArray
from artauth.tiles.mapping.heatmap import Heatmap
from artauth.tiles.mapping.schemas import RegionScore

_TIFF_TILE_SIZE = 256
_MIN_LEGEND_WIDTH = 420
_REGION_COLOR = (255, 214, 0)


def draw_outlines(
    pixels: RgbArray, image_size: Size, canvas: Corners | None, regions: Sequence[RegionScore]
) -> RgbArray:
    """Return `pixels` with `canvas` and the numbered `regions` of an image of `image_size`."""
    outlined = draw_canvas(pixels, canvas, image_size).copy()
    line_width = max(1, max(pixels.shape) // 400)
    for number, region in enumerate(regions, start=1):
        scaled = np.array(region.polygon) * pixels.shape[1::-1] / image_size
        points = scaled.round().astype(np.int32)
        x, y = points[points.sum(axis=1).argmin()].tolist()
        origin, font_scale = (x + 4 * line_width, y + 16 * line_width), line_width / 2
        for color, width in ((0, 0, 0), line_width + 2), (_REGION_COLOR, line_width):
            cv2.polylines(outlined, [points], True, color, width, cv2.LINE_AA)
            cv2.putText(
                outlined, str(number), origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, color, width
            )
    return outlined


def append_legend(overlay: RgbArray, target: str) -> RgbArray:
    """Return `overlay` above a legend for the probability of `target`."""
    width = max(overlay.shape[1], _MIN_LEGEND_WIDTH)
    padded = np.pad(overlay, ((0, 0), (0, width - overlay.shape[1]), (0, 0)), constant_values=255)
    return np.concatenate([padded, _render_legend(width, target)])


def write_overlay_pyramid(path: Path, heatmap: Heatmap, reader: ImageReader) -> None:
    """Write the overlay at full size as a pyramidal TIFF, one row of TIFF tiles at a time."""
    width, height, tile_size = reader.width, reader.height, _TIFF_TILE_SIZE
    read_box = reader.create_box_reader(width, height)

    def iterate_tiles() -> Iterator[RgbArray]:
        for top in range(0, height, tile_size):
            pixels = read_box(Box(0, top, width, min(tile_size, height - top)))
            overlay = heatmap.render_overlay(pixels, top, height)
            yield from np.split(overlay, range(tile_size, width, tile_size), axis=1)

    with tempfile.NamedTemporaryFile(suffix=".tif", dir=path.parent, prefix=".") as base_level:
        tifffile.imwrite(
            base_level.name, iterate_tiles(), shape=(height, width, 3), dtype=np.uint8,
            bigtiff=True, tile=(tile_size, tile_size), compression="jpeg", maxworkers=1,
        )  # fmt: skip
        resolution = dict.fromkeys(("xres", "yres"), 1000 / reader.mpp) if reader.mpp else {}
        try:
            pyvips.Image.tiffload(base_level.name, access="sequential").tiffsave(
                str(path), tile=True, tile_width=tile_size, tile_height=tile_size, pyramid=True,
                bigtiff=True, compression="jpeg", Q=85, keep="none", **resolution,
            )  # fmt: skip
        except pyvips.Error as error:  # `open_image` would report a full disk as a corrupt image.
            raise OSError(f"the map could not be written: {error.detail}") from None


def _render_legend(width: int, target: str) -> RgbArray:
    """Return a color bar and a sample of the hatching, with their captions."""
    import matplotlib

    legend = np.full((84, width, 3), 255, np.uint8)
    bar_width = width - 150
    gradient = Heatmap.from_raster(np.linspace(0, 1, 100)[None])
    unscored = Heatmap.from_raster(np.full((1, 1), np.nan))
    swatches = (gradient, Box(16, 34, bar_width, 20)), (unscored, Box(bar_width + 50, 34, 80, 20))
    for heatmap, box in swatches:
        background = np.full((box.height, box.width, 3), 170, np.uint8)
        legend[box.slices] = heatmap.render_overlay(background)

    image = Image.fromarray(legend)
    draw = ImageDraw.Draw(image)
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 15)
    for position, anchor, text in [
        ((16, 10), "la", f"Probability of {target}"),
        ((16, 58), "la", "0"),
        ((16 + bar_width // 2, 58), "ma", "0.5"),
        ((16 + bar_width, 58), "ra", "1"),
        ((bar_width + 90, 58), "ma", "not scored"),
    ]:
        draw.text(position, text, "black", font, anchor)
    return np.asarray(image)
