"""Train a crack model."""
