"""Decode images of any supported format to 8-bit sRGB, and encode them."""
