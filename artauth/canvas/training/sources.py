"""The images that the network is trained on, and those that are held out to measure it."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from artauth.canvas.geometry import Points
from artauth.imaging.decoding import read_image
from artauth.imaging.reader import RgbArray

_HOLDOUT_INTERVAL = 4
_OTHER_CLEAN_PATTERNS = "field/generated/*.jpg", "craquelure/patches/**/*.jpg", "histology/**/*.jpg"


class GalleryPhotograph(NamedTuple):
    """A real photograph, and its main canvas's `corners` in pixels."""

    name: str
    pixels: RgbArray
    corners: Points

    @property
    def museum(self) -> str:
        """The cross-validation fold. Paintings and rooms recur only within a museum."""
        return self.name.partition("_")[0]


def read_gallery(data_directory: Path) -> list[GalleryPhotograph]:
    """Return the photographs that `field/gallery/corners.csv` labels."""
    directory, photographs = data_directory / "field/gallery", []
    _, *rows = csv.reader((directory / "corners.csv").read_text().splitlines())
    for name, *fields in rows:
        pixels = read_image(directory / name)
        corners = np.array(fields[:8], float).reshape(4, 2) * pixels.shape[1::-1]
        photographs.append(GalleryPhotograph(name, pixels, corners))
    return photographs


def list_paintings(data_directory: Path, *, held_out: bool) -> list[Path]:
    """Return the reproductions that training uses, or with `held_out` the other quarter."""
    return _select_subset(sorted(data_directory.glob("paintings/*/*.jpg")), held_out)


def list_other_clean_images(data_directory: Path, *, held_out: bool) -> list[Path]:
    """Return generated pictures, close-ups and tissue sections, none of which has a surround."""
    paths = [path for pattern in _OTHER_CLEAN_PATTERNS for path in data_directory.glob(pattern)]
    return _select_subset(sorted(paths), held_out)


def _select_subset(paths: list[Path], held_out: bool) -> list[Path]:
    return [
        path for index, path in enumerate(paths) if (index % _HOLDOUT_INTERVAL == 0) == held_out
    ]
