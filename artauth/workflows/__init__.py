"""Commands that combine several analyses, check an installation or download data."""
