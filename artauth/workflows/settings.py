"""Defaults that the command line shows. Imports nothing."""

WIKIART_URL = "https://www.wikiart.org/en"
WIKIART_MIN_WORKS = 250
