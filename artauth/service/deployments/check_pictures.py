"""Warp a stored check's reference onto its photograph, for the web app's viewer."""

import numpy as np
import pyvips

from artauth.craquelure.matching.verdict import compare_to_reference
from artauth.craquelure.model import CrackModel
from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.registry.fingerprint import FingerprintFile
from artauth.craquelure.registry.store import RecordStore
from artauth.errors import NotFoundError
from artauth.imaging.decoding import read_image
from artauth.imaging.encoding import encode_jpeg
from artauth.imaging.reader import compute_fit_size
from artauth.service.pictures import MAX_JPEG_SIDE

_GRID_STEP = 8
"""The alignment is evaluated once in this many pixels, and interpolated between."""


def render_aligned_reference(
    store: RecordStore, model: CrackModel, work_id: str, check_number: int
) -> bytes:
    """Return a JPEG of the check's reference in its photograph's frame, black where it has none."""
    work = store.read_work(work_id)
    check = work.get_check(check_number)
    if (reference := work.find_reference(check.reference_sha256)) is None:
        raise NotFoundError("the work no longer has the reference of this check")
    photo = Photo(read_gray_image(store.get_check_photograph_path(work_id, check)), model)
    fingerprint = FingerprintFile(store.get_fingerprint_path(reference.key, model.bundle.checksum))
    if (alignment := compare_to_reference(photo, fingerprint).alignment) is None:
        raise NotFoundError("the photograph of this check does not align with its reference")

    height, width = photo.gray.shape
    display_width, display_height = compute_fit_size(width, height, MAX_JPEG_SIDE)
    xs = np.arange(0, display_width + _GRID_STEP, _GRID_STEP) * (width / display_width)
    ys = np.arange(0, display_height + _GRID_STEP, _GRID_STEP) * (height / display_height)
    grid = alignment.map_to_reference(np.stack(np.meshgrid(xs, ys), axis=-1))
    positions = pyvips.Image.new_from_array(grid.astype(np.float32)).affine(
        [_GRID_STEP, 0, 0, _GRID_STEP], oarea=[0, 0, display_width, display_height], extend="copy"
    )
    pixels = read_image(store.get_original_path(reference.key))
    bicubic = pyvips.Interpolate.new("bicubic")
    warped = pyvips.Image.new_from_array(pixels).mapim(positions, interpolate=bicubic)
    return encode_jpeg(warped.numpy())
