"""Read the color space of HEIC and AVIF files that state nclx codes and no ICC profile."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import imagecodecs
import pillow_heif

from artauth.imaging.failures import create_unsupported_error

# Code points of ITU-T H.273.
PROFILE_NAMES: dict[int, Literal["rec2020", "displayp3"]] = {9: "rec2020", 12: "displayp3"}
"""The imagecodecs profile for each wide-gamut set of primaries. Others are treated as sRGB."""
HDR_TRANSFER_NAMES = {16: "PQ", 18: "HLG"}

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def read_nclx_profile(path: Path) -> bytes | None:
    """Return an ICC profile for the primary image's wide-gamut primaries. Raises for HDR."""
    return create_nclx_profile(pillow_heif.open_heif(path).info)


def create_nclx_profile(info: Mapping[Any, Any]) -> bytes | None:
    """Return `read_nclx_profile` for the `info` of an image that `pillow_heif` opened."""
    if info.get("icc_profile") or not (nclx := info.get("nclx_profile")):
        return None
    if transfer_name := HDR_TRANSFER_NAMES.get(nclx["transfer_characteristics"]):
        raise create_unsupported_error(f"HDR with the {transfer_name} transfer function")
    profile_name = PROFILE_NAMES.get(nclx["color_primaries"])
    return imagecodecs.cms_profile(profile_name) if profile_name else None
