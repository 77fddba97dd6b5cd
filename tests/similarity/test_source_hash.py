import shutil

import pytest

from artauth.similarity.kernels import cpu, source_hash, strips


def get_closure_values():
    """Return what Numba hashes into the cache key of each kernel, without compiling it."""
    window = strips.quantize_window("gaussian")
    kernels = (
        cpu._compile_strip_scorer.__wrapped__(5, 18),
        strips._compile_strip_loader.__wrapped__(window, 4, 1),
    )
    return [[cell.cell_contents for cell in kernel.py_func.__closure__] for kernel in kernels]


@pytest.mark.parametrize("name", ["loops.py", "simd.py", "windows.py"])
def test_editing_a_kernel_file_changes_the_cache_keys(name, tmp_path, monkeypatch):
    original = get_closure_values()
    for path in source_hash.SOURCE_DIRECTORY.glob("*.py"):
        shutil.copy(path, tmp_path)
    monkeypatch.setattr(source_hash, "SOURCE_DIRECTORY", tmp_path)
    assert get_closure_values() == original
    with (tmp_path / name).open("a") as file:
        file.write("C1 = 0\n")
    assert all(new != old for new, old in zip(get_closure_values(), original, strict=True))
