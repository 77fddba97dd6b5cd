"""Make Numba's disk cache depend on all the source files of the CPU kernel.

Numba validates a cache entry against the decorated function's own file and closure only. Each
cached function therefore captures this hash in its closure.
"""

import zlib
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parent

_KERNEL_FILES = "cpu.py", "loops.py", "simd.py", "strips.py", "windows.py"


def compute_source_hash() -> int:
    """Return the CRC-32 of the files whose code or constants are compiled into the kernel."""
    return zlib.crc32(b"".join((SOURCE_DIRECTORY / name).read_bytes() for name in _KERNEL_FILES))
