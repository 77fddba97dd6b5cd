"""Triton kernels that compute the SSIM of a tile of image pairs on tensor cores.

At each window position, an image becomes the patch vector v = sqrt(weight) * (x - mean), with
sqrt(C2 / 2) in a spare element. The contrast-structure term of a pair is then
2 * dot(vx, vy) / (|vx|^2 + |vy|^2), so a tile of pairs costs one matrix product and seven
element-wise operations. A line is one row of window positions in one channel.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["image_size", "first_line"])
def build_patch_vectors(  # type: ignore[no-untyped-def]
    pixels, weights, vectors, means, energies, image_count, image_size, first_line, correction,
    stabilizer, tap_count: tl.constexpr, vector_size: tl.constexpr, block_size: tl.constexpr,
):  # fmt: skip
    """Write the patch vector, mean and squared norm of one position for `block_size` images.

    `pixels` is int8 of (channel, row, column, image), with 128 subtracted.
    """
    position = tl.program_id(0).to(tl.int64)
    image = tl.program_id(1) * block_size + tl.arange(0, block_size)
    line_length = image_size - tap_count + 1
    line = first_line + position // line_length
    column = position % line_length
    corner = (line // line_length * image_size + line % line_length) * image_size + column
    element = tl.arange(0, vector_size)
    tap = tl.minimum(element, tap_count * tap_count - 1)  # Padding has zero weight.
    offset = corner + tap // tap_count * image_size + tap % tap_count
    patch = tl.load(pixels + offset[None, :] * image_count + image[:, None]).to(tl.float32) + 128
    weight = tl.load(weights + element)
    mean = tl.sum(patch * weight[None, :], axis=1)

    # The term is invariant to a common scale. Varying the scale by position decorrelates the
    # float16 rounding errors of repeated patterns, so that they average out.
    dither = 1 + ((line * line_length + column) * 633 % 1024).to(tl.float32) / 1024
    constant = (stabilizer * dither).to(tl.float16).to(tl.float32)
    gain = tl.sqrt(weight * correction) * (constant / stabilizer)
    vector = (patch - mean[:, None]) * gain[None, :]
    vector = tl.where(element[None, :] == vector_size - 1, constant, vector)
    vector = vector.to(vectors.dtype.element_ty)

    index = position * image_count + image
    tl.store(vectors + index[:, None] * vector_size + element[None, :], vector)
    tl.store(means + index, mean)
    rounded = vector.to(tl.float32)  # With the norm of the rounded vector, SSIM(x, x) is 1.
    tl.store(energies + index, tl.sum(rounded * rounded, axis=1))


@triton.jit(do_not_specialize=["line_length", "upper_triangle"])
def accumulate_ssim(  # type: ignore[no-untyped-def]
    x_vectors, x_means, x_energies, y_vectors, y_means, y_energies, output, x_count, y_count,
    line_length, upper_triangle, half_c1, vector_size: tl.constexpr, tile_rows: tl.constexpr,
    tile_columns: tl.constexpr, stage_count: tl.constexpr, use_ptx: tl.constexpr,
):  # fmt: skip
    """Add the SSIM sum of one line to one tile of the float64 matrix `output`."""
    first_row, first_column = tl.program_id(0) * tile_rows, tl.program_id(1) * tile_columns
    if upper_triangle != 0 and first_row >= first_column + tile_columns:
        return
    i, j = first_row + tl.arange(0, tile_rows), first_column + tl.arange(0, tile_columns)
    element = tl.arange(0, vector_size)
    first_position = tl.program_id(2) * line_length
    total = tl.zeros((tile_rows, tile_columns), tl.float32)
    for position in tl.range(first_position, first_position + line_length, num_stages=stage_count):
        x_index, y_index = position * x_count + i, position * y_count + j
        x = tl.load(x_vectors + x_index[:, None] * vector_size + element[None, :])
        y = tl.load(y_vectors + y_index[None, :] * vector_size + element[:, None])
        x_mean, y_mean = tl.load(x_means + x_index), tl.load(y_means + y_index)
        x_energy, y_energy = tl.load(x_energies + x_index), tl.load(y_energies + y_index)
        products = tl.dot(x, y, input_precision="tf32x3")
        numerator = (x_mean[:, None] * y_mean[None, :] + half_c1) * products
        luminance = (x_mean * x_mean + 2 * half_c1)[:, None] + (y_mean * y_mean)[None, :]
        denominator = luminance * (x_energy[:, None] + y_energy[None, :])
        if use_ptx:
            reciprocal = tl.inline_asm_elementwise(
                "rcp.approx.ftz.f32 $0, $1;", "=r,r", [denominator], tl.float32, True, 1
            )
        else:  # Triton's interpreter has no inline assembly.
            reciprocal = 1 / denominator
        total += numerator * reciprocal
    offsets = i[:, None].to(tl.int64) * y_count + j[None, :]
    tl.atomic_add(output + offsets, 4 * total.to(tl.float64), sem="relaxed")
