"""The results of `identify` and `verify`, on the command line, in Python and over HTTP."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Verdict = Literal["match", "mismatch", "inconclusive"]
DamageStatus = Literal["none", "found", "not-assessed"]
CrackKind = Literal["new-crack", "missing-crack"]
PatchKind = Literal["loss", "stain", "discolouration"]
FindingKind = Literal[CrackKind, PatchKind]
FlagKind = Literal[
    "renamed", "other-work", "contradicts", "unconfirmed", "poor", "amended", "damaged"
]
UnassessedCause = Literal[
    "no-reference", "glare", "shadow", "overexposure", "blur", "lighting", "misalignment"
]

FINDING_TITLES: dict[FindingKind, str] = {
    "new-crack": "New crack",
    "missing-crack": "Missing crack",
    "loss": "Loss",
    "stain": "Stain",
    "discolouration": "Discolouration",
}
CAUSE_DESCRIPTIONS: dict[UnassessedCause, str] = {
    "no-reference": "No reference shows this area",
    "glare": "Glare hides this area",
    "shadow": "One image has a shadow here",
    "overexposure": "One image is overexposed here",
    "blur": "One image is blurred here",
    "lighting": "The light differs too much here",
    "misalignment": "The images do not align here",
}


class Flag(BaseModel):
    """A problem with a reference that a registrar should review.

    `rival` is the key of the reference that it conflicts with, and `other_work` that one's work.
    """

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    kind: FlagKind
    detail: str = Field(examples=["its surface was also enrolled as SK-A-2344"])
    conflicting_key: str | None = Field(default=None, alias="rival")
    other_work: str | None = None


class Identification(BaseModel):
    """The verdict on a photograph, with the id and the `flags` of the enrolled `reference`.

    `score` is the correlation along the cracks. `reason` explains any verdict but a match.
    """

    image: str = Field(examples=["returned.jpg"])
    verdict: Verdict
    reference: str | None = Field(default=None, examples=["detail-2026.tif"])
    work: str | None = Field(default=None, examples=["SK-A-2344"])
    score: float = Field(default=0, examples=[0.87])
    reason: str | None = None
    flags: list[Flag] = []


class Extent(BaseModel):
    """A bounding box in the photograph's pixels."""

    x: int
    y: int
    width: int
    height: int


class _NumberedFinding(Extent):
    """`number` counts from 1 within one verification, and labels the finding in its images."""

    number: int = Field(default=0, examples=[1])


class Crack(_NumberedFinding):
    """A new or missing crack. `length_mm` is null unless either image has a physical scale."""

    kind: CrackKind = "new-crack"
    length_px: float
    length_mm: float | None

    def format_size(self) -> str:
        """Return the length with its unit, which is millimetres if the scale is known."""
        return f"{self.length_mm:,.1f} mm" if self.length_mm else f"{self.length_px:,.0f} px"


class Loss(_NumberedFinding):
    """A patch that has changed, such as a lost flake, a fill or a stain."""

    kind: PatchKind = "loss"
    area_px: float
    area_mm2: float | None

    def format_size(self) -> str:
        """Return the area with its unit, which is square millimetres if the scale is known."""
        return f"{self.area_mm2:,.2f} mm²" if self.area_mm2 else f"{self.area_px:,.0f} px²"


Finding = Crack | Loss


class UnassessedArea(Extent):
    """An area of `area_px` pixels, within the bounding box, in which damage could be hidden."""

    cause: UnassessedCause
    area_px: float


class Verification(Identification):
    """A verdict, and the damage in the `compared` fraction of the photograph.

    Damage is assessed if the images align, unless they show different surfaces or the same capture.
    `other_references` were used for the areas that `reference` does not cover. `mm_per_px` is the
    photograph's scale, if either image has one. `area` is the enrolled area of `reference`, and
    `since_first` the comparison with that area's first reference, unless that is `reference`.
    `other_work` is the enrolled work that a mismatch shows, if the registry was searched for it.
    """

    damage: DamageStatus = "not-assessed"
    compared: float = Field(default=0, examples=[0.91])
    other_references: list[str] = []
    new_cracks: list[Crack] = []
    missing_cracks: list[Crack] = []
    losses: list[Loss] = []
    not_assessed: list[UnassessedArea] = []
    mm_per_px: float | None = Field(default=None, examples=[0.08])
    area: str | None = Field(default=None, examples=["sky"])
    since_first: Verification | None = None
    other_work: str | None = None

    @property
    def findings(self) -> list[Finding]:
        """`new_cracks`, `missing_cracks` and `losses`, which is the order of their numbers."""
        return [*self.new_cracks, *self.missing_cracks, *self.losses]

    @model_validator(mode="after")
    def _number_findings(self) -> Self:
        """Derive `number`, and each crack's `kind`, from the lists that contain the findings."""
        for crack in self.missing_cracks:
            crack.kind = "missing-crack"
        for number, finding in enumerate(self.findings, 1):
            finding.number = number
        return self
