"""The reasons that a verdict is not a match, as codes to compare and as messages to display."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """Why a photograph does not match. Results hold the text of `format_message`, not the code."""

    LOW_RESOLUTION = auto()
    GLARE = auto()
    UNDEREXPOSED = auto()
    BLURRED = auto()
    FEW_CRACKS = auto()
    NO_CRAQUELURE = auto()
    LOW_OVERLAP = auto()
    SAME_CAPTURE = auto()
    DIFFERENT_CRACKS = auto()
    WEAK_AGREEMENT = auto()
    PARTLY_DIFFERENT = auto()
    OTHER_LIGHTING = auto()
    OTHER_VIEWPOINT = auto()
    MISSING_CRACKS = auto()
    BORDER_ONLY = auto()
    ALIGNMENT_FAILED = auto()
    DISPUTED_REFERENCE = auto()
    DUPLICATE_SURFACE = auto()
    NOT_ENROLLED = auto()
    OTHER_SURFACE = auto()
    AREA_NOT_ENROLLED = auto()

    def format_message(self, **values: object) -> str:
        """Return the cause and its fix.

        `DUPLICATE_SURFACE` needs the other work's `work_id`, and `AREA_NOT_ENROLLED` the `areas`.
        """
        return _MESSAGES[self].format(**values)


_MESSAGES = {
    Reason.LOW_RESOLUTION: (
        "the resolution is too low; photograph from closer, so that each crack is at least one "
        "pixel wide"
    ),
    Reason.GLARE: (
        "glare hides too much of the area; light it from both sides at 45 degrees, or use a "
        "polarising filter"
    ),
    Reason.UNDEREXPOSED: "one of the two images is too dark to show the cracks; use more light",
    Reason.BLURRED: "the photograph is blurred; use a tripod, and focus on the cracks",
    Reason.FEW_CRACKS: (
        "too few cracks are visible; photograph a cracked area, close up and in focus"
    ),
    Reason.NO_CRAQUELURE: (
        "the images align, but the reference shows no craquelure there, and a copy or another "
        "impression would agree as well; identity needs a reference of a cracked area"
    ),
    Reason.LOW_OVERLAP: (
        "the overlap with the reference is too small; photograph the same area as the reference"
    ),
    Reason.SAME_CAPTURE: (
        "this is the reference's own capture or an edit of it, which proves nothing; take a new "
        "photograph"
    ),
    Reason.DIFFERENT_CRACKS: "the image aligns with the reference, but its cracks are different",
    Reason.WEAK_AGREEMENT: (
        "the cracks agree only partly or weakly; retake the photograph in focus, with lighting "
        "like the reference's"
    ),
    Reason.PARTLY_DIFFERENT: (
        "the cracks agree in one part of the area and differ in another; suspect that a part was "
        "replaced"
    ),
    Reason.OTHER_LIGHTING: (
        "the lighting differs from the reference's, and the fine detail agrees only weakly; light "
        "it from the same direction"
    ),
    Reason.OTHER_VIEWPOINT: (
        "the images align only at a reduced size, as a curved surface does from another "
        "viewpoint; photograph it from the reference's position"
    ),
    Reason.BORDER_ONLY: (
        "only the border has matching cracks, and it may be a frame; photograph a cracked area of "
        "the picture itself"
    ),
    Reason.MISSING_CRACKS: (
        "the cracks are missing from much of the area; suspect a copy, or heavy restoration"
    ),
    Reason.ALIGNMENT_FAILED: (
        "the photograph could not be aligned with the reference; if it shows the same area, "
        "suspect another object"
    ),
    Reason.DISPUTED_REFERENCE: (
        "it matches only a reference that contradicts another reference of the same work"
    ),
    Reason.DUPLICATE_SURFACE: (
        "this surface is enrolled as {work_id} too; withdraw whichever work is wrong"
    ),
    Reason.NOT_ENROLLED: "its cracks match no enrolled reference",
    Reason.OTHER_SURFACE: "its cracks are clear, and are in none of this work's references",
    Reason.AREA_NOT_ENROLLED: (
        "it shows another object, or an area that is not enrolled; the enrolled areas are {areas}"
    ),
}
