"""Normalize labels, so that different spellings of one label compare equal."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

# Letters without a Unicode decomposition, and typographic forms of ASCII punctuation.
_ASCII_EQUIVALENTS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"}
    | dict.fromkeys("‘’ʼ`", "'")
    | dict.fromkeys("‐–—−", "-")
)
_ACCENT_OR_INVISIBLE = re.compile("[\u0300-\u036f\u00ad\u200b\u200e\u200f\ufeff]")
# A sign ("HER2-", "-1") and a decimal mark ("1.5") distinguish classes, so they are not separators.
_SEPARATOR = re.compile(r"_|(?<!\d)[.,;]|[.,;](?!\d)")
_HYPHEN = re.compile(r"(?<=[\w.])(?:-| - )(?=\w)")
_TRAILING_SIGN = re.compile(r"\w(?:\+|-(?:$|[/,)]))")
"""In a label that has one, such as "ER-PR+", every hyphen is a minus sign."""
_LIFE_DATES = re.compile(r"(.+?) \((?:[^()\d]*, )?(\d{4}) ?[-–] ?(\d{4})\)")
_MIN_LIFESPAN_YEARS = 18


def normalize_label(label: str | None) -> str:
    """Return the comparison key of `label`: without case, accents or word separators."""
    decomposed = unicodedata.normalize("NFKD", label or "").casefold()
    text = _ACCENT_OR_INVISIBLE.sub("", decomposed).translate(_ASCII_EQUIVALENTS)
    unhyphenated = text if _TRAILING_SIGN.search(text) else _HYPHEN.sub(" ", text)
    return " ".join(_SEPARATOR.sub(" ", unhyphenated).split()) or text.strip()


def split_words(text: str) -> list[str]:
    """Return the normalized words of `text`, without punctuation."""
    return re.findall(r"\w+", normalize_label(text))


def choose_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each of `labels` to the most frequent spelling of its key, in NFC with single spaces.

    "Monet (1840-1926)" maps to "Monet" if that is a label too, and no other dates follow it.
    """
    keys = {label: normalize_label(label) for label, _ in Counter(labels).most_common()}
    spellings: dict[str, str] = {}
    dated_keys: dict[str, set[str]] = defaultdict(set)
    for label, key in keys.items():
        spellings.setdefault(key, " ".join(unicodedata.normalize("NFC", label).split()))
        match = _LIFE_DATES.fullmatch(label)
        if match and int(match[3]) - int(match[2]) >= _MIN_LIFESPAN_YEARS:
            dated_keys[normalize_label(match[1])].add(key)
    for name_key, variants in dated_keys.items():
        if name_key in spellings and len(variants) == 1:
            spellings[variants.pop()] = spellings[name_key]
    return {label: spellings[key] for label, key in keys.items()}
