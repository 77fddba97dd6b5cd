"""The schema of a tile model's `manifest.json`."""

from typing import Literal, TypedDict

from pydantic import ConfigDict, Field

from artauth.models.bundle import Manifest
from artauth.models.calibration import PlattCalibration
from artauth.tiles.settings import DEFAULT_SIDES, MIN_SIDE_IN_TILES, Architecture, Tiling

_MAX_ENLARGEMENT_AT_DEFAULT_SCALE = 1.5
_MAX_ENLARGEMENT_AT_OTHER_SCALE = 3


class LabelMetrics(TypedDict):
    """The number of held-out images with one label (`works`), and of correct ones (`right`)."""

    works: int
    right: int


class TilingMetrics(TypedDict):
    """The validation log loss and accuracy of one tile size at one scale.

    They were used for model selection, so they are optimistic.
    """

    size: int
    scale: str
    loss: float
    accuracy: float


class TileMetrics(LabelMetrics):
    """The cross-validated metrics, which are also the summary of `train_tiles`.

    `accuracy_interval` is the 95% Wilson interval. `auc` and `brier` are for the target. `sweep`
    has an entry for each tiling, by ascending loss.
    """

    accuracy: float
    accuracy_interval: list[float]
    auc: float
    brier: float
    labels: dict[str, LabelMetrics]
    sweep: list[TilingMetrics]


class TileManifest(Manifest):
    """A tile classifier. The first of `labels` is the target.

    It has one output for two labels, and otherwise one per label. Tiles are cut by `tiling` and
    resized to `input_size`. `image_calibration` (one per output) applies to the mean probability of
    an image's kept tiles, and `tile_calibration` to one tile's probability of the target.

    A graph with a `patch_calibration` has a third output: the target's logit for each patch of a
    tile. `enlargement_limit` is `max_enlargement`, if training measured it.
    """

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    kind: Literal["tiles"] = "tiles"
    metrics: TileMetrics
    architecture: Architecture
    backbone: str | None
    tiling: Tiling
    input_size: int
    image_calibration: list[PlattCalibration] = Field(
        validation_alias="picture_calibration", serialization_alias="picture_calibration"
    )
    tile_calibration: PlattCalibration
    patch_calibration: PlattCalibration | None = None
    enlargement_limit: float | None = None

    @property
    def max_enlargement(self) -> float:
        """The largest factor by which an image may be enlarged to reach the model's scale."""
        if self.enlargement_limit is not None:
            return self.enlargement_limit
        # A default scale did not enlarge the median training image, unless it is the minimum for
        # the largest tile.
        scale = self.tiling.scale
        min_side = MIN_SIDE_IN_TILES * max(row["size"] for row in self.metrics["sweep"]) + 1
        if scale.unit == "side" and min_side < scale.value <= DEFAULT_SIDES[self.architecture]:
            return _MAX_ENLARGEMENT_AT_DEFAULT_SCALE
        return _MAX_ENLARGEMENT_AT_OTHER_SCALE
