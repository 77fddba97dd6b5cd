"""The shipped segmentation network, on ONNX Runtime."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from artauth.imaging.reader import RgbArray
from artauth.models.session import Session

SHIPPED_GRAPH = Path(__file__).with_name("shipped") / "model.onnx"

INPUT_SIZE = 160

ZOOM_MARGIN = 0.2
"""In a zoomed view, the estimated canvas is this fraction of the input from each edge."""

ZOOM_FILL = 128
"""The gray level of the parts of a zoomed view that are outside the photograph."""


class CanvasNetwork:
    """A graph from `artauth.canvas.training`. It is thread-safe, and runs on one CPU thread."""

    def __init__(self, graph: bytes) -> None:
        self.checksum = hashlib.sha256(graph).hexdigest()
        self._session = Session(graph, threads=1, gpu=False)

    def segment(self, pixels: RgbArray) -> tuple[NDArray[np.float32], float]:
        """Return the logits that each cell is canvas, and the logit that there is a surround.

        `pixels` is (INPUT_SIZE, INPUT_SIZE, 3), and a cell is 4 x 4 pixels.
        """
        mask_logits, surround_logits = self._session(pixels[None])
        return mask_logits[0], float(surround_logits[0])


@cache
def load_shipped_network() -> CanvasNetwork:
    """Return the network that is installed with the package."""
    return CanvasNetwork(SHIPPED_GRAPH.read_bytes())
