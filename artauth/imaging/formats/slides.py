"""Open scanner vendors' slides through OpenSlide. Label and macro images are never read."""

from functools import partial
from pathlib import Path

import numpy as np
import openslide

from artauth.errors import TooLargeError, UnreadableImageError
from artauth.imaging.color import SampleLayout
from artauth.imaging.formats.dicom import read_instance_header
from artauth.imaging.limits import MAX_UNSTREAMED_PIXELS, check_claimed_size
from artauth.imaging.pyramid import create_pyramid_reader
from artauth.imaging.reader import Box, ImageReader, RgbArray
from artauth.imaging.signatures import DICOM_SUFFIXES
from artauth.io.storage import StoragePath

_INDEX_SUFFIXES = {".mrxs", ".vms", ".vmu"}
_DEFAULT_TILE_SIDE = 256


def is_vendor_slide(path: Path) -> bool:
    """Return whether `path` is in a scanner's own format, and not a plain tiled TIFF."""
    return openslide.OpenSlide.detect_format(path) not in {None, "generic-tiff"}


def reject_multi_file_remote_slide(file: StoragePath) -> None:
    """Raise if `file` needs its sibling files, which are not downloaded from a bucket with it."""
    needs_siblings = file.suffix in _INDEX_SUFFIXES
    if file.suffix in DICOM_SUFFIXES:
        instance = read_instance_header(file)
        needs_siblings = instance.is_resampled or not instance.is_pyramid_level
    if needs_siblings:
        raise UnreadableImageError(
            f"this {file.suffix} file is one part of a slide, and cannot be read from a bucket; "
            "copy the slide's directory to a local disk"
        )


def open_slide(path: Path, *, is_single_file: bool) -> ImageReader:
    """Open a slide, cropped to its bounds as in QuPath. Areas that were not scanned are white."""
    try:
        slide = openslide.OpenSlide(path)
    except openslide.OpenSlideError as error:
        # OpenSlide raises the same error for a corrupt slide and for a variant that it lacks.
        detail = str(error).replace(f"{path.parent}/", "")
        raise UnreadableImageError(
            f"OpenSlide cannot open this slide ({detail}); if none of its files is missing or "
            "truncated, export it as RGB OME-TIFF"
        ) from None
    bounds = _get_bounds(slide)
    tile_width, tile_height = (
        int(slide.properties.get(f"openslide.level[0].tile-{name}", _DEFAULT_TILE_SIDE))
        for name in ("width", "height")
    )
    if tile_width * tile_height > MAX_UNSTREAMED_PIXELS:
        raise TooLargeError(f"its header claims tiles of {tile_width:,} x {tile_height:,} pixels")
    if is_single_file:
        check_claimed_size(bounds.width, bounds.height, path.stat().st_size, "TIFF")
    profile = slide.color_profile.tobytes() if slide.color_profile else None

    def read_level(level: int, box: Box) -> RgbArray:
        downsample = slide.level_downsamples[level]
        corner = bounds.x + round(box.x * downsample), bounds.y + round(box.y * downsample)
        region = slide.read_region(corner, level, (box.width, box.height))
        is_opaque = region.getchannel("A").getextrema() == (255, 255)
        layout = SampleLayout("rgb", alpha_index=None if is_opaque else 3, profile=profile)
        return layout.convert_samples(np.asarray(region.convert("RGB") if is_opaque else region))

    full_width, full_height = slide.dimensions
    sizes = [
        (round(width * bounds.width / full_width), round(height * bounds.height / full_height))
        for width, height in slide.level_dimensions
    ]
    mpp = float(slide.properties.get(openslide.PROPERTY_NAME_MPP_X, 0)) or None
    create_reader = partial(create_pyramid_reader, sizes, read_level)
    return ImageReader(
        *sizes[0],
        mpp=mpp,
        tile_size=(tile_width, tile_height),
        create_box_reader=create_reader,
        is_slide=True,
    )


def _get_bounds(slide: openslide.OpenSlide) -> Box:
    """Return the scanned area in level-0 pixels: all of level 0, unless the slide states one."""
    defaults = Box(0, 0, *slide.dimensions)._asdict()
    values = (slide.properties.get(f"openslide.bounds-{name}", defaults[name]) for name in defaults)
    return Box(*map(int, values))
