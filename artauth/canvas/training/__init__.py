"""Train the canvas network. Run `python -m artauth.canvas.training --help`."""
