from PIL import ImageOps

from artauth.canvas.geometry import UNIT_SQUARE

_MOLDINGS = (4, "#4a3510"), (18, "#b8923c"), (6, "#e0c068"), (6, "#6b4e1a")


def hang_painting(wall, painting, position):
    """Paste `painting` in a gilt frame with its top left at `position`, and return its corners."""
    framed = painting
    for width, color in _MOLDINGS:
        framed = ImageOps.expand(framed, width, color)
    margin = (framed.width - painting.width) // 2
    wall.paste(framed, (position[0] - margin, position[1] - margin))
    return UNIT_SQUARE * painting.size + position
