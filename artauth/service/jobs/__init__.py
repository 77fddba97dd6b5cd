"""Batches and long work, which run in the background and survive a restart."""
