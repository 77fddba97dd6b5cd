"""Measure how far below its scale an image may be before a model's outputs change.

It depends on the task. A model of Rembrandt and Rubens is hardly affected by an enlargement of 1.5,
whereas one of 1.2 already moves Turner's tiles towards Constable.
"""

import numpy as np
from PIL import Image

from artauth.imaging.reader import RgbArray
from artauth.io.arrays import read_arrays
from artauth.models.session import Session
from artauth.tiles.training.sampling import EXAMPLES_KEY, TileSamples

_MIN_FACTOR = 1.1
_TESTED_FACTORS = (1.25, 1.5)
_MAX_EXAMPLE_COUNT = 24
_MAX_RELATIVE_CHANGE = 0.35
"""The RMS change of the target's logit, as a fraction of its standard deviation between images."""


def measure_enlargement_limit(graph: bytes, samples: TileSamples) -> float:
    """Return the largest factor by which an image may be enlarged for the model with `graph`."""
    paths = samples.paths[:: max(1, len(samples.paths) // _MAX_EXAMPLE_COUNT)]
    tiles = [tile for path in paths for tile in read_arrays(path).get(EXAMPLES_KEY, ())]
    tolerance = _MIN_FACTOR
    if len(tiles) > 1:
        indices = np.random.default_rng(0).permutation(len(tiles))[:_MAX_EXAMPLE_COUNT]
        tolerance = measure_downscale_tolerance(
            Session(graph, threads=0, gpu=False), np.stack(tiles)[indices]
        )
    return tolerance * max(1, samples.enlargement)


def measure_downscale_tolerance(session: Session, tiles: RgbArray) -> float:
    """Return the largest tested loss of resolution that leaves the logits of `tiles` similar."""
    logits = session(tiles)[0][:, 0]
    tolerance = _MIN_FACTOR
    for factor in _TESTED_FACTORS:
        degraded = np.stack([_reduce_resolution(tile, factor) for tile in tiles])
        change = np.sqrt(np.mean((session(degraded)[0][:, 0] - logits) ** 2))
        if change > _MAX_RELATIVE_CHANGE * logits.std():
            break
        tolerance = factor
    return tolerance


def _reduce_resolution(tile: RgbArray, factor: float) -> RgbArray:
    """Return `tile` shrunk by `factor`, and enlarged to its original size."""
    image, size = Image.fromarray(tile), round(len(tile) / factor)
    shrunk = image.resize((size, size), Image.Resampling.LANCZOS)
    return np.asarray(shrunk.resize(image.size, Image.Resampling.BICUBIC))
