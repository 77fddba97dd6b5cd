"""Occlusion saliency: which regions of a painting count for and against each artist."""

from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.attribution.model import ArtistModel
from artauth.attribution.predictor import ArtistPredictor
from artauth.canvas.geometry import UNIT_SQUARE, Points, compute_homography, warp_pixels
from artauth.canvas.schemas import CanvasOption, parse_canvas
from artauth.datasets.inputs import ImageInput, normalize_inputs
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import ImageReader, RgbArray

GRID_SIZE = 7

_WINDOW_CELLS = 2.5
"""The diameter of the blurred window in grid cells, so neighboring windows overlap."""
_BLUR_SIGMA = 0.1
_COLORMAP = "RdBu_r"
_MAX_OPACITY = 0.8
_MIN_SCALE = 0.05
_LAYER_SIZE = 128
_LEGEND_INCHES = 8, 1.25


def compute_saliency(model: ArtistModel, pixels: RgbArray) -> NDArray[np.float32]:
    """Return how far each artist's log-odds fall when the surroundings of each cell are blurred.

    `pixels` is a preprocessed image. The result has shape (artists, GRID_SIZE, GRID_SIZE). The odds
    are against the model's other artists.
    """
    blurred = cv2.GaussianBlur(pixels, (0, 0), len(pixels) * _BLUR_SIGMA)
    positions = (np.arange(len(pixels), dtype=np.float32) + 0.5) * GRID_SIZE / len(pixels) - 0.5
    variants = [pixels]
    for row, column in product(range(GRID_SIZE), repeat=2):
        distances = np.hypot(positions[:, None] - row, positions - column)
        opacity = (2 - 4 * distances / _WINDOW_CELLS).clip(0, 1)
        variants.append(np.asarray(cv2.blendLinear(blurred, pixels, opacity, 1 - opacity)))
    logits = model.compute_logits(np.stack(variants))
    others = (np.delete(logits, index, axis=1) for index in range(logits.shape[1]))
    log_odds = logits.T - [np.logaddexp.reduce(values, axis=1) for values in others]
    return np.asarray(log_odds[:, :1] - log_odds[:, 1:], np.float32).reshape(
        -1, GRID_SIZE, GRID_SIZE
    )


def render_saliency(pixels: RgbArray, saliency: NDArray[np.float32], artist: str) -> RgbArray:
    """Return the canvas `pixels`, tinted by one artist's `saliency`, with a legend below them."""
    overlay = _overlay_saliency(pixels, saliency, UNIT_SQUARE)
    return np.vstack([overlay, _render_legend(pixels.shape[1], _compute_scale(saliency), artist)])


def render_photograph_saliency(
    predictor: ArtistPredictor,
    image: ImageInput,
    artist: str,
    *,
    canvas: CanvasOption = "auto",
    size: int = 1600,
) -> RgbArray:
    """Return the whole photograph within `size` pixels, with `artist`'s saliency on its canvas.

    Red counts for the artist and blue against. There is no legend.
    """
    model, (item,) = predictor.model, normalize_inputs([image])
    class_index = model.find_label(artist)
    model_input = predictor.read_input(item, parse_canvas(canvas))
    saliency = compute_saliency(model, model_input.pixels)[class_index]
    corners = model_input.location.canvas

    def draw_overlay(reader: ImageReader) -> RgbArray:
        fractions = np.divide(corners, (reader.width, reader.height)) if corners else UNIT_SQUARE
        return _overlay_saliency(reader.read_within(size), saliency, fractions)

    return open_image(item.source, draw_overlay)


def _compute_scale(saliency: NDArray[np.float32]) -> float:
    return max(float(np.abs(saliency).max()), _MIN_SCALE)


def _overlay_saliency(pixels: RgbArray, saliency: NDArray[np.float32], corners: Points) -> RgbArray:
    """Return `pixels` in gray, tinted inside `corners`, which are fractions of their size."""
    from matplotlib import colormaps  # Slow to import, and most runs draw no saliency.

    normalized, size = saliency / _compute_scale(saliency), (pixels.shape[1], pixels.shape[0])
    smooth = cv2.resize(normalized, (_LAYER_SIZE,) * 2, interpolation=cv2.INTER_CUBIC).clip(-1, 1)
    colors = colormaps[_COLORMAP]((smooth + 1) / 2)[..., :3] * 255
    opacity = _MAX_OPACITY * np.abs(smooth)[..., None] ** 0.75
    to_layer = compute_homography(corners * size, UNIT_SQUARE * (_LAYER_SIZE - 1) + 0.5)
    tint = warp_pixels((colors * opacity).astype(np.uint8), to_layer, size, fill=0)
    transparency = warp_pixels((255 - 255 * opacity).astype(np.uint8), to_layer, size, fill=255)
    gray = cv2.multiply(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), transparency, scale=1 / 255)
    return np.asarray(cv2.add(cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB), tint), np.uint8)


def _render_legend(width: int, scale: float, artist: str) -> RgbArray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

    figure = Figure(figsize=_LEGEND_INCHES, dpi=width / _LEGEND_INCHES[0])
    figure.text(0.5, 0.78, f"Evidence for {artist}", ha="center", size=15, parse_math=False)
    figure.text(0.02, 0.52, "Against", size=12)
    figure.text(0.98, 0.52, "For", size=12, ha="right")
    colorbar = figure.colorbar(
        ScalarMappable(Normalize(-scale, scale), _COLORMAP),
        figure.add_axes((0.12, 0.49, 0.8, 0.16)),
        orientation="horizontal",
    )
    colorbar.set_label("Fall in the artist's log-odds when the region is blurred", size=12)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    legend = np.asarray(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]
    return np.asarray(cv2.resize(legend, (width, len(legend))), np.uint8)
