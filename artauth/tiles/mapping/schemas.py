"""The score of a region. The HTTP client imports it, so it needs no numerical library."""

from pydantic import BaseModel, Field

from artauth.canvas.schemas import Point


class RegionScore(BaseModel):
    """The result for one region: a probability and its interval, or else a `reason`."""

    polygon: tuple[Point, ...] = Field(description="The vertices, in pixels of the upright image.")
    probability: float | None = Field(default=None, description="That of the model's target.")
    interval: tuple[float, float] | None = Field(
        default=None,
        description="The 95% interval of `probability`, given how much areas of the same size vary "
        "within this image.",
    )
    reason: str | None = None
