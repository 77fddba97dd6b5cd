"""SSIM kernels for CPUs and GPUs."""
