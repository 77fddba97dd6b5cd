"""`--canvas`, which every command that examines a painting has."""

from typing import Annotated

from typer import Option

Canvas = Annotated[
    str,
    Option(
        "--canvas",
        metavar="auto|off|CORNERS",
        description="Find the canvas, use the whole image, or crop to X1,Y1,...,X4,Y4: pixels or "
        "fractions, clockwise from the top left.",
    ),
]
CanvasMode = Annotated[
    str,
    Option(
        "--canvas",
        metavar="auto|off",
        description="Crop each image to its canvas, or use it whole.",
    ),
]
