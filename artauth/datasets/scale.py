"""The physical scale of an image, from its catalogue row or its file."""

from artauth.datasets.inputs import InputImage
from artauth.datasets.records import ImageRecord
from artauth.errors import UnreadableImageError

MICROMETERS_PER_CM = 1e4

_MAX_ASPECT_MISMATCH = 1.2
_MAX_OBJECT_ASPECT_MISMATCH = 1.1


def resolve_mpp(
    image: ImageRecord | InputImage, width: int, height: int, file_mpp: float | None
) -> float | None:
    """Return the micrometers per pixel of a `width` x `height` image, or None if it is unknown.

    `image.mpp` comes first, then its size in centimeters, then `file_mpp`. Raise
    `UnreadableImageError` if `width_cm` and `height_cm` do not have the image's aspect ratio.

    The size of the whole object (`is_object_size`) comes last, and is ignored if it has another
    aspect ratio: the image then shows a detail, or the frame too.
    """
    if image.mpp:
        return image.mpp
    sides = (image.width_cm, width), (image.height_cm, height)
    estimates = [MICROMETERS_PER_CM * cm / pixels for cm, pixels in sides if cm]
    if not estimates:
        return file_mpp
    mismatch = max(estimates) / min(estimates)
    if image.is_object_size and (file_mpp or mismatch > _MAX_OBJECT_ASPECT_MISMATCH):
        return file_mpp
    if mismatch > _MAX_ASPECT_MISMATCH:
        raise UnreadableImageError(
            f"{image.width_cm:g} x {image.height_cm:g} cm is not the shape of its {width}"
            f" x {height} pixels; correct width_cm and height_cm, or give only one"
        )
    return sum(estimates) / len(estimates)
