"""A bundle is a directory with `manifest.json`, written last, and the files that it lists.

Weights are safetensors and the graph is ONNX, so opening a bundle never unpickles or runs code.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from artauth import __version__
from artauth.errors import CorruptArtifactError, InputError
from artauth.io.storage import PathOrUri, StoragePath

FORMAT_VERSION = 2
"""The newest format that can be read. A manifest states the oldest one that can hold it."""

MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"
GRAPH_FILE = "model.onnx"
INT8_GRAPH_FILE = "model-int8.onnx"


class Manifest(BaseModel):
    """The fields of every model. Subclasses add preprocessing and calibration, and type `metrics`.

    `data` lists the SHA-256 of each training file. `files` maps each bundle file to its SHA-256.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = 1
    artauth: str = __version__
    kind: str
    labels: list[str]
    metrics: Mapping[str, Any]
    data: list[str]
    files: dict[str, str] = {}


@dataclass(frozen=True)
class Bundle[M: Manifest]:
    """An opened model. `checksum` is the SHA-256 of the manifest, and so covers every file."""

    directory: StoragePath
    manifest: M
    checksum: str

    @classmethod
    def open(cls, path: PathOrUri, manifest_type: type[M]) -> Self:
        """Read the manifest in the directory `path`, or raise `CorruptArtifactError`."""
        directory = StoragePath.from_uri(path)
        if not (directory / MANIFEST_FILE).get_info().is_file:
            raise CorruptArtifactError(
                f"{directory} is not a finished model; pass the --out directory of artauth train"
            )
        content = (directory / MANIFEST_FILE).read()
        try:
            if json.loads(content)["format"] > FORMAT_VERSION:
                raise CorruptArtifactError(
                    f"{directory} was written by a newer artauth; upgrade to read it"
                )
            manifest = manifest_type.model_validate_json(content)
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError):
            expected_kind = manifest_type.model_fields["kind"].default
            raise CorruptArtifactError(
                f"{directory} is corrupt, or is not a model of kind {expected_kind!r}; "
                "copy it again"
            ) from None
        return cls(directory, manifest, _compute_checksum(content))

    def copy_to(self, directory: StoragePath) -> None:
        """Copy the bundle to `directory`, preserving its checksum."""
        for name in self.manifest.files:
            (directory / name).write(self.read_file(name))
        (directory / MANIFEST_FILE).write((self.directory / MANIFEST_FILE).read())

    def reject_as_output_directory(self, out: PathOrUri) -> None:
        """Raise `InputError` if `out` is this bundle, whose report a result would overwrite."""
        if StoragePath.from_uri(out) == self.directory:
            raise InputError(f"{self.directory} is the model itself; choose another --out")

    def read_file(self, name: str) -> bytes:
        """Return the bundle's file `name`, after verifying its checksum."""
        path = self.directory / name
        content = path.read() if path.exists() else b""
        if _compute_checksum(content) != self.manifest.files.get(name):
            raise CorruptArtifactError(f"{path} does not match its checksum; copy the model again")
        return content


def write_bundle(
    directory: StoragePath,
    manifest: Manifest,
    files: Mapping[str, bytes] | Iterable[tuple[str, bytes]],
) -> None:
    """Write `files`, and then `manifest` with their checksums, which completes the bundle."""
    checksums = {}
    for name, content in files.items() if isinstance(files, Mapping) else files:
        (directory / name).write(content)
        checksums[name] = _compute_checksum(content)
    manifest = manifest.model_copy(update={"files": checksums})
    (directory / MANIFEST_FILE).write(manifest.model_dump_json(indent=2))


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
