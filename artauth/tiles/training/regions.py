"""Label tiles from an image's annotated regions: QuPath GeoJSON, or a mask."""

import json
import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import pyvips
from numpy.typing import NDArray

from artauth.canvas.geometry import create_scaling, warp_pixels
from artauth.datasets.records import ImageRecord
from artauth.errors import InputError
from artauth.imaging.formats.flat import load_vips_image
from artauth.imaging.reader import ImageReader
from artauth.io.storage import StoragePath
from artauth.tiles.scaled_image import ScaledImage
from artauth.tiles.selection import TileSelection

UNMARKED = ""
"""The label of tiles outside every region."""

_MAX_GEOJSON_BYTES = 200_000_000
_MAX_MASK_SIZE = 4096
_MAX_ASPECT_RATIO_ERROR = 0.02
_MIN_LABEL_COVERAGE = 0.7
"""A tile needs this fraction of its area under one label. Tiles on a border are not trained on."""

type _Mask = NDArray[np.uint8]
type _Rings = list[NDArray[np.float64]]
"""A polygon's outline and then its holes, each as (point, 2) coordinates."""


def read_labels(image: ImageRecord) -> set[str]:
    """Return the labels that the tiles of `image` can have, besides `UNMARKED`."""
    if image.regions and _is_geojson(image.regions):
        return {label for label, _ in _read_polygons(image.regions, image)}
    if image.label:
        return {image.label}
    if image.regions and _read_mask(image.regions, image).any():
        raise InputError(f"the mask {image.regions} marks a region with no class; label {image.id}")
    return set()


def compute_label_masks(
    image: ImageRecord, regions_path: StoragePath, selection: TileSelection
) -> dict[str, NDArray[np.bool_]]:
    """Return a boolean mask over `selection.tiles` for each label, and for `UNMARKED`."""
    reader, grid = selection.scaled_image.file_reader, selection.scaled_image.grid
    if _is_geojson(regions_path):
        masks = _rasterize_polygons(regions_path, image, reader)
    else:
        aspect_ratio = reader.width / reader.height
        masks = {image.label or UNMARKED: _read_mask(regions_path, image, aspect_ratio)}
    masks = {label: _crop_mask(mask, selection.scaled_image) for label, mask in masks.items()}
    x, y = selection.tiles["x"], selection.tiles["y"]
    coverages = {label: grid.compute_tile_means(mask, x, y) for label, mask in masks.items()}
    total_coverage = sum(coverages.values(), np.zeros(len(x)))
    tile_masks = {
        label: (coverage >= _MIN_LABEL_COVERAGE) & (total_coverage - coverage < _MIN_LABEL_COVERAGE)
        for label, coverage in coverages.items()
    }
    return tile_masks | {UNMARKED: total_coverage == 0}


def _crop_mask(mask: _Mask, image: ScaledImage) -> _Mask:
    """Return the part of `mask`, which spans the file, that lies on the canvas of `image`."""
    if image.photograph is None:
        return mask
    mask_size = mask.shape[1], mask.shape[0]
    to_mask = create_scaling(
        np.divide(mask_size, (image.photograph.width, image.photograph.height))
    )
    to_scaled = create_scaling(np.divide((image.grid.width, image.grid.height), mask_size))
    return warp_pixels(mask, to_mask @ image.to_file @ to_scaled, mask_size)


def _is_geojson(path: StoragePath) -> bool:
    return path.suffix in {".geojson", ".json"}


def _read_mask(path: StoragePath, image: ImageRecord, aspect_ratio: float | None = None) -> _Mask:
    """Return 1 wherever the mask is not black, subsampled to at most `_MAX_MASK_SIZE` pixels.

    A mask holds class codes and not colors, so it is read without color conversion. If it has
    transparency, its alpha channel is the mask. It must have `aspect_ratio`, unless that is None.
    """
    try:
        with path.open_local_copy() as local_path:
            mask = load_vips_image(local_path, fail_on="error")
            aspect_error = abs(mask.width / mask.height / aspect_ratio - 1) if aspect_ratio else 0
            if aspect_error > _MAX_ASPECT_RATIO_ERROR:
                raise InputError(
                    f"the mask {path} does not have the aspect ratio of {image.id}; export it again"
                )
            step = math.ceil(max(mask.width, mask.height) / _MAX_MASK_SIZE)
            codes = np.atleast_3d(mask.subsample(step, step).numpy())
    except pyvips.Error, FileNotFoundError:
        raise InputError(f"the mask {path} of {image.id} cannot be read; save it as PNG") from None
    if mask.hasalpha():
        is_uniformly_opaque = np.ptp(codes[..., -1]) == 0 and codes[0, 0, -1] > 0
        codes = codes[..., :-1] if is_uniformly_opaque else codes[..., -1:]
    noise_level = codes.max() // 8 if mask.get("vips-loader").startswith("jpeg") else 0
    return np.asarray(codes.max(axis=2) > noise_level, np.uint8)


def _rasterize_polygons(
    path: StoragePath, image: ImageRecord, reader: ImageReader
) -> dict[str, _Mask]:
    """Return a mask of at most `_MAX_MASK_SIZE` pixels for each label in a GeoJSON file."""
    width, height = reader.compute_fit_size(_MAX_MASK_SIZE)
    scale = np.array([width / reader.width, height / reader.height])
    masks: dict[str, _Mask] = {}
    for label, rings in _read_polygons(path, image):
        mask = masks.setdefault(label, np.zeros((height, width), np.uint8))
        cv2.fillPoly(mask, [np.rint(ring * scale).astype(np.int32) for ring in rings], 1)
    return masks


def _read_polygons(path: StoragePath, image: ImageRecord) -> list[tuple[str, _Rings]]:
    """Return the label and rings of each polygon. One without a class has `image.label`."""
    if (path.get_info().size or 0) > _MAX_GEOJSON_BYTES:
        raise InputError(
            f"{path} exceeds {_MAX_GEOJSON_BYTES:,} bytes; export annotations without detections"
        )
    try:
        polygons = list(_iterate_polygons(json.loads(path.read()), image.label))
    except FileNotFoundError:
        raise InputError(f"{path}, the regions of {image.id}, does not exist") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not GeoJSON ({error!r}); export it from QuPath again"
        ) from None
    if any(label is None for label, _ in polygons):
        raise InputError(f"{path} has a region with no class; classify it, or label {image.id}")
    return [(label, rings) for label, rings in polygons if label]


def _iterate_polygons(node: Any, label: str | None) -> Iterator[tuple[str | None, _Rings]]:
    """Yield the polygons in a GeoJSON `node`, each with its feature's class, or else `label`."""
    if isinstance(node, list) or node["type"] == "FeatureCollection":
        for feature in node if isinstance(node, list) else node["features"]:
            yield from _iterate_polygons(feature, label)
    elif node["type"] == "Feature" and node["geometry"]:
        classification = (node.get("properties") or {}).get("classification") or {}
        yield from _iterate_polygons(node["geometry"], classification.get("name") or label)
    elif node["type"] in {"Polygon", "MultiPolygon"}:
        for rings in [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]:
            yield label, [np.array(ring, float)[:, :2] for ring in rings]
