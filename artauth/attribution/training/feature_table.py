"""Rows of features in a temporary file, so that the driver's memory does not grow with them."""

import os
from dataclasses import dataclass, replace
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

_DTYPE = np.dtype(np.float16)
_MAX_VALUE = float(np.finfo(_DTYPE).max)


@dataclass(frozen=True)
class FeatureTable:
    """The rows of float16 features that start at `offsets` in `file`. It is not thread-safe."""

    file: IO[bytes]
    feature_count: int
    offsets: NDArray[np.intp]

    @classmethod
    def append_rows(cls, file: IO[bytes], rows: NDArray[np.floating]) -> Self:
        """Write `rows` at the end of `file`, and return a table of them."""
        start, feature_count = file.seek(0, os.SEEK_END), rows.shape[1]
        file.write(rows.clip(-_MAX_VALUE, _MAX_VALUE).astype(_DTYPE).tobytes())
        return cls(
            file, feature_count, np.arange(start, file.tell(), feature_count * _DTYPE.itemsize)
        )

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, indices: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """Read the rows at `indices`."""
        offsets = self.offsets[indices].tolist()
        rows = np.empty((len(offsets), self.feature_count), np.float32)
        for row, offset in zip(rows, offsets, strict=True):
            self.file.seek(offset)
            row[:] = np.frombuffer(self.file.read(self.feature_count * _DTYPE.itemsize), _DTYPE)
        return rows

    def select_rows(self, indices: NDArray[np.intp]) -> Self:
        """Return a table of the rows at `indices`, without reading them."""
        return replace(self, offsets=self.offsets[indices])

    def concatenate_rows(self, *others: Self) -> Self:
        """Return a table of these rows followed by those of `others`, which share `file`."""
        return replace(self, offsets=np.concatenate([table.offsets for table in (self, *others)]))
