"""The result of `search`, on the command line, in Python and over HTTP."""

from pydantic import BaseModel, Field

MAX_SIMILAR_WORKS = 100

type Polygon = list[tuple[float, float]]


class SearchCandidate(BaseModel):
    """A reference that was compared with the photograph.

    `inlier_count` keypoints agree on one homography, and `correlation` is that of the aligned
    pixels. `confirmed` means the same picture, and never the same object.
    """

    work: str = Field(examples=["SK-A-2344"])
    reference: str = Field(examples=["overview.tif"])
    confirmed: bool
    inlier_count: int = Field(examples=[143])
    correlation: float = Field(examples=[0.91])


class PictureMatch(SearchCandidate):
    """A confirmed candidate. Corners are (x, y) pixels, from the top left one clockwise.

    `outline` has the photograph's corners on the reference, and `location` the reference's corners
    in the photograph. Either may extend outside the image.
    """

    mirrored: bool
    outline: Polygon
    location: Polygon


class SimilarWork(BaseModel):
    """A work, its nearest reference, and the cosine `similarity` of the craquelure embeddings."""

    work: str = Field(examples=["SK-A-2344"])
    reference: str = Field(examples=["detail-2026.tif"])
    similarity: float = Field(examples=[0.84])


class SearchResult(BaseModel):
    """The pictures in a photograph. `matches` has one per painting in view, most inliers first.

    `work`, `reference`, `inlier_count` and `outline` are those of the first match, and are null or
    0 if nothing is confirmed. `candidates` ranks the confirmed references before the others.
    """

    image: str = Field(examples=["snapshot.jpg"])
    work: str | None = Field(default=None, examples=["SK-A-2344"])
    reference: str | None = Field(default=None, examples=["overview.tif"])
    inlier_count: int = Field(default=0, examples=[143])
    outline: Polygon | None = None
    matches: list[PictureMatch] = []
    candidates: list[SearchCandidate] = []
    similar: list[SimilarWork] = []
