"""Fingerprint files: one model's outputs for one reference, in a ZIP archive for partial reads.

Beside each is a small picture file, with what `search` needs.
"""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import cv2
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from artauth.craquelure.filters import GrayArray
from artauth.craquelure.model import CrackModel, Features
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.registry.store import RecordStore
from artauth.errors import CorruptArtifactError
from artauth.features.pictures import Picture
from artauth.imaging.reader import Box
from artauth.io.storage import StoragePath

REFERENCE_PICTURE_SIDE = 160

_TILE_SIZE = 512


class PictureFile(NamedTuple):
    """The whole reference as a `picture`, and the `embedding` of its craquelure."""

    picture: Picture
    embedding: NDArray[np.float32]

    @classmethod
    def from_photo(cls, photo: Photo) -> Self:
        picture = Picture.from_gray(photo.gray, [REFERENCE_PICTURE_SIDE])
        return cls(picture, photo.model_output.embedding)


def write_fingerprint(path: StoragePath, photo: Photo) -> None:
    """Write the features of `photo`, and PNG tiles of its pixels and its 4-bit crack map."""
    write_picture_file(path, PictureFile.from_photo(photo))
    height, width = photo.shape
    with path.write_atomically() as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr("shape.json", json.dumps([height, width]))
        features_buffer = io.BytesIO()
        np.save(features_buffer, photo.features, allow_pickle=False)
        archive.writestr("features.npy", features_buffer.getvalue())
        for name, plane in {"grey": photo.gray, "cracks": photo.cracks & 0xF0}.items():
            for y, x in product(range(0, height, _TILE_SIZE), range(0, width, _TILE_SIZE)):
                # OpenCV's row filter makes these tiles a third smaller than `encode_png` does.
                _, png = cv2.imencode(".png", plane[y : y + _TILE_SIZE, x : x + _TILE_SIZE])
                archive.writestr(f"{name}/{y}-{x}.png", png.tobytes())


def write_fingerprint_if_missing(store: RecordStore, model: CrackModel, key: str) -> None:
    """Compute the reference's fingerprint from its original, unless `model` already has."""
    path = store.get_fingerprint_path(key, model.bundle.checksum)
    has_fingerprint = path.exists()
    if has_fingerprint and get_picture_path(path).exists():
        return
    photo = Photo(read_gray_image(store.get_original_path(key)), model)
    if has_fingerprint:
        write_picture_file(path, PictureFile.from_photo(photo))
    else:
        write_fingerprint(path, photo)


def get_picture_path(fingerprint_path: StoragePath) -> StoragePath:
    """Return the path of the picture file that is beside `fingerprint_path`."""
    stem = fingerprint_path.name.removesuffix(fingerprint_path.suffix)
    return fingerprint_path.parent / f"{stem}.picture"


def write_picture_file(fingerprint_path: StoragePath, content: PictureFile) -> None:
    """Write a picture file beside `fingerprint_path`."""
    picture = np.frombuffer(content.picture.to_bytes(), np.uint8)
    tensors = safetensors.numpy.save({"picture": picture, "embedding": content.embedding})
    get_picture_path(fingerprint_path).write(tensors)


def read_picture_file(fingerprint_path: StoragePath) -> PictureFile:
    """Read the picture file that is beside `fingerprint_path`."""
    path = get_picture_path(fingerprint_path)
    try:
        tensors = safetensors.numpy.load(path.read())
        return PictureFile(Picture.from_bytes(tensors["picture"].tobytes()), tensors["embedding"])
    except FileNotFoundError:
        raise CorruptArtifactError(
            f"{path} is missing; run artauth registry reindex to rebuild it"
        ) from None
    except SafetensorError, KeyError:
        raise _create_corruption_error(path) from None


@dataclass(frozen=True)
class FingerprintFile:
    """Reads a fingerprint on demand. A photograph can be compared with it, as with a `Photo`."""

    path: StoragePath

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape_and_features[0]

    @property
    def features(self) -> Features:
        return self._shape_and_features[1]

    def read_region(self, box: Box) -> GrayArray:
        """Return the gray pixels in `box`, decoding only the tiles that it overlaps."""
        x_offset, y_offset = box.x % _TILE_SIZE, box.y % _TILE_SIZE
        tops = range(box.y - y_offset, box.y + box.height, _TILE_SIZE)
        lefts = range(box.x - x_offset, box.x + box.width, _TILE_SIZE)
        with self._open_archive() as archive:
            tiles = [[_read_gray_tile(archive, top, left) for left in lefts] for top in tops]
        gray: GrayArray = np.block(tiles)
        return gray[y_offset : y_offset + box.height, x_offset : x_offset + box.width]

    def select_features_near(self, window: int) -> Features:
        """Return the features in and around `window`, except those too small for its level."""
        features = self.features
        positions = features["frame"][:, :2]
        start, stop = np.searchsorted(features["window"], [window, window + 1])
        if stop - start in {0, len(features)}:
            return features
        window_positions = positions[start:stop]
        extent = np.ptp(window_positions, axis=0).max()
        left, top = window_positions.min(axis=0) - 0.6 * extent
        right, bottom = window_positions.max(axis=0) + 0.6 * extent
        x, y = positions.T
        nearby_indices = np.flatnonzero((x > left) & (x < right) & (y > top) & (y < bottom))
        keypoint_sizes = features["frame"][nearby_indices, 2]
        return np.asarray(features[nearby_indices[keypoint_sizes > extent / 400]])

    @cached_property
    def _shape_and_features(self) -> tuple[tuple[int, ...], Features]:
        with self._open_archive() as archive:
            shape = tuple(json.loads(archive.read("shape.json")))
            return shape, np.load(io.BytesIO(archive.read("features.npy")))

    @contextmanager
    def _open_archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with self.path.open() as stream, zipfile.ZipFile(stream) as archive:
                yield archive
        except zipfile.BadZipFile, KeyError:
            raise _create_corruption_error(self.path) from None


def _create_corruption_error(path: StoragePath) -> CorruptArtifactError:
    return CorruptArtifactError(
        f"{path} is corrupt; delete it, and run artauth registry reindex to rebuild it"
    )


def _read_gray_tile(archive: zipfile.ZipFile, top: int, left: int) -> GrayArray:
    png = np.frombuffer(archive.read(f"grey/{top}-{left}.png"), np.uint8)
    return np.asarray(cv2.imdecode(png, cv2.IMREAD_GRAYSCALE), np.uint8)
