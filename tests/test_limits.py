"""Input that exceeds a documented limit is rejected within a small CPU and memory budget."""

import os
import struct
import subprocess
import sys
import zlib
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile

import artauth
from tests.support import require_executable

pytestmark = pytest.mark.slow


def write_padded_image(file, content, side):
    """Write `content`, padded to a file size that is plausible for `side` x `side` pixels."""
    file.write_bytes(content)
    os.truncate(file, side * side // 1000)


def write_png(file, side, *, interlaced=False):
    """Write a PNG whose header declares `side` x `side` pixels, with 100 bytes of data."""

    def encode_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, interlaced)
    chunks = header, b"IDAT" + zlib.compress(bytes(100)), b"IEND"
    write_padded_image(file, b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, chunks)), side)


def write_gif(file, side):
    screen = struct.pack("<2H3B", side, side, 0x80, 0, 0) + bytes(6)
    frame = b"," + struct.pack("<4HB", 0, 0, side, side, 0) + b"\x02\x02\x44\x01\x00"
    write_padded_image(file, b"GIF89a" + screen + frame + b";", side)


def write_sparse_file(file, byte_count):
    with file.open("wb") as stream:
        stream.truncate(byte_count)


def write_parquet(file, row_count, path):
    """Write `row_count` copies of `path`, which compress to a few kilobytes."""
    column = pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int8), [path])
    pq.write_table(pa.table({"path": column}), file, store_schema=False)


def write_placeholder_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"never read")


CASES = {
    "pixels": ("tile a.png", lambda path: write_png(path, 400_000), "100,000,000,000 pixels"),
    "interlaced": (
        "tile a.png",
        lambda path: write_png(path, 21_000, interlaced=True),
        "400,000,000 pixels",
    ),
    "gif": ("tile a.gif", lambda path: write_gif(path, 22_000), "400,000,000 pixels"),
    "crack pixels": ("cracks a.png", lambda path: write_png(path, 11_000), "120,000,000 pixels"),
    "tiles": (
        "tile a.tif --size 8 --stride 1",
        lambda path: tifffile.imwrite(path, np.zeros((4000, 4000), np.uint8), compression="zlib"),
        "10,000,000 tiles",
    ),
    "bytes": (
        "tile a.csv",
        lambda path: write_sparse_file(path, 1_100_000_000),
        "1,000,000,000 bytes",
    ),
    "rows": (
        "tile a.csv",
        lambda path: path.write_text("path\n" + "a\n" * 5_000_001),
        "5,000,000 rows",
    ),
    "packed rows": (
        "tile a.parquet",
        lambda path: write_parquet(path, 50_000_000, "a"),
        "5,000,000 rows",
    ),
    "pairs": (
        "similarity flat",
        lambda path: write_placeholder_files(path, (f"{n}.jpg" for n in range(15_000))),
        "budget of 100,000,000",
    ),
    "one-work artists": (
        "train tiles many --target 0",
        lambda path: write_placeholder_files(path, (f"{n}/a.jpg" for n in range(3000))),
        "2,999 more labels",
    ),
}


@pytest.mark.parametrize(("command", "write_input", "message"), CASES.values(), ids=CASES)
def test_oversized_input_is_rejected_within_2_gb_and_20_seconds(
    tmp_path, command, write_input, message
):
    words = command.split()
    write_input(tmp_path / words[2 if words[0] == "train" else 1])
    single_thread_env = "env", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"  # Threads use memory.
    limited_python = (
        require_executable("prlimit"),
        "--data=2000000000",
        "--cpu=20",
        *single_thread_env,
        sys.executable,
    )
    result = subprocess.run(
        [*limited_python, "-m", "artauth", *words, "--out", "out"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_training_set_larger_than_driver_memory_is_rejected(
    three_artist_dataset, small_backbone, tmp_path, monkeypatch
):
    (limit_path := tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr("artauth.models.memory._CONTAINER_LIMIT_PATH", limit_path)
    train_tiles = partial(artauth.train_tiles, target="synthetic-swirls", **small_backbone)
    train_tile_cnn = partial(artauth.train_tiles, target="synthetic-swirls", architecture="cnn")
    train_artists = partial(artauth.train_artists, **small_backbone)
    for index, train in enumerate([train_tiles, train_tile_cnn, train_artists]):
        with pytest.raises(
            artauth.InputError, match=r"\b42 (works|images) .* fewer (works|images)"
        ):
            train(three_artist_dataset, tmp_path / str(index))
