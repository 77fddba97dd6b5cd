"""Read the DICOM attributes that say which slide a file belongs to, and which level it holds."""

import io
from typing import NamedTuple

from artauth.errors import UnreadableImageError
from artauth.imaging.failures import PARSER_ERRORS, create_unsupported_error
from artauth.imaging.signatures import is_dicom
from artauth.io.storage import StoragePath

_WHOLE_SLIDE_SOP_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
_LAST_TAG = 0x00480007
"""Total Pixel Matrix Rows. The per-frame attributes, which can be large, follow it."""
_HEADER_BYTES = 1 << 20


class DicomInstance(NamedTuple):
    """One file of a slide. Labels, overviews and thumbnails are not pyramid levels.

    `image_uid` is shared by copies of the file, and by the files that one level is split into.
    `container_id` identifies the glass slide.
    """

    series_uid: str
    is_pyramid_level: bool
    is_resampled: bool
    width: int
    image_uid: str
    container_id: str


def read_instance_header(file: StoragePath) -> DicomInstance:
    """Read the header of `file`. Raises `UnreadableImageError` unless it is part of a slide."""
    # pydicom takes a quarter of a second to import, and most collections have no DICOM.
    from pydicom.errors import BytesLengthException, InvalidDicomError
    from pydicom.filereader import read_partial

    with file.open() as stream:
        header = stream.read(_HEADER_BYTES)
    if not is_dicom(header):
        raise UnreadableImageError("not a DICOM file")
    try:
        dataset = read_partial(io.BytesIO(header), stop_when=lambda tag, *_: tag > _LAST_TAG)
        sop_class, series_uid = dataset.SOPClassUID, str(dataset.SeriesInstanceUID)
        image_type = list(dataset.get("ImageType") or [])
        width = int(dataset.get("TotalPixelMatrixColumns") or 0)
        image_uid = str(dataset.get("ConcatenationUID") or dataset.SOPInstanceUID)
        container_id = str(dataset.get("ContainerIdentifier") or "")
    except (*PARSER_ERRORS, AttributeError, BytesLengthException, InvalidDicomError) as error:
        raise UnreadableImageError(f"its DICOM header is corrupt or truncated ({error})") from None
    if sop_class != _WHOLE_SLIDE_SOP_CLASS:
        raise create_unsupported_error("DICOM other than a whole-slide image")
    return DicomInstance(
        series_uid,
        "VOLUME" in image_type,
        "RESAMPLED" in image_type,
        width,
        image_uid,
        container_id,
    )
