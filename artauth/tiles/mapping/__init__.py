"""Score tiles with a trained model, and render probability maps."""
