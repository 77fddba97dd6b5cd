import os
import subprocess
import sys

import numpy as np
import pytest

from artauth import InputError, compare_images, read_image
from tests.similarity.reference import WINDOWS, assert_matches_reference, create_difficult_images


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("size", [11, 12, 28, 29, 47, 95, 96, 101, 224, 333])
@pytest.mark.slow
def test_scores_match_scikit_image(window, size):
    assert_matches_reference(create_difficult_images(size), window)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.slow
def test_real_painting_scores_match_scikit_image(data_directory, window):
    paths = sorted((data_directory / "paintings").glob("*/*.jpg"))[::400]
    assert_matches_reference(np.stack([read_image(path) for path in paths]), window)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.slow
def test_constant_gray_pairs_match_reference_at_min_float32_size(window):
    gray = np.arange(256.0)
    images = np.broadcast_to(gray.astype(np.uint8)[:, None, None, None], (256, 96, 96, 3))
    expected = (2 * np.outer(gray, gray) + 2.55**2) / (np.add.outer(gray**2, gray**2) + 2.55**2)
    assert np.abs(compare_images(images, window=window).ssim - expected).max() < 1e-5


def test_two_stack_scores_equal_single_stack_scores():
    images = np.random.default_rng(1).integers(0, 256, (77, 30, 30, 3), np.uint8)
    whole, part = compare_images(images), compare_images(images[:70], images[70:])
    assert np.allclose(part.ssim, whole.ssim[:70, 70:], atol=1e-9)
    assert np.array_equal(part.mse, whole.mse[:70, 70:])


def test_inverted_image_has_negative_ssim():
    noise = create_difficult_images(64)[2:3]
    assert compare_images(noise, 255 - noise).ssim[0, 0] < -0.9


@pytest.mark.parametrize(
    "images",
    [np.zeros((2, 32, 32, 3)), np.zeros((2, 32, 30, 3), "u1"), np.zeros((2, 10, 10, 3), "u1")],
)
def test_invalid_stacks_are_rejected(images):
    with pytest.raises(InputError):
        compare_images(images)


def run_in_subprocess(code, **env):
    command = [sys.executable, "-c", f"from tests.similarity.test_metric import *\n{code}"]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_portable_kernel_matches_reference(tmp_path):
    code = "assert_matches_reference(create_difficult_images(100), 'gaussian')"
    run_in_subprocess(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.slow
def test_16_lane_kernel_matches_reference(tmp_path):
    code = """
from artauth.similarity.kernels import simd
simd.LANES, simd._CPU_FEATURES = 16, ""
images = create_difficult_images(100)
assert_matches_reference(np.concatenate([images, 255 - images[:7]]), "gaussian")
"""
    run_in_subprocess(code, NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.slow
def test_second_process_loads_kernels_from_cache():
    compare_images(create_difficult_images(100))
    log = run_in_subprocess("compare_images(create_difficult_images(100))", NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log
    assert "data saved" not in log


def test_unknown_device_is_rejected():
    with pytest.raises(InputError, match="device='cuda' is not supported"):
        compare_images(create_difficult_images(16), device="cuda")


@pytest.mark.slow
def test_missing_gpu_is_reported():
    code = """
with pytest.raises(InputError, match="no NVIDIA GPU is visible"):
    compare_images(create_difficult_images(16), device="gpu")
"""
    pytest.importorskip("triton")
    run_in_subprocess(code, CUDA_VISIBLE_DEVICES="")


@pytest.mark.slow
def test_triton_kernels_match_reference_in_interpreter_under_autocast():
    pytest.importorskip("triton")
    code = """
import torch
from artauth.similarity.kernels import gpu
from benchmarks.similarity_gpu import compute_fused_ssim
from tests.similarity.reference import compute_reference_ssim

gpu._VECTOR_BUFFER_BYTES = 1 << 18  # Several passes.
for window, size in ("gaussian", 13), ("uniform", 9):
    with torch.autocast("cpu"):
        assert_matches_reference(create_difficult_images(size), window, device="gpu")
    a, b = create_difficult_images(40)[:2]
    peer_ssim = compute_fused_ssim(a[None], b[None], window, "cpu")[0, 0]
    assert abs(peer_ssim - compute_reference_ssim(a, b, window)) < 1e-4

images = np.random.default_rng(0).integers(0, 256, (130, 12, 12, 3), np.uint8)
for gpu.MIN_FLOAT16_IMAGE_SIZE, others, tolerance in (96, images[:3], 1e-5), (0, None, 2e-4):
    actual, expected = (compare_images(images, others, device=name) for name in ("gpu", "cpu"))
    assert abs(actual.ssim - expected.ssim).max() < tolerance
    assert np.array_equal(actual.mse, expected.mse)
"""
    run_in_subprocess(code, TRITON_INTERPRET="1")


@pytest.mark.parametrize(("capability", "shared_memory_kib"), [(80, 163), (89, 99), (90, 227)])
@pytest.mark.slow
def test_triton_kernels_compile_to_tensor_core_instructions(capability, shared_memory_kib):
    triton = pytest.importorskip("triton")
    import torch
    from triton.backends.compiler import GPUTarget

    from artauth.similarity.kernels import gpu, triton_kernels

    def compile_kernel(kernel, types, constants, warp_count):
        names = kernel.arg_names
        signature = dict(zip(names, types + ["constexpr"] * len(constants), strict=True))
        aligned = [
            i for i, name in enumerate(names[: len(types)]) if "*" in types[i] or "_count" in name
        ]
        source = triton.compiler.ASTSource(
            kernel, signature, dict(zip(names[len(types) :], constants, strict=True)),
            {(index,): [["tt.divisibility", 16]] for index in aligned},
        )  # fmt: skip
        target = GPUTarget("cuda", capability, 32)
        compiled = triton.compile(
            source, target=target, options={"num_warps": warp_count, "enable_fp_fusion": True}
        )
        assert compiled.metadata.shared <= 1024 * shared_memory_kib
        return compiled.asm["ptx"]

    for (dtype, vector_size), config in gpu.LAUNCH_CONFIGS.items():
        buffer_types = ["*fp16" if dtype == torch.float16 else "*fp32", "*fp32", "*fp32"]
        types = ["*i8", "*fp32", *buffer_types, *["i32"] * 3, "fp32", "fp32"]
        constants = [{128: 11, 64: 7}[vector_size], vector_size, gpu.BUILD_BLOCK_SIZE]
        compile_kernel(triton_kernels.build_patch_vectors, types, constants, 4)
        types = [*buffer_types * 2, "*fp64", *["i32"] * 4, "fp32"]
        constants = [vector_size, config.tile_rows, config.tile_columns, config.stage_count, True]
        ptx = compile_kernel(triton_kernels.accumulate_ssim, types, constants, config.warp_count)
        assert ("wgmma" if capability == 90 else "mma.sync") in ptx
