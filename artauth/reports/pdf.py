"""Typeset a PDF with Typst. Values reach a template as JSON, so they are never parsed as markup."""

import json
import logging
import re
import tempfile
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import count
from pathlib import Path

import typst
from pydantic import BaseModel

log = logging.getLogger(__name__)

_FONT_ADVICE = "install the Noto fonts (Debian: fonts-noto-core and fonts-noto-cjk) and print again"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_BIDI_CONTROLS = re.compile(r"[\u202a-\u202e\u2066-\u2069]")
_RIGHT_TO_LEFT_CLASSES = {"R", "AL"}


def render_pdf(template: str, document: BaseModel) -> bytes:
    """Return the PDF of `template`, a Typst file in `templates/` that reads `document.json`.

    Each `bytes` value of `document` is an encoded image, which the template receives as a path.
    A character that no installed font has is printed as its code point. That is logged, and the
    template must print `sys.inputs.font_warning`.
    """
    fonts = _find_fonts()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        image_paths = (directory / f"image-{index}" for index in count())
        content = json.dumps(
            _serialize_value_and_write_images(document.model_dump(), image_paths),
            ensure_ascii=False,
        )
        font_warning = ""
        if missing := _find_missing_characters("".join(dict.fromkeys(content)), fonts):
            log.warning(f"Warning: no installed font can print {missing[:40]}; {_FONT_ADVICE}")
            font_warning = f"Characters without a font are printed as [U+…]; {_FONT_ADVICE}."
            content = content.translate({code: f"[U+{code:04X}]" for code in map(ord, missing)})
        (directory / "document.json").write_bytes(content.encode())
        source = directory / template
        source.write_bytes((files("artauth.reports") / "templates" / template).read_bytes())
        return typst.compile(source, font_paths=fonts, sys_inputs={"font_warning": font_warning})


def isolate_text_direction(text: str) -> str:
    """Return `text` so that, inside a sentence, it cannot reorder the words around it."""
    text = _BIDI_CONTROLS.sub("", text)
    if _RIGHT_TO_LEFT_CLASSES.isdisjoint(map(unicodedata.bidirectional, text)):
        return text
    return f"\N{FIRST STRONG ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}"


@cache
def _find_fonts() -> typst.Fonts:
    """Return the system's fonts, and Typst's own for Latin, Greek and Cyrillic."""
    return typst.Fonts()


def _serialize_value_and_write_images(value: object, image_paths: Iterator[Path]) -> object:
    """Return `value` as JSON data. Each image is written to the next of `image_paths`."""
    match value:
        case dict():
            return {
                key: _serialize_value_and_write_images(item, image_paths)
                for key, item in value.items()
            }
        case list() | tuple():
            return [_serialize_value_and_write_images(item, image_paths) for item in value]
        case bytes():
            (path := next(image_paths)).write_bytes(value)
            return path.name
        case str():
            return _CONTROL_CHARACTERS.sub(" ", value)
    return value


def _find_missing_characters(characters: str, fonts: typst.Fonts) -> str:
    """Return the `characters` that none of `fonts` has, by bisection.

    Typst reports a missing glyph only when it exports PDF/A.
    """
    if characters.isascii():
        return ""
    try:
        inputs = {"text": " ".join(characters)}
        typst.compile(
            b"#sys.inputs.text", font_paths=fonts, sys_inputs=inputs, pdf_standards="a-2b"
        )
    except typst.TypstError:
        if len(characters) == 1:
            return characters
        middle = len(characters) // 2
        halves = characters[:middle], characters[middle:]
        return "".join(_find_missing_characters(half, fonts) for half in halves)
    return ""
