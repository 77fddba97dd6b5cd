"""Entropy-selected tiles, tile classifiers and probability maps (Frank and Frank, 2021)."""
