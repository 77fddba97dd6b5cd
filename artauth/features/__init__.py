"""Local features, and the geometry that tells whether two images show the same picture."""
