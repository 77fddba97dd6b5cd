import hashlib
import io
import json
from datetime import timedelta

import pytest
from pyarrow import fs

from artauth.io.storage import StoragePath, redact_uri


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://bucket/jane@museum.org/maps", "s3://bucket/jane@museum.org/maps"),
        ("s3://key:secret@bucket/jane@museum.org?region=x", "s3://bucket/jane@museum.org"),
        ("s3://key:se/cret@bucket/jane@museum.org", "s3://bucket/jane@museum.org"),
        ("http://root:p@ss@milvus:19530", "http://milvus:19530"),
        ("file:///data/a:b//jane@museum.org", "file:///data/a:b//jane@museum.org"),
    ],
)
def test_redaction_removes_only_credentials_and_options(uri, expected):
    assert redact_uri(uri) == expected


class MarkerlessGcs(fs.SubTreeFileSystem):
    """Lists objects and no prefixes, as Arrow does on GCS."""

    type_name = "gcs"

    def get_file_info(self, selector):
        return [entry for entry in super().get_file_info(selector) if entry.is_file]


def test_gcs_listing_includes_subdirectories(tmp_path):
    for name in "out/run.json", "out/kept/a/1.png", "out/kept/b/1.png", "out/.artauth/part":
        (StoragePath.from_uri(tmp_path) / name).write("")
    directory = StoragePath(MarkerlessGcs(str(tmp_path), fs.LocalFileSystem()), "out")
    assert (directory.list_names(), (directory / "kept").list_names()) == (
        {"run.json", "kept"},
        {"a", "b"},
    )
    assert [entry.path for entry in directory.list_entries() if entry.is_file] == ["out/run.json"]


@pytest.mark.parametrize(
    ("query", "expected_seconds"), [("", 30), ("?scheme=http", 30), ("?retry_limit_seconds=5", 5)]
)
def test_gcs_retry_limit_defaults_to_30_seconds(query, expected_seconds):
    path = StoragePath.from_uri(f"gs://anonymous@bucket/a{query}")
    _, (options,) = path.filesystem.__reduce__()
    expected = timedelta(seconds=expected_seconds)
    assert (path.path, options["retry_time_limit"]) == ("bucket/a", expected)


def test_checksum_reads_in_large_chunks(tmp_path, monkeypatch):
    content, read_sizes = bytes(range(256)) * 80_000, []
    (tmp_path / "scan").write_bytes(content)

    class CountingFile(io.FileIO):
        def read(self, size):
            read_sizes.append(size)
            return super().read(size)

        def readinto(self, buffer):
            read_sizes.append(len(buffer))
            return super().readinto(buffer)

    monkeypatch.setattr(StoragePath, "open", lambda path: CountingFile(path.path))
    assert (
        StoragePath.from_uri(tmp_path / "scan").compute_checksum()
        == hashlib.sha256(content).hexdigest()
    )
    assert len(read_sizes) == 3


def test_truncated_read_is_repeated_once(monkeypatch):
    contents = iter([b'{"a"', b'{"a": 1}', b"{", b"{"])
    monkeypatch.setattr(StoragePath, "read", lambda _: next(contents))
    assert StoragePath.from_uri("record").read_and_parse_with_retry(json.loads) == {"a": 1}
    with pytest.raises(json.JSONDecodeError):
        StoragePath.from_uri("record").read_and_parse_with_retry(json.loads)
