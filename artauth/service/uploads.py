"""An uploaded image. No value that a client sends is used as a path."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from artauth.craquelure.settings import MAX_PIXELS
from artauth.datasets.records import ImageRecord
from artauth.errors import UnreadableImageError
from artauth.imaging.decoding import is_self_contained, open_image
from artauth.io.storage import StoragePath

_MAX_FILENAME_LENGTH = 255
_MAX_PATH_LENGTH = 1000


@dataclass(frozen=True)
class Upload:
    """An uploaded file and its form fields, which are named as in `ImageRecord`."""

    filename: str | None
    content: bytes = field(repr=False)
    _: KW_ONLY
    width_cm: float | None = None
    mpp: float | None = None
    captured: str | None = None
    title: str | None = None
    label: str | None = None
    area: str | None = None

    @property
    def image_id(self) -> str:
        """The file's base name."""
        return sanitize_file_name(self.filename).rpartition("/")[2]

    @contextmanager
    def open_record(self) -> Iterator[ImageRecord]:
        """Yield a record of the upload, saved alone so that a decoder can find no other file.

        Raise `TooLargeError` if its header declares more than `MAX_PIXELS`.
        """
        if self.content and not is_self_contained(self.content):
            raise UnreadableImageError("not an image in a format that the service reads")
        with tempfile.TemporaryDirectory(prefix="artauth-upload-") as directory:
            path = Path(directory, "upload")
            path.write_bytes(self.content)
            hint = "send a smaller image, or submit a job"
            open_image(path, lambda image: image.check_pixel_limit(MAX_PIXELS, hint))
            yield ImageRecord(
                self.image_id,
                StoragePath.from_uri(path),
                len(self.content),
                "",
                width_cm=self.width_cm,
                mpp=self.mpp,
                captured=self.captured,
                title=self.title,
                label=self.label,
                area=self.area,
            )


def sanitize_file_name(name: str | None) -> str:
    """Return `name` as a relative path, without control characters or surrogates."""
    parts = re.split(r"[/\\]", re.sub(r"[\x00-\x1f\ud800-\udfff]", "", name or ""))
    path = "/".join(part[-_MAX_FILENAME_LENGTH:] for part in parts if part.strip("."))
    return path[-_MAX_PATH_LENGTH:] or "upload"
