"""The CPU kernel's three inner loops, each short enough to fit in sixteen vector registers."""

from functools import cache

from artauth.similarity.kernels.simd import Int16Pairs, Vector, VectorPointer, compile_unrolled
from artauth.similarity.kernels.strips import STRIP_WIDTH

BAND_HEIGHT = 18
"""The number of rows filtered at a time, so that intermediate values stay in cache."""

X_GROUP_SIZE = 4
"""The number of images x scored together, which share one load of the moments of y."""


@compile_unrolled
def filter_row(
    radius: int, mse_width: int, x: VectorPointer, y: VectorPointer, weights: VectorPointer,
    bias: VectorPointer, out: VectorPointer, sums: VectorPointer,
) -> None:  # fmt: skip
    """Filter one row of x * y, exactly, and add its first `mse_width` products to `sums`.

    The window is symmetric, so two products that share a weight are added first. A vector holds
    two adjacent products, so one `dot` then applies four taps. Mirroring swaps adjacent columns,
    which is why one operand of each sum comes from `get_swapped_product`.
    """

    @cache
    def get_product(k: int) -> Int16Pairs:  # columns (2k, 2k + 1)
        return x.broadcast(k * X_GROUP_SIZE).as_pairs() * y[k].as_pairs()

    @cache
    def get_swapped_product(k: int) -> Int16Pairs:  # columns (2k, 2k - 1)
        return get_product(k).replace_odd_elements(get_product(k - 1))

    initial_value, total = bias.broadcast(0), sums[0]
    pending_pairs = list(range(mse_width // 2))
    for column in range(STRIP_WIDTH - 2 * radius):
        k, is_odd = divmod(column, 2)
        get_left = get_swapped_product if is_odd else get_product
        get_right = get_product if is_odd else get_swapped_product
        value = initial_value
        for j in range((radius + 1) // 2):
            mirrored_sum = get_left(k + is_odd + j) + get_right(k + radius - j)
            value += mirrored_sum.dot(weights[1 + 2 * j + is_odd].as_pairs())
        out[column] = value
        if column % 4 == 0 and len(pending_pairs) > 1:
            product_sum = get_product(pending_pairs.pop(0)) + get_product(pending_pairs.pop(0))
            total += product_sum.dot(weights[0].as_pairs())
    for k in pending_pairs:
        total += get_product(k).dot(weights[0].as_pairs())
    sums[0] = total


@compile_unrolled
def filter_column(radius: int, band: VectorPointer, weights: VectorPointer) -> None:
    """Filter one column of `band` in place, and move its last inputs to the next band's halo."""
    stride, halo = STRIP_WIDTH - 2 * radius, 2 * radius

    preloaded = {k: weights[k] for k in (1, 2)}  # There are no free registers for the others.
    inputs = [band[row * stride] for row in range(halo)]
    for row in range(BAND_HEIGHT):
        last_row = row + halo
        inputs.append(band[last_row * stride])
        if last_row >= BAND_HEIGHT:
            band[(last_row - BAND_HEIGHT) * stride] = inputs[last_row]
        # Smallest weights first: added last, they would round the same way at every pixel.
        value = inputs[row] + inputs[last_row]
        for k in range(1, radius):
            value += (inputs[row + k] + inputs[last_row - k]) * (preloaded.get(k) or weights[k])
        band[last_row * stride] = value + inputs[row + radius] * weights[radius]


@compile_unrolled
def accumulate_ssim(
    radius: int, filtered: VectorPointer, x: VectorPointer, y: VectorPointer, totals: VectorPointer
) -> None:
    """Add one row of SSIM to `totals`, from the `filtered` product and the moments `x` and `y`."""
    output_width = STRIP_WIDTH - 2 * radius
    band_stride = (BAND_HEIGHT + 2 * radius) * output_width
    row_sums: dict[int, Vector] = {}
    for column in range(output_width):
        mean_y, luminance_y, variance_y = (y[3 * column + k] for k in range(3))
        for n in range(X_GROUP_SIZE):
            mean_x, luminance_x, variance_x = (
                x.broadcast((3 * column + k) * X_GROUP_SIZE + n) for k in range(3)
            )
            luminance, difference = luminance_x + luminance_y, mean_x - mean_y
            covariance = filtered[n * band_stride + column] - mean_x * mean_y
            numerator = luminance - difference * difference
            ssim = numerator * (covariance / (luminance * (variance_x + variance_y)))
            row_sums[n] = row_sums[n] + ssim if column else ssim
    for n in range(X_GROUP_SIZE):
        totals[n] += row_sums[n]
