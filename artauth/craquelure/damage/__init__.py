"""Detect and render the changes between two photographs of one surface."""
