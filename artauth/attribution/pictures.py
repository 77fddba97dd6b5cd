"""The JPEG previews of training images that a bundle holds if it was trained with `--pictures`."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from artauth.attribution.manifest import PICTURES_DIRECTORY, ArtistManifest
from artauth.models.bundle import Bundle

_PICTURES_PER_FILE = 128


def get_pictures_file(record_index: int) -> str:
    """Return the name of the bundle file that holds the picture of a row of `works.json`."""
    return f"{PICTURES_DIRECTORY}/{record_index // _PICTURES_PER_FILE}.safetensors"


def serialize_pictures(pictures: Mapping[int, bytes]) -> bytes:
    """Return the content of one file. `pictures` maps row indices to JPEGs."""
    arrays = {str(index): np.frombuffer(jpeg, np.uint8) for index, jpeg in pictures.items()}
    return safetensors.numpy.save(arrays)


def read_pictures(bundle: Bundle[ArtistManifest], file_name: str) -> dict[int, bytes]:
    """Return the JPEGs in `file_name` by row index. It is empty if `bundle` has no such file."""
    if file_name not in bundle.manifest.files:
        return {}
    arrays = safetensors.numpy.load(bundle.read_file(file_name))
    return {int(index): array.tobytes() for index, array in arrays.items()}
