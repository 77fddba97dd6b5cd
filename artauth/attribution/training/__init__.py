"""Train an artist model."""
