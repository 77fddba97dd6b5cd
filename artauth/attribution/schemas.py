"""The results of `attribute` and `authenticate`, as the CLI, Python and HTTP return them."""

from typing import Literal

from pydantic import BaseModel, Field

from artauth.canvas.schemas import CanvasFields

Verdict = Literal["consistent", "inconsistent", "inconclusive"]


class Candidate(BaseModel):
    """An artist, and the probability that the image is by them."""

    artist: str = Field(examples=["Alfred Sisley"])
    probability: float = Field(examples=[0.93])


class Neighbor(BaseModel):
    """An image of the training collection, and its embedding's cosine similarity to the input's."""

    image: str = Field(examples=["Alfred Sisley/the-loing-at-moret.jpg"])
    artist: str = Field(examples=["Alfred Sisley"])
    title: str | None
    similarity: float = Field(examples=[0.61])


class TrainingSetMatch(BaseModel):
    """The training image that the input duplicates, and its out-of-fold prediction (`said`)."""

    image: str = Field(examples=["Alfred Sisley/the-loing-at-moret.jpg"])
    artist: str = Field(examples=["Alfred Sisley"])
    said: str | None = Field(examples=["Camille Pissarro"])
    probability: float = Field(examples=[0.71])

    def __str__(self) -> str:
        probability = format_probability(self.probability)
        prediction = f"{self.said} ({probability})" if self.said else "unknown"
        return (
            f"this image is in the training set as {self.artist}, and a model trained without it "
            f"predicts {prediction}"
        )


class Attribution(CanvasFields):
    """The prediction for one image. If `artist` is null, `reason` says why.

    If `learnt` is set, the image is in the training set, so the candidates only repeat its label.
    """

    image: str = Field(examples=["river.jpg"])
    artist: str | None = Field(examples=["Alfred Sisley"])
    reason: str | None = None
    candidates: list[Candidate]
    unknown_probability: float | None = Field(
        default=None,
        examples=[0.04],
        description="The probability that the image is by none of the model's artists. It is null "
        "for a model without that calibration, whose candidates assume that it is by one of them.",
    )
    notes: list[str] = Field(default=[], description="Limits of this result, as sentences.")
    nearest: list[Neighbor] = Field(default=[])
    learnt: TrainingSetMatch | None = None


class Authentication(CanvasFields):
    """Whether an image is consistent with the works of the claimed `artist`.

    `reason` explains any verdict but `consistent`.
    """

    image: str = Field(examples=["river.jpg"])
    artist: str = Field(examples=["Alfred Sisley"])
    verdict: Verdict
    reason: str | None = None
    false_accept_rate: float = Field(examples=[0.05], description="The requested rate.")
    genuine_accept_rate: float | None = Field(
        examples=[0.82],
        description="The fraction of the artist's held-out works that are consistent at "
        "`false_accept_rate`. Null if there are too few works to support that rate.",
    )
    genuine_count: int = Field(examples=[116], description="The artist's held-out works.")
    impostor_count: int = Field(examples=[348], description="The works of `impostors`.")
    impostors: list[str] = Field(
        examples=[["Camille Pissarro", "Claude Monet"]],
        description="The artists who pass most often for `artist` when left out of training.",
    )
    imitation_count: int = Field(examples=[0], description="The held-out imitations.")
    rivals: list[Candidate] = Field(description="The most probable other artists for this image.")
    notes: list[str] = Field(default=[], description="Limits of this result, as sentences.")
    learnt: TrainingSetMatch | None = None


def format_probability(probability: float) -> str:
    """Return `probability` with two decimals. It is never rounded to 0 or 1."""
    if probability > 0.99:
        return ">0.99"
    return "<0.01" if probability < 0.01 else f"{probability:.2f}"
