"""Sample the real paintings, without artauth's decoders, which a GPU image may not have."""

from pathlib import Path

import numpy as np
from PIL import Image


def sample_paths(data: Path, count: int) -> list[Path]:
    """Return a fixed random choice of at most `count` paintings."""
    paths = sorted((data / "paintings").glob("*/*.jpg"))
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[:count]]


def load_paintings(data: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return pixels of (count, 224, 224, 3), and the index of each painting's artist."""
    paths = sample_paths(data, count)
    pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in paths])
    return pixels, np.unique([path.parent.name for path in paths], return_inverse=True)[1]
