"""Locate the canvas in a photograph of a painting, and correct its perspective."""
