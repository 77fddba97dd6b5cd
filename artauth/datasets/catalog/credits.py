"""Combine a catalogue row's artist, qualifier and attribution cells into one label."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from artauth.datasets.authorship import (
    ARTIST_SEPARATOR,
    ROLE_MARKER,
    parse_authorship,
    remove_biography,
)
from artauth.datasets.catalog.attribution_terms import CREATOR_WORDS, CULTURES
from artauth.datasets.labels import normalize_label, split_words

_CREDIT_LINE = re.compile(
    r"©|://|\b(?:courtesy|copyright|photo\w*|image|gift|bequest|bequeathed|donated|loan|lent"
    r"|purchased?|funds?|collection|museum|gallery|library|university|wikimedia|cc[ -]by)\b",
    re.IGNORECASE,
)
# After a nationality, these describe the artist's origin: "Greek, born Crete (probably Candia)".
_BIOGRAPHY_QUALIFIERS = {"school", "probably", "possibly", "perhaps", "?"}
_CACHE_SIZE = 65_536
# Beside another artist, these name a source or an earlier opinion and not a collaborator.
_NOT_COLLABORATOR = re.compile(r"\b(?:after|former|formerly|naar|nach)\b")


class _Credit(NamedTuple):
    name: str
    qualifier: str

    @property
    def is_creator(self) -> bool:
        """Whether this is the maker, and not a role such as publisher or sitter."""
        return bool(
            not self.qualifier
            or self.qualifier.startswith("and ")
            or parse_authorship(self.qualifier).qualifier
        )


@lru_cache(maxsize=_CACHE_SIZE)
def compose_label(artist: str, qualifiers: tuple[str, ...], attributions: tuple[str, ...]) -> str:
    """Return `artist` with any qualifier in parentheses, as `parse_authorship` reads it.

    A value in `qualifiers` counts unless it is a creator's role, such as "Painter". Of
    `attributions`, which are free text, only recognized qualifiers count. Any cell may hold
    values separated by "|", one per artist.
    """
    names = artist.split(ARTIST_SEPARATOR)
    credits = []
    for index, name in enumerate(names):
        roles = _select_artist_values(qualifiers, index, len(names))
        notes = _select_artist_values(attributions, index, len(names))
        if name.strip():
            credits.append(_Credit(name.strip(), _find_qualifier(name, roles, notes)))
    return ARTIST_SEPARATOR.join(dict.fromkeys(map(_format_credit, _select_makers(credits))))


def merge_labels(first: str, second: str) -> str:
    """Return the label of an image that has one row for each of its constituents."""
    labels = list(dict.fromkeys(f"{first}{ARTIST_SEPARATOR}{second}".split(ARTIST_SEPARATOR)))
    credits = [
        _Credit(label, (parse_authorship(label).qualifier or "").removeprefix(f"{ROLE_MARKER} "))
        for label in labels
    ]
    return ARTIST_SEPARATOR.join(credit.name for credit in _select_makers(credits))


@lru_cache(maxsize=_CACHE_SIZE)
def extract_display_name(text: str) -> str:
    """Return the attribution in display text such as "Claude Monet\\nFrench, 1840-1926"."""
    first_line, *other_lines = text.splitlines()
    qualified_lines = [
        line for line in other_lines if _find_note_qualifier(line) or line.startswith("and ")
    ]
    name = " ".join([first_line, *qualified_lines])
    shortened = remove_biography(name)
    is_equivalent = parse_authorship(shortened).qualifier == parse_authorship(name).qualifier
    return shortened if shortened and is_equivalent else name


@lru_cache(maxsize=_CACHE_SIZE)
def is_other_artist_name(attribution: str, artist: str) -> bool:
    """Return whether `attribution` is an artist's name that shares no word with `artist`."""
    return (
        parse_authorship(attribution).is_autograph
        and not _CREDIT_LINE.search(attribution)
        and not _has_common_word(attribution, artist)
    )


def _select_makers(credits: list[_Credit]) -> list[_Credit]:
    """Drop publishers, sitters, sources and former attributions, if another artist remains."""
    credits = [credit for credit in credits if credit.is_creator] or credits
    primary = [credit for credit in credits if not _NOT_COLLABORATOR.search(credit.qualifier)]
    return primary if any(parse_authorship(credit.name).artists for credit in primary) else credits


def _has_common_word(first: str, second: str) -> bool:
    return bool(set(split_words(first)) & set(split_words(second)) - CREATOR_WORDS - {"of"})


def _select_artist_values(cells: Sequence[str], index: int, artist_count: int) -> list[str]:
    """Return the values of `cells` for artist `index`; all of a cell whose count differs."""
    values = []
    for cell in cells:
        parts = cell.split(ARTIST_SEPARATOR)
        values += [parts[index]] if len(parts) == artist_count else parts
    return values


def _find_qualifier(name: str, roles: list[str], notes: list[str]) -> str:
    qualifiers = [role for role in roles if not _is_creator_role(role)] or [
        _find_note_qualifier(note, name) for note in notes if not _is_credit_line(note)
    ]
    return " ".join(re.sub(r"[(),:]", " ", " ".join(dict.fromkeys(qualifiers))).lower().split())


def _is_credit_line(note: str) -> bool:
    """Return whether `note` credits an owner or photographer, as "Photo: Studio Basset" does."""
    match = _CREDIT_LINE.search(note)
    # "Copy after Hals, formerly in the Six collection" is an attribution.
    return bool(match and not parse_authorship(note[: match.start()]).qualifier)


def _find_note_qualifier(note: str, name: str = "") -> str:
    """Return the qualifier that the free text `note` gives to the artist `name`, or ""."""
    artists, qualifier = parse_authorship(note)
    if not qualifier:
        return "and others" if len(artists) > 1 and _has_common_word(note, name) else ""
    is_biography = not CULTURES.isdisjoint(split_words(note)[:1])
    return "" if is_biography and _BIOGRAPHY_QUALIFIERS.issuperset(qualifier.split()) else qualifier


def _is_creator_role(role: str) -> bool:
    words = re.findall(r"\w+|\?", normalize_label(role))
    if words[:1] in (["artist"], ["painter"]) and words[1:2] == ["and"]:  # "Artist and publisher"
        return parse_authorship(role).qualifier is None
    return all(word in CREATOR_WORDS or word.removesuffix("s") in CREATOR_WORDS for word in words)


def _format_credit(credit: _Credit) -> str:
    name, qualifier = credit
    if not qualifier or not parse_authorship(name).is_autograph:
        return name
    is_recognized = parse_authorship(f"({qualifier})") == ((), qualifier)
    return f"{name} ({qualifier})" if is_recognized else f"{name} ({ROLE_MARKER} {qualifier})"
