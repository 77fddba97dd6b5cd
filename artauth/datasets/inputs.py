"""The inputs of the predictors: paths, bytes, PIL images and arrays, with an optional scale."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
from PIL import Image

from artauth.datasets.records import ImageRecord
from artauth.errors import InputError, UnreadableImageError
from artauth.imaging.decoding import ImageSource
from artauth.io.storage import StoragePath, redact_uri


@dataclass(frozen=True, eq=False)
class InputImage:
    """An image with the `id` that its result reports, and optionally its physical scale.

    `width_cm` and `height_cm` are the size of what it shows. `mpp` is micrometers per pixel.
    `is_object_size` is as in `ImageRecord`.
    """

    source: ImageSource = field(repr=False)
    _: KW_ONLY
    id: str = ""
    width_cm: float | None = None
    height_cm: float | None = None
    mpp: float | None = None
    is_object_size: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        for name in "width_cm", "height_cm", "mpp":
            if (value := getattr(self, name)) is not None and not 0 < value < np.inf:
                raise InputError(f"{name}={value} is invalid; pass a positive number")


type ImageInput = ImageSource | InputImage | ImageRecord
type ImageInputs = ImageInput | Iterable[ImageInput]


def normalize_inputs(images: ImageInputs) -> list[InputImage]:
    """Return one `InputImage` per input, in order. The default id is the path, or else the index.

    A numeric array of up to three axes is one image. Any other array is a batch along axis 0.
    """
    if isinstance(images, Mapping) or hasattr(images, "columns"):
        raise InputError(
            f'images is a {type(images).__name__}; pass one of its columns, such as batch["image"]'
        )
    items = images if isinstance(images, Iterable) and _is_batch(images) else [images]
    return [_normalize_input(item, index) for index, item in enumerate(items)]


@contextmanager
def name_image_in_errors(image: InputImage) -> Iterator[None]:
    """Attach `image.id` as a note to any `UnreadableImageError`, leaving its message unchanged."""
    try:
        yield
    except UnreadableImageError as error:
        error.add_note(f"image: {image.id}")
        raise


def _is_batch(images: Iterable[object]) -> bool:
    if isinstance(images, np.ndarray):
        is_numeric = images.dtype.kind in "biufc"
        return (images.ndim > 3 or images.shape == (0,)) if is_numeric else images.ndim > 0
    return not isinstance(images, str | bytes | bytearray | memoryview | io.IOBase)


def _normalize_input(item: object, index: int) -> InputImage:
    if isinstance(item, ImageRecord):
        scale = {"width_cm": item.width_cm, "height_cm": item.height_cm, "mpp": item.mpp}
        return InputImage(item.file, id=item.id, is_object_size=item.is_object_size, **scale)
    if isinstance(item, InputImage):
        default = _normalize_input(item.source, index)
        return replace(item, source=default.source, id=item.id or default.id)
    if isinstance(item, bytearray | memoryview):
        item = bytes(item)
    if isinstance(item, str | os.PathLike | StoragePath):
        return InputImage(item, id=redact_uri(str(item)))
    if isinstance(item, bytes | np.ndarray | Image.Image):
        return InputImage(item, id=str(index))
    raise InputError(
        f"image {index} is a {type(item).__name__}; pass a path, bytes, a PIL image or an array"
    )
