"""Measure an artist model on labeled images."""
