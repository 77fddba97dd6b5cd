"""Parse a label into the artists that it names and the qualifier of its attribution."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from artauth.datasets.catalog.attribution_terms import (
    CULTURE_MODIFIERS,
    CULTURES,
    NON_SURNAME_CULTURES,
    PERIOD_WORDS,
    SURNAME_CULTURES,
)
from artauth.datasets.labels import normalize_label, split_words

ARTIST_SEPARATOR = "|"
ROLE_MARKER = "role:"
"""Introduces a qualifier of any wording, as in "Cock, Hieronymus (role: publisher)"."""

_ANONYMOUS = re.compile(
    r"""
    \b(?:unknown|unidentified|unattributed|unrecorded|undetermined|unassigned|once\ known
      |not\ (?:known|recorded|identified)|no\ artist|various\ artists|anon|anonym\w*|anoniem|anonimo
      |onbekend|unbekannt\w*|inconnu|ignoto|sconosciuto|non\ identifi\w+|desconocido|okand|ukendt
      |ubekendt|tuntematon|nieznany)\b
    | ^(?:n\ [adn]|na|none|null|nan|tbd|unsigned|various|)$
    """,
    re.VERBOSE,
)
_QUALIFIER = re.compile(
    rf"""
    (?<=\(){ROLE_MARKER}[^()]*
    | (?:(?:\b(?:and|or|with|his|her|the|an?|in|by|from|und|et)|&)\s+)*
      \b(?:
        (?:workshops?|wkshp|studio|circle|followers?|school|imitators?|imitations?|assistants?
          |pupils?|copy|copies|copyist|replicas?|reproductions?|pastiche|fakes?|forgery|forgeries
          |att|attr|attrib|attributed|attributable|(?:former\ )?attribution|ascribed|after
          |possibly|probably|perhaps|presumably|formerly|disputed|doubtful|rejected|uncertain
          |pseudo|bears\ signature|(?<=and\ )others|other\ artists|et\ al|^not(?=\ \w)
          |(?:associated\ with|based\ on|(?:influenced|inspired)(?=\ by))
          |(?:student|apprentice|disciple|shop|sphere|milieu|period)(?=\ of\b|\s*\))
          |(?:manner|style|associate)(?=\ of\b|\s*\))|(?<=,\ )(?:manner|style)$)
        \b\.?(?:\s+(?:of|to|by|from)\b)?
      | (?:atelier|bottega|umkreis|umfeld|entourage|cerchi[ao]|ambito|nachfolger?|nachahmer
          |suiveurs?|seguace|seguidor|ecole|scuola|escuela|attribuee?|attribuit[oa]|atribuid[oa]
          |zugeschrieben|toegeschreven|toeschrijving|mogelijk|tillskriven|skola|d['’\ ]apres|kopie
          |copie|copia|navolger|omgeving|werkplaats|obrador|eleve|allievo|discipulo|leerling
          |dans\ le\ gout|(?:taller|circulo|maniere|maniera|genre)(?=\ d[ei]\b|\s*\))
          |(?:schuler|kreis|art|manier|kring|trant)(?=\ (?:von|des)\b|(?<!art)\ van\b|\s*\))
          |(?:naar|nach)(?=\s+\w)|(?:^|(?<=\()|(?<=,\ ))(?:naar|nach)(?=\)|$))
        \b(?:\s+(?:de|du|di|des|von|van|aan|a)\b(?!\.))?
      )
    | (?:schule|werkstatt)\b(?:\s+(?:des|von)\b)?  # German joins these to the name.
    | [?？]
    """,
    re.IGNORECASE | re.VERBOSE,
)
# In "(born 1590?, died after 1650)", "?" and "after" qualify the dates and not the attribution.
_UNCERTAIN_DATE = re.compile(
    r"(?:\b(?:after|nach|possibly|probably|perhaps|ca?\.)\s*|\?)*"
    r"\b\d{3,4}(?:/\d{1,4})?s?(?:\?|\s*\(\?\))?",
    re.IGNORECASE,
)
_BIOGRAPHY = re.compile(r"\([^()]*\d[^()]*\)")
# "Master of the Fontainebleau School" is the conventional name of one artist.
_CONVENTIONAL_NAME = re.compile(r"^master of the (?:(?!and\b)\w+ )+school\b", re.IGNORECASE)
# The lookahead excludes a conjunction in parentheses, and the lookbehind one between dates.
_CONJUNCTION = re.compile(r"(?<!\d) (?:and|or|with|und|et|&|/) (?![^()]*\))")
_SEMICOLON = re.compile(r";(?![^()]*\))")
_SINGLE_NAME_WITH_CONJUNCTION = re.compile(
    r"master\b|gilbert (&|and) george|christo (&|and) jeanne claude|currier (&|and) ives"
)
_DATE_TOKEN = re.compile(
    r"""
    \b(?:ca?\s+)?\d+(?:st|nd|rd|th|s|e)?(?:\s*c\b)?
    | \b(?:\w+teenth|tenth|eleventh|twelfth|twentieth|x[ivx]+e?)\b
    | \b[a-z]+(?=\ (?:dynasty|period)\b)
    """,
    re.VERBOSE,
)
_DEMONYM = re.compile(r"\w+(?:an|ish|ese|ic|ine|id)")


class Authorship(NamedTuple):
    """The `artists` that a label names, none if it is anonymous, and its `qualifier`."""

    artists: tuple[str, ...]
    qualifier: str | None

    @property
    def is_autograph(self) -> bool:
        """Whether the label attributes the work to exactly one artist, without a qualifier."""
        return len(self.artists) == 1 and self.qualifier is None


@lru_cache(maxsize=65_536)
def parse_authorship(label: str | None) -> Authorship:
    """Parse `label`: "Workshop of Rubens" gives `(("Rubens",), "workshop of")`."""
    text = unicodedata.normalize("NFC", label or "").replace("_", " ")
    matches = list(_QUALIFIER.finditer(_mask_non_qualifiers(text)))
    qualifier = " ".join(text[match.start() : match.end()].lower() for match in matches)
    for match in reversed(matches):
        text = text[: match.start()] + ARTIST_SEPARATOR + text[match.end() :]
    fragments = remove_biography(text).split(ARTIST_SEPARATOR)
    names = [name.strip(" ,;:-()[]") for fragment in fragments for name in _split_names(fragment)]
    artists = tuple(name for name in names if not _is_anonymous(name))
    if not qualifier and 0 < len(artists) < sum(map(bool, names)):
        qualifier = "and anonymous"
    return Authorship(artists, qualifier or None)


def remove_biography(name: str) -> str:
    """Return `name` without parentheses that hold dates, such as "(French, 1840-1926)"."""
    without_dates = _BIOGRAPHY.sub(lambda match: "|" * (ARTIST_SEPARATOR in match[0]), name)
    return " ".join(without_dates.split())


def _mask_non_qualifiers(text: str) -> str:
    """Return `text` at the same length, without accents, hyphens, dates or conventional names."""
    masked = "".join(unicodedata.normalize("NFD", char)[0] for char in text).replace("-", " ")
    for pattern in (_UNCERTAIN_DATE, _CONVENTIONAL_NAME):
        masked = pattern.sub(lambda match: "0" * len(match[0]), masked)
    return masked


def _split_names(text: str) -> list[str]:
    """Split "Rubens and Snyders" or "Rubens; Snyders" into the names of its artists."""
    first, *others = _SEMICOLON.split(text)
    names = []
    # In "Monet; French", the second part is a nationality and not an anonymous collaborator.
    for part in [first, *(other for other in others if not _is_culture(other))]:
        is_single = _SINGLE_NAME_WITH_CONJUNCTION.match(normalize_label(part)) or _is_culture(part)
        names += [part] if is_single else _CONJUNCTION.split(part)
    return names


def _is_anonymous(name: str) -> bool:
    """Return whether `name` is a placeholder such as "Unknown", or a culture or period."""
    return bool(_ANONYMOUS.search(" ".join(split_words(name)))) or _is_culture(name)


def _is_culture(name: str) -> bool:
    """Return whether `name` is only a culture, place or period, as "American 19th Century" is."""
    # A nationality that is no surname is followed by a place: "Italian, Cremona".
    if normalize_label(re.split("[,(]", name)[0]) in NON_SURNAME_CULTURES:
        return True
    text = " ".join(split_words(name))
    words = set(_DATE_TOKEN.sub(" ", text).split())
    name_words = words - CULTURES - PERIOD_WORDS - CULTURE_MODIFIERS
    has_period = not words.isdisjoint(PERIOD_WORDS)
    if not name_words:
        return (has_period or not words.isdisjoint(CULTURES)) and text not in SURNAME_CULTURES
    # An adjective before a period is an unlisted culture: "Moravian 15th Century".
    is_demonym = bool(_DEMONYM.fullmatch(" ".join(name_words)))
    return has_period and is_demonym and "," not in name and "master" not in words
