"""The stored records of an artist model's bundle. Aliases are the stored keys."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from artauth.attribution.calibration import ScoreCalibration
from artauth.attribution.decision import DecisionRule, OpenSetCalibration
from artauth.attribution.metric_schemas import ArtistMetrics
from artauth.attribution.settings import Recipe
from artauth.models.bundle import Bundle, Manifest

TRAINING_IMAGES_FILE = "works.json"
IMITATIONS_FILE = "imitations.json"
EMBEDDINGS_FILE = "embeddings.safetensors"
FEATURES_DIRECTORY = "work-features"
PICTURES_DIRECTORY = "work-pictures"


class ArtistManifest(Manifest):
    """A classifier of whole images, which are resized to a square of `input_size` pixels.

    `training_counts` is the number of images per label that the model was fitted to, `history`
    holds the training curves, and `core_seconds` estimates the time for one image on one core.
    Inputs pass through `normalize_compression` at `jpeg_quality`.
    """

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    kind: Literal["artists"] = "artists"
    metrics: ArtistMetrics
    recipe: Recipe
    backbone: str
    input_size: int
    calibration: ScoreCalibration = Field(
        validation_alias="confidence", serialization_alias="confidence"
    )
    training_counts: list[int] = Field(validation_alias="learnt", serialization_alias="learnt")
    history: list[dict[str, float]]
    core_seconds: float
    jpeg_quality: int | None = None
    open_set: OpenSetCalibration | None = None

    @property
    def decision_rule(self) -> DecisionRule:
        return DecisionRule(self.calibration, self.open_set)

    @property
    def imitation_count(self) -> int:
        """The number of imitations that the model was trained and tested on."""
        return self.open_set.imitation_count if self.open_set else 0


class TrainingImageRecord(BaseModel):
    """An image of the training collection: one row of `works.json` and of the embeddings.

    `perceptual_hash` is hexadecimal. `in_training_set` is false for a held-out image.
    `predicted_artist` and `probability` come from a model that was not fitted to this image.
    Duplicates share a `group_id`. `has_view` means that a degraded copy was trained on too.
    """

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)

    image: str
    artist: str
    title: str | None
    split: str
    sha256: str
    perceptual_hash: str = Field(validation_alias="mark", serialization_alias="mark")
    in_training_set: bool = Field(validation_alias="learnt", serialization_alias="learnt")
    predicted_artist: str | None = Field(validation_alias="said", serialization_alias="said")
    probability: float
    group_id: int | None = None
    is_imitation: bool = False
    has_view: bool = False


def read_records(bundle: Bundle[ArtistManifest], file_name: str) -> list[TrainingImageRecord]:
    """Return the rows of `TRAINING_IMAGES_FILE` or `IMITATIONS_FILE`."""
    return TypeAdapter(list[TrainingImageRecord]).validate_json(bundle.read_file(file_name))
