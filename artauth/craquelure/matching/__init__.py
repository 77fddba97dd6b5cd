"""Decide whether two photographs show the same surface."""
