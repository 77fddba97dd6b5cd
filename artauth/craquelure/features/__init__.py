"""Keypoints, descriptors and visual words of cracked surfaces."""
