"""Export a tile selection as Parquet rows, PNG files, GeoJSON, and a preview for reports."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from artauth.distributed.stage import StageResult
from artauth.imaging.encoding import encode_png
from artauth.imaging.reader import RgbArray
from artauth.io.storage import StoragePath
from artauth.tiles.selection import TileSelection

MAX_REPORT_IMAGES = 60

_OUTLINE_COLOR = (255, 196, 64)
_TILE_FILE_NAME = "x{x}-y{y}.png"


def create_tile_table(
    image_id: str, selection: TileSelection, **extra_columns: NDArray[Any]
) -> pa.Table:
    """Return one image's rows of `tiles/`, in file coordinates. An extra column's NaN is null."""
    tiles = selection.tiles
    x, y, size = selection.compute_file_coordinates(tiles)
    columns = {
        "image": pa.DictionaryArray.from_arrays(np.zeros(len(tiles), np.int32), [image_id]),
        "x": x,
        "y": y,
        "size": np.full(len(tiles), size),
        "entropy": tiles["entropy"],
        "image_entropy": np.full(len(tiles), selection.image_entropy),
        "kept": tiles["kept"],
        "blank": tiles["blank"],
    }
    columns |= {name: pa.array(values, from_pandas=True) for name, values in extra_columns.items()}
    return pa.table(columns)


def get_tile_table_path(output_directory: StoragePath, part: str) -> StoragePath:
    """Return the Parquet file of one part of a stage."""
    return output_directory / "tiles" / f"{part}.parquet"


def write_tile_tables(output_directory: StoragePath, part: str, tables: Sequence[pa.Table]) -> None:
    """Write `tables` to the Parquet file of `part`, unless there are none."""
    if tables:
        get_tile_table_path(output_directory, part).write_table(pa.concat_tables(tables))


def delete_stale_tile_tables(output_directory: StoragePath, results: Iterable[StageResult]) -> None:
    """Delete the Parquet files of the parts that none of `results` belongs to."""
    names = {get_tile_table_path(output_directory, result["part"]).name for result in results}
    (output_directory / "tiles").delete_stale_files(names)


def write_kept_tiles(directory: StoragePath, selection: TileSelection) -> None:
    """Replace `directory` with a PNG of each kept tile, named by its corner in the file."""
    kept = selection.kept_tiles
    x_offsets, y_offsets, _ = selection.compute_file_coordinates(kept)
    tile_pixels = selection.read_tiles(kept, selection.scaled_image.grid.size)
    directory.remove()
    for x, y, pixels in zip(x_offsets, y_offsets, tile_pixels, strict=True):
        (directory / _TILE_FILE_NAME.format(x=x, y=y)).write(encode_png(pixels))


def list_kept_tile_paths(
    table_path: StoragePath, directories: Mapping[str, StoragePath]
) -> list[StoragePath]:
    """Return the PNG path of each kept tile in a table, given the directory of each image id."""
    table = table_path.read_table(["image", "x", "y", "kept"])
    rows = table.filter(table["kept"]).to_pylist()
    return [directories[row["image"]] / _TILE_FILE_NAME.format_map(row) for row in rows]


def write_geojson(path: StoragePath, selection: TileSelection) -> None:
    """Write the kept tiles as QuPath objects, in level-0 pixels, with an entropy measurement."""
    kept = selection.kept_tiles
    x_offsets, y_offsets, size = selection.compute_file_coordinates(kept)
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * size
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [np.add(corners, (x, y)).tolist()]},
            "properties": {
                "objectType": "tile",
                "classification": {"name": "Kept", "color": _OUTLINE_COLOR},
                "measurements": {"Entropy": entropy},
            },
        }
        for x, y, entropy in zip(x_offsets, y_offsets, kept["entropy"].tolist(), strict=True)
    ]
    path.write(json.dumps({"type": "FeatureCollection", "features": features}))


def render_selection_preview(selection: TileSelection) -> RgbArray:
    """Return the image's preview, with the kept area outlined and the rest dimmed."""
    preview, grid = selection.preview, selection.scaled_image.grid
    x_scale, y_scale = preview.shape[1] / grid.width, preview.shape[0] / grid.height
    kept_mask = np.zeros(preview.shape[:2], np.uint8)
    for x, y, size, _ in selection.get_boxes(selection.kept_tiles):
        rows = slice(int(y * y_scale), int(np.ceil((y + size) * y_scale)))
        columns = slice(int(x * x_scale), int(np.ceil((x + size) * x_scale)))
        kept_mask[rows, columns] = 1
    dimmed = preview * 0.4 + 70
    rendered: RgbArray = np.where(kept_mask[..., None], preview, dimmed).astype(np.uint8)
    outlines, _ = cv2.findContours(kept_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(rendered, outlines, -1, _OUTLINE_COLOR, max(1, max(kept_mask.shape) // 300))
    return rendered
