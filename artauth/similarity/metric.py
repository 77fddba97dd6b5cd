"""SSIM and MSE between stacks of images, on a CPU or a GPU."""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from artauth.errors import InputError
from artauth.similarity.kernels.windows import WINDOWS, WindowName

Device = Literal["cpu", "gpu"]

MAX_SIZE = 2048


class Scores(NamedTuple):
    """Two matrices, with a row for each image of `a` and a column for each image of `b`."""

    ssim: NDArray[np.float64]
    mse: NDArray[np.float64]


def compare_images(
    a: NDArray[np.uint8],
    b: NDArray[np.uint8] | None = None,
    *,
    window: WindowName = "gaussian",
    device: Device = "cpu",
) -> Scores:
    """Compare every image of `a` with every image of `b`, or of `a` itself for half the work.

    Both are uint8 arrays of (n, size, size, 3). SSIM is that of Wang et al. (2004), averaged over
    the channels and over the pixels where the whole window fits; it agrees with scikit-image to
    1e-5. MSE is exact, in grey levels squared.
    """
    a, others = np.ascontiguousarray(a), np.ascontiguousarray(a if b is None else b)
    size = a.shape[1] if a.ndim > 1 else 0
    for stack in a, others:
        if stack.dtype != np.uint8 or stack.shape[1:] != (size, size, 3) or not len(stack):
            raise InputError(
                f"cannot compare {stack.dtype} of shape {stack.shape}; pass uint8 stacks of "
                "(n, size, size, 3), with one size"
            )
    validate_window(window, size)
    if device not in get_args(Device):
        raise InputError(f"device={device!r} is not supported; pass 'cpu' or 'gpu'")

    if device == "gpu":
        from artauth.similarity.kernels import gpu

        y = None if b is None else gpu.upload_images(others)
        ssim, errors = gpu.sum_ssim_and_squared_errors(gpu.upload_images(a), y, window)
    else:
        from artauth.similarity.kernels import cpu

        ssim, products = cpu.sum_ssim_and_products(a, None if b is None else others, window)
        energies = _compute_energies(a)
        other_energies = energies if b is None else _compute_energies(others)
        errors = energies[:, None] + other_energies - 2 * products
    if b is None:
        ssim, errors = _mirror_upper_triangle(ssim), _mirror_upper_triangle(errors)
    return average_sums(ssim, errors, window, size)


def average_sums(
    ssim_sums: NDArray[np.float64], error_sums: NDArray[np.float64], window: WindowName, size: int
) -> Scores:
    """Divide a kernel's sums by the number of terms."""
    ssim = ssim_sums / (3 * (size - WINDOWS[window].tap_count + 1) ** 2)
    ssim.clip(-1, 1, out=ssim)[error_sums == 0] = 1
    return Scores(ssim, error_sums / (3 * size**2))


def validate_window(window: str, size: int) -> None:
    """Raise `InputError` if `window` is unknown, or `size` is outside its range."""
    if window not in WINDOWS:
        raise InputError(f"there is no window {window!r}; choose from {', '.join(WINDOWS)}")
    if not (min_size := WINDOWS[window].tap_count) <= size <= MAX_SIZE:
        raise InputError(
            f"size {size} is out of range; the {window} window takes {min_size} to {MAX_SIZE}"
        )


def _mirror_upper_triangle(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    upper = np.triu(matrix, 1)
    return upper + upper.T


def _compute_energies(images: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return each image's sum of (x - 128)^2. Integers this small are exact in float64."""
    return np.array([np.dot(centered := image.ravel() - 128.0, centered) for image in images])
