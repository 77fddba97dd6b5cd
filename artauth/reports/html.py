"""Render a report: one self-contained HTML file, with every value escaped."""

import base64
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from artauth.imaging.encoding import encode_jpeg, encode_png
from artauth.io.storage import StoragePath


def write_report(directory: StoragePath, template: str, **values: object) -> None:
    """Render `template` with `values` to `report.html` in `directory`."""
    (directory / "report.html").write(render_template(template, **values))


def render_template(template: str, **values: object) -> str:
    """Return the HTML of `template`, a file name in `templates/`, rendered with `values`."""
    return _get_environment().get_template(template).render(values)


def encode_data_uri(data: bytes, media_type: str) -> str:
    """Return `data` as a base64 data URI."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def encode_jpeg_uri(pixels: NDArray[np.uint8]) -> str:
    """Return `pixels` of (height, width, 3) as the data URI of a JPEG without metadata."""
    return encode_data_uri(encode_jpeg(pixels), "image/jpeg")


def encode_png_uri(mask: NDArray[np.uint8]) -> str:
    """Return `mask` of (height, width) as the data URI of a PNG."""
    return encode_data_uri(encode_png(mask), "image/png")


def redact_parent_directories(value: object) -> object:
    """Shorten an image id outside its catalogue's directory tree, which reveals local paths."""
    if isinstance(value, str) and value.startswith("../../"):
        return "/".join(["…", *value.split("/")[-2:]])
    return value


def format_artist(value: object) -> str:
    """Return a label, or a sentence that contains labels, with spaces instead of underscores."""
    return str(value).replace("_", " ")


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("artauth.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=redact_parent_directories,
    )
    environment.filters["thousands"] = "{:,.0f}".format
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["artist"] = format_artist
    return environment
