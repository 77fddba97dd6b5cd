"""`TilePredictor`, the inference path of `artauth map`, the batch job and the HTTP endpoint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from artauth.canvas.geometry import Size
from artauth.canvas.schemas import (
    CanvasLocation,
    CanvasOption,
    CanvasSetting,
    Corners,
    parse_canvas,
)
from artauth.datasets.inputs import ImageInputs, InputImage, name_image_in_errors, normalize_inputs
from artauth.errors import InputError, MissingScaleError, TooLargeError
from artauth.imaging.decoding import open_image
from artauth.imaging.reader import ImageReader, RgbArray
from artauth.io.storage import PathOrUri
from artauth.models.bundle import Bundle
from artauth.models.calibration import Probabilities
from artauth.models.onnx_model import BatchRunner, resolve_device
from artauth.tiles.calibration import calibrate_outputs, compute_label_probabilities
from artauth.tiles.manifest import TileManifest
from artauth.tiles.mapping.heatmap import Heatmap
from artauth.tiles.mapping.model import TileModel, TileScores
from artauth.tiles.mapping.patches import average_patch_logits, smooth_logits
from artauth.tiles.mapping.regions import Polygon, RegionOption, RegionScorer, parse_regions
from artauth.tiles.mapping.rendering import draw_outlines
from artauth.tiles.mapping.schemas import RegionScore
from artauth.tiles.scaled_image import LowResolutionError, ScaledImage, locate_painting
from artauth.tiles.selection import TileSelection, select_tiles
from artauth.tiles.settings import Tiling


@dataclass(frozen=True, eq=False)
class TilePrediction:
    """The result for one image: probabilities and a heatmap, or else a `reason`.

    Attributes:
        image: The input's id. By default that is its path, or else its index.
        probability: The calibrated probability of the model's target.
        probabilities: The calibrated probability of each label, with the target first.
        reason: Why the image has no probabilities and no heatmap.
        canvas: The corners of the canvas that was scored, or None for the whole image.
        painting_count: The number of paintings in view.
        regions: The score of each requested region. It is empty if there is a `reason`.
        heatmap: The probability of the target at each position in the uncropped image.
        tile_probabilities: The probability of the target for each nonblank tile, by y and then x.
        preview: The uncropped image within `preview_size` pixels, if that was passed. It is None
            for an image that lacks a scale that the model requires, since that is not decoded.
        size: The width and height of the uncropped image.
    """

    image: str
    probability: float | None = None
    probabilities: dict[str, float] | None = None
    reason: str | None = None
    heatmap: Heatmap | None = field(default=None, repr=False)
    tile_probabilities: Probabilities | None = field(default=None, repr=False)
    preview: RgbArray | None = field(default=None, repr=False)
    canvas: Corners | None = None
    painting_count: int = 1
    regions: Sequence[RegionScore] = ()
    size: Size = field(default=(1, 1), repr=False)

    @classmethod
    def from_location(
        cls, image_id: str, reader: ImageReader, location: CanvasLocation, reason: str | None = None
    ) -> Self:
        """Return a prediction without probabilities, for the uncropped image of `reader`."""
        return cls(
            image_id, reason=reason, size=(reader.width, reader.height), **location._asdict()
        )

    def draw_outlines(self, pixels: RgbArray) -> RgbArray:
        """Return `pixels`, the uncropped image at any size, with its canvas and regions drawn."""
        return draw_outlines(pixels, self.size, self.canvas, self.regions)


class _Request(NamedTuple):
    """The validated arguments of `TilePredictor.predict`."""

    tiling: Tiling
    canvas: CanvasSetting
    regions: Sequence[Polygon]
    max_tiles: int | None
    preview_size: int | None


class TilePredictor:
    """Classifies images, and maps their tiles, with a `model` that `train_tiles` wrote.

    It is thread-safe and picklable, and loads the graph on first use. By default it uses a GPU if
    there is one, and all available cores. `run_batch` replaces the direct call of the session.
    """

    def __init__(
        self,
        model: PathOrUri | Bundle[TileManifest],
        *,
        threads: int | None = None,
        gpu: bool | None = None,
        run_batch: BatchRunner | None = None,
    ) -> None:
        bundle = model if isinstance(model, Bundle) else Bundle.open(model, TileManifest)
        self.model = TileModel(bundle, *resolve_device(threads, gpu), run_batch)

    @property
    def target(self) -> str:
        """The label whose probability is mapped."""
        return self.model.bundle.manifest.labels[0]

    def warm_up(self) -> None:
        """Load the model's files, so that the first call of `predict` does not wait for them."""
        self.model.load_session()
        self.model.load_novelty_detector()

    def predict(
        self,
        images: ImageInputs,
        *,
        canvas: CanvasOption = "auto",
        regions: str | Iterable[RegionOption] = (),
        stride: int | None = None,
        max_tiles: int | None = None,
        preview_size: int | None = None,
    ) -> list[TilePrediction]:
        """Return one prediction per input, in input order. Images are decoded one at a time.

        Args:
            images: Paths, bytes, PIL images, arrays or `InputImage`s, or a single one of these.
            canvas: "auto" finds the painting, "off" uses the whole image, and four corners set it.
            regions: Boxes (x, y, width, height) or polygons to score, in pixels or fractions.
            stride: The step between tiles, in pixels at the model's scale. By default the model's.
            max_tiles: The maximum number of nonblank tiles in one image.
            preview_size: The maximum width and height of `preview`. By default there is none.

        Raises:
            TooLargeError: An image exceeds `max_tiles`. None of its tiles has been scored.
            UnreadableImageError: An image cannot be decoded.
        """
        limits = {"stride": stride, "max_tiles": max_tiles, "preview_size": preview_size}
        for name, value in limits.items():
            if value is not None and value < 1:
                raise InputError(f"{name}={value} is invalid; pass at least 1")
        request = _Request(
            self.model.get_tiling(stride),
            parse_canvas(canvas),
            parse_regions(regions),
            max_tiles,
            preview_size,
        )
        predictions = []
        for image in normalize_inputs(images):
            predict_image = partial(self._predict_image, image, request)
            with name_image_in_errors(image):
                predictions.append(open_image(image.source, predict_image))
        return predictions

    def predict_selection(
        self,
        image_id: str,
        selection: TileSelection,
        regions: Sequence[Polygon] = (),
        cached_scores: TileScores | None = None,
    ) -> TilePrediction:
        """Return the prediction for an open image whose tiles are already selected.

        `cached_scores`, if given, are the scores of `selection.nonblank_tiles`.
        """
        manifest, tiles = self.model.bundle.manifest, selection.nonblank_tiles
        image, is_kept = selection.scaled_image, tiles["kept"]
        prediction = TilePrediction.from_location(image_id, image.file_reader, image.location)
        if not is_kept.any():
            is_too_small = selection.rule == "smaller-than-tile"
            cause = "smaller than one tile at the model's scale" if is_too_small else "blank"
            return replace(prediction, reason=f"the image is {cause}")
        scores = cached_scores or self.model.score_tiles(selection, tiles)
        if np.median(scores.novelty_scores[is_kept]) > 1:
            labels = ", ".join(manifest.labels)
            reason = f"the image is out of distribution for a model trained on {labels}"
            return replace(prediction, reason=reason)

        mean_outputs = scores.outputs[is_kept].mean(axis=0)
        calibrated = calibrate_outputs(mean_outputs, manifest.image_calibration)
        probabilities = compute_label_probabilities(calibrated).tolist()
        tile_probabilities = manifest.tile_calibration(scores.outputs[:, 0])
        if scores.patch_logits is None or (calibration := manifest.patch_calibration) is None:
            heatmap = Heatmap.from_tiles(image.grid, tiles, tile_probabilities)
            logits = logit(scores.outputs[:, 0].clip(1e-6, 1 - 1e-6))
            logit_map = Heatmap.from_tiles(image.grid, tiles, logits)
            scorer = RegionScorer(image, logit_map, manifest.tile_calibration, logits)
        else:
            raster = average_patch_logits(image.grid, tiles, scores.patch_logits)
            smoothed = smooth_logits(raster, image.pixels)
            with np.errstate(invalid="ignore"):  # Unscored patches are NaN.
                heatmap = Heatmap.from_raster(calibration(expit(smoothed)))
            scorer = RegionScorer(image, Heatmap.from_raster(raster), calibration)
        return replace(
            prediction,
            probability=probabilities[0],
            probabilities=dict(zip(manifest.labels, probabilities, strict=True)),
            heatmap=heatmap.project_to_file(image),
            tile_probabilities=tile_probabilities,
            regions=[*map(scorer.score_region, regions)],
        )

    def _predict_image(
        self, image: InputImage, request: _Request, reader: ImageReader
    ) -> TilePrediction:
        tiling, max_tiles = request.tiling, request.max_tiles
        location = locate_painting(reader, image, tiling, request.canvas)
        max_enlargement = self.model.bundle.manifest.max_enlargement
        try:
            scaled_image = ScaledImage.from_reader(reader, image, tiling, location, max_enlargement)
        except MissingScaleError as error:
            return TilePrediction.from_location(image.id, reader, location, str(error))
        except LowResolutionError as error:
            prediction = TilePrediction.from_location(image.id, reader, location, str(error))
        else:
            selection = select_tiles(scaled_image, tiling.min_tiles)
            if max_tiles is not None and (tile_count := len(selection.nonblank_tiles)) > max_tiles:
                raise TooLargeError(
                    f"the image has {tile_count:,} tiles, which exceeds the limit of "
                    f"{max_tiles:,}; use artauth map, which has no such limit"
                )
            prediction = self.predict_selection(image.id, selection, request.regions)
        if request.preview_size is None:
            return prediction
        preview = reader.read_within(request.preview_size)
        return replace(prediction, preview=preview)
