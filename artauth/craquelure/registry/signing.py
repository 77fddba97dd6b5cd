"""The Ed25519 key that signs a registry's records, and the public keys that this user trusts."""

import logging
import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from platformdirs import user_config_path

from artauth.errors import InputError
from artauth.io.storage import StoragePath, compute_key

log = logging.getLogger(__name__)

TRUSTED_KEYS_FILE = "trusted-keys"
SEALED_MARKER_DIRECTORY = "sealed-registries"
"""Beside the key, it has a file for each registry that is known to have no unsigned records."""


def get_signing_key_path() -> Path:
    """Return `ARTAUTH_SIGNING_KEY`, or else a file in the user's configuration directory."""
    default_path = user_config_path("artauth") / "signing-key.pem"
    return Path(os.environ.get("ARTAUTH_SIGNING_KEY") or default_path).expanduser()


def load_signing_key(registry_directory: StoragePath) -> Ed25519PrivateKey:
    """Return the signing key, which is generated on first use."""
    path = get_signing_key_path()
    if registry_directory.is_local and path.resolve().is_relative_to(
        Path(registry_directory.path).resolve()
    ):
        raise InputError(
            f"the signing key {path} is inside the registry, where it protects nothing; "
            "set ARTAUTH_SIGNING_KEY to a file outside it"
        )
    if not path.exists():
        try:
            _generate_key_file(path)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot create the signing key {path}: {error.strerror}; "
                "ARTAUTH_SIGNING_KEY can name another file",
            ) from None
    return _read_key_file(path)


def format_public_key(key: Ed25519PrivateKey) -> str:
    """Return the public half of `key` as 64 hexadecimal digits."""
    return key.public_key().public_bytes_raw().hex()


def read_trusted_keys(extra_keys: Iterable[str] = ()) -> set[str]:
    """Return `extra_keys`, the user's own public key, and those in `trusted-keys` beside it."""
    path = get_signing_key_path()
    list_path = path.with_name(TRUSTED_KEYS_FILE)
    lines = list_path.read_text(errors="replace").splitlines() if list_path.exists() else []
    listed_keys = filter(None, (line.partition("#")[0].strip() for line in lines))
    keys = {key.lower() for key in (*extra_keys, *listed_keys)}
    for key in keys:
        if not re.fullmatch("[0-9a-f]{64}", key):
            raise InputError(
                f"{key[:70]!r}, from --trust or {list_path}, is not a public key; "
                "pass its 64 hexadecimal digits"
            )
    return keys | {format_public_key(_read_key_file(path))} if path.exists() else keys


def write_sealed_markers(registry_directory: StoragePath) -> None:
    """Record that the registry needs no migration, unless the key's directory is read-only."""
    try:
        for path in _list_marker_paths(registry_directory):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
    except OSError as error:
        log.debug(f"Cannot record that {registry_directory} is sealed: {error}")


def find_sealed_markers(registry_directory: StoragePath) -> list[Path]:
    """Return the files that `write_sealed_markers` has written for the registry."""
    return [path for path in _list_marker_paths(registry_directory) if path.exists()]


def is_signature_valid(public_key: str, signature: str, message: str) -> bool:
    """Return whether the hexadecimal `signature` of `message` was made with `public_key`."""
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(signature), message.encode())
    except InvalidSignature, ValueError:
        return False
    return True


def _list_marker_paths(registry_directory: StoragePath) -> list[Path]:
    """Identify a registry by its address, since its writers control all of its content.

    A local one is identified both with and without symbolic links resolved.
    """
    addresses = {str(registry_directory)}
    if registry_directory.is_local:
        addresses.add(os.path.realpath(registry_directory.path))
    directory = get_signing_key_path().with_name(SEALED_MARKER_DIRECTORY)
    return sorted(directory / compute_key(address) for address in addresses)


def _generate_key_file(path: Path) -> None:
    """Write a key that only its owner can read. Of concurrent callers, the first one wins."""
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file, suppress(FileExistsError):
        file.write(pem)
        file.flush()
        os.fsync(file.fileno())
        os.link(file.name, path)


def _read_key_file(path: Path) -> Ed25519PrivateKey:
    if key := _parse_key(path.read_bytes()):
        return key
    raise InputError(
        f"{path} is not an unencrypted Ed25519 key in PEM format; "
        "restore it, or set ARTAUTH_SIGNING_KEY to another file"
    )


@lru_cache(maxsize=1)
def _parse_key(pem: bytes) -> Ed25519PrivateKey | None:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        return None
    return key if isinstance(key, Ed25519PrivateKey) else None
