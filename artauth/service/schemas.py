"""The HTTP response bodies. A reply has the fields of `--json`, and the checksum of its model.

`Client` returns them, so each attribute has the name of its JSON key.
"""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue

from artauth.attribution.schemas import Attribution, Authentication
from artauth.canvas.schemas import CanvasFields
from artauth.craquelure.loans.schemas import MissingArea, ShipmentRow
from artauth.craquelure.registry.records import Reference
from artauth.craquelure.schemas import Identification, Verification
from artauth.craquelure.search.schemas import SearchResult
from artauth.datasets.records import Skipped
from artauth.tiles.mapping.schemas import RegionScore


class ModelReply(BaseModel):
    """A reply computed by a model. `model` is the SHA-256 of the bundle's manifest."""

    model: str = Field(
        examples=["9f2c1e7a0b4d4c8e9a6f3b5d7c1e2a4b6d8f0a1c3e5b7d9f2a4c6e8b0d1f3a5c"]
    )

    def list_outcomes(self) -> list[str]:
        """Return the values of the `outcome` label under which the metrics count this reply."""
        return []


class AttributionReply(Attribution, ModelReply):
    """Artists by descending probability. `artist` is null if the model names none."""

    def list_outcomes(self) -> list[str]:
        return ["named" if self.artist else "unknown"]


class AuthenticationReply(Authentication, ModelReply):
    """Whether the image is consistent with the works of the claimed artist."""

    def list_outcomes(self) -> list[str]:
        return [self.verdict]


class MapFields(CanvasFields):
    """The probability of a tile model's target for an image and its regions, or a `reason`."""

    image: str = Field(examples=["portrait.jpg"])
    probability: float | None = Field(examples=[0.86])
    probabilities: dict[str, float] | None
    reason: str | None
    regions: list[RegionScore]


class MapReply(MapFields, ModelReply):
    """The probability of `target`, or else a `reason`. `picture` and `map` are data URIs."""

    target: str = Field(examples=["Rembrandt"])
    picture: str | None = None
    map: str | None = None

    def list_outcomes(self) -> list[str]:
        return ["unknown" if self.reason else "scored"]


class QualityReply(ModelReply):
    """`issue` says why the image's cracks are unlikely to give a match, and is null if they can."""

    image: str = Field(examples=["detail.jpg"])
    issue: str | None


class EmbeddingReply(ModelReply):
    """The crack texture's unit vector, the fraction of cracked pixels, and the map's data URI."""

    image: str = Field(examples=["detail.jpg"])
    embedding: list[float]
    cracked: float = Field(examples=[0.08])
    map: str


class IdentificationReply(Identification, ModelReply):
    """The enrolled work that the image shows, if any."""

    def list_outcomes(self) -> list[str]:
        return [self.verdict]


class VerificationReply(Verification, ModelReply):
    """`check` is the number of the stored check, if one was stored.

    If requested, `pictures` has data URIs of "before", "after", "marked", "new-cracks", "changes".
    """

    check: int | None = None
    pictures: dict[str, str] = {}

    def list_outcomes(self) -> list[str]:
        return _list_verification_outcomes(self)


def _list_verification_outcomes(verification: Verification) -> list[str]:
    return [verification.verdict, f"damage-{verification.damage}"]


class WorkSummary(BaseModel):
    """A work in a list. `picture` is the `sha256` of its overview, or else of another reference."""

    work: str = Field(examples=["SK-A-2344"])
    title: str | None
    artist: str | None
    withdrawn: bool
    reference_count: int
    flag_count: int
    picture: str | None


class WorkList(BaseModel):
    """One page of `works`, and the `total` number that match the search."""

    total: int
    works: list[WorkSummary]


class SearchReply(SearchResult, ModelReply):
    """The pictures in a photograph. `works` has the work of each of `matches`."""

    works: list[WorkSummary] = []

    def list_outcomes(self) -> list[str]:
        return ["found" if self.work else "unknown"]


class ReferenceReply(Reference, ModelReply):
    """An enrolled reference. `created` is false if this file was already one of this work's."""

    created: bool


class SkippedFile(BaseModel):
    """A file or a catalogue row that a job could not use."""

    file: str
    reason: str


def list_skipped_files(entries: Iterable[Skipped]) -> list[SkippedFile]:
    """Return the JSON form of a run's skipped entries."""
    return [SkippedFile(file=path, reason=reason) for path, reason in entries]


class _JobResultFields(ModelReply):
    skipped: list[SkippedFile] = []
    files: list[str] = Field(default=[], description="The files that the job wrote.")


class ShipmentJobResult(_JobResultFields):
    """A row for each photograph, and the enrolled areas that none shows."""

    kind: Literal["shipment"] = "shipment"
    rows: list[ShipmentRow]
    missing_areas: list[MissingArea]

    def list_outcomes(self) -> list[str]:
        return [outcome for row in self.rows for outcome in _list_verification_outcomes(row)]


class EnrolmentJobResult(_JobResultFields):
    """The reference of each usable photograph."""

    kind: Literal["enrolment"] = "enrolment"
    rows: list[Reference]


class MapJobRow(MapFields):
    """One image's result. `map` and `values` are among the job's `files`."""

    map: str | None
    values: str | None


class MapJobResult(_JobResultFields):
    """A row for each readable image."""

    kind: Literal["map"] = "map"
    rows: list[MapJobRow]

    def list_outcomes(self) -> list[str]:
        return ["unknown" if row.reason else "scored" for row in self.rows]


JobResult = Annotated[
    ShipmentJobResult | EnrolmentJobResult | MapJobResult, Field(discriminator="kind")
]


class ModelInfo(ModelReply):
    """A served model. `metrics` is its error, as measured on held-out images in training."""

    labels: list[str]
    metrics: dict[str, JsonValue]
    training_image_count: int
    has_pictures: bool


class ModelList(BaseModel):
    """Each model is null if it is not served."""

    artists: ModelInfo | None = None
    tiles: ModelInfo | None = None
    craquelure: ModelInfo | None = None


class KeyInfo(BaseModel):
    """The name under which a key's changes are recorded, and whether it may make any."""

    name: str = Field(examples=["registrar"])
    can_write: bool


class Readiness(BaseModel):
    """Whether each deployment, and Milvus, can handle requests."""

    ready: bool
    parts: dict[str, bool] = Field(examples=[{"artists": True, "cracks": True, "index": True}])


class ErrorResponse(BaseModel):
    """The cause of a rejected request, and how to fix it."""

    detail: str = Field(examples=["the file is empty"])
