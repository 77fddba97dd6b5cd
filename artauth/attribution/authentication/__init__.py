"""Test the claim that an image is by one artist, at a stated false accept rate."""
