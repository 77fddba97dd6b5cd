"""The model deployments. Each adds upload limits, `model` and pictures to a predictor."""
