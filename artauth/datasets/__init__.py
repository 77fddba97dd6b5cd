"""List collections of images, with their labels, scales and splits."""
