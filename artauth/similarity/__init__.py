"""SSIM and MSE for every pair in a collection, and its near-duplicates."""
