"""Identify image formats: by file name for listing, and by leading bytes for decoding."""

import re

SIGNATURE_BYTES = 132

TIFF_SUFFIXES = {".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".ptiff", ".qptiff"}
JPEG2000_SUFFIXES = {".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".jph"}
HEIF_SUFFIXES = {".heic", ".heif", ".hif", ".avif"}
DICOM_SUFFIXES = {".dcm", ".dicom"}
SUPPORTED_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".bmp", ".webp"),
    *(".svs", ".ndpi", ".scn", ".mrxs", ".vms", ".vmu", ".bif", ".svslide", ".czi", ".avs"),
    *TIFF_SUFFIXES,
    *JPEG2000_SUFFIXES,
    *HEIF_SUFFIXES,
    *DICOM_SUFFIXES,
}
UNSUPPORTED_SUFFIXES = {
    # Camera raw. Most are TIFF containers, of which only the preview could be decoded.
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf"),
    *(".rw2", ".rwl", ".raw", ".iiq", ".eip", ".3fr", ".fff", ".pef", ".srw", ".x3f", ".mos"),
    *(".mef", ".mrw", ".erf", ".dcr", ".kdc", ".gpr"),
    # Image editors and other raster formats.
    *(".psd", ".psb", ".xcf", ".kra", ".ora", ".afphoto", ".svg", ".eps", ".jxl", ".jxr", ".wdp"),
    *(".jls", ".jpm", ".exr", ".hdr", ".tga", ".pcx", ".pcd", ".pct", ".pict", ".dib", ".qoi"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".pfm", ".fits", ".fpx", ".sid", ".ecw", ".djvu"),
    *(".vips", ".dzi", ".szi", ".ptm", ".rti", ".dpx", ".cin", ".ico", ".icns", ".rwz"),
    # Microscopes and slide scanners.
    *(".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc", ".mds", ".mdsx", ".tmap", ".ndpis"),
    *(".afi", ".nd2", ".lif", ".lsm", ".oib", ".oif", ".oir", ".zvi", ".ims", ".im3", ".zarr"),
    *(".stk", ".mrc", ".nii", ".nrrd"),
}

_SUPPORTED_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8",
    "WEBP": rb"RIFF....WEBP",
    "animated AVIF": rb"....ftypavis",
    "AVIF": rb"....ftyp(.{4}){0,7}avi[fs]",
    "HEIF": rb"....ftyp(.{4}){0,7}(he[iv].|m[is]f1)",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "BMP": rb"BM.{12}.\0\0\0",
}
_UNSUPPORTED_SIGNATURES = {
    "camera raw": rb"II\*\0....CR\x02|IIR[OS]|IIU\0|FUJIFILM|....ftypcrx ",
    "Photoshop format": rb"8BPS",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
}


def detect_format(header: bytes) -> str | None:
    """Return the supported single-file format that starts with `header`, if any."""
    return _match_signature(_SUPPORTED_SIGNATURES, header)


def detect_unsupported_format(header: bytes) -> str | None:
    """Return the name of the unsupported image format that starts with `header`, if any."""
    return _match_signature(_UNSUPPORTED_SIGNATURES, header)


def is_dicom(header: bytes) -> bool:
    """Return whether `header`, of `SIGNATURE_BYTES`, starts a DICOM file."""
    return header[128:132] == b"DICM"


def _match_signature(signatures: dict[str, bytes], header: bytes) -> str | None:
    matches = (name for name, pattern in signatures.items() if re.match(pattern, header, re.DOTALL))
    return next(matches, None)
