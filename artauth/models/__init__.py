"""The bundle format of every model, and its export, calibration and inference."""
