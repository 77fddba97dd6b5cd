"""Named NumPy arrays in an NPZ file, without pickling."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from artauth.io.storage import StoragePath


def write_arrays(path: StoragePath, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write `arrays` atomically."""
    with path.write_atomically() as temporary_path, temporary_path.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_arrays(path: StoragePath) -> dict[str, NDArray[Any]]:
    """Return the arrays that `write_arrays` stored."""
    return dict(np.load(io.BytesIO(path.read())))
