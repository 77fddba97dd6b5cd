"""API keys, read from the environment. Only their hashes are kept."""

import hashlib
import hmac
import os
from typing import NamedTuple, Self

from artauth.errors import InputError

API_KEY_ENV = "ARTAUTH_API_KEY"
API_KEYS_ENV = "ARTAUTH_API_KEYS"


class User(NamedTuple):
    """The owner of an API key. The registry records `name` with each change."""

    name: str
    can_write: bool


class ApiKeys(NamedTuple):
    """The user of each valid key, by the key's SHA-256."""

    users_by_key_hash: dict[bytes, User]

    @classmethod
    def from_environment(cls) -> Self:
        """Read the `name:role:key` entries of `API_KEYS_ENV`, and a write key in `API_KEY_ENV`."""
        users = {}
        if key := os.environ.get(API_KEY_ENV, "").strip():
            users[_hash_key(key)] = User("api", can_write=True)
        for entry_number, entry in enumerate(os.environ.get(API_KEYS_ENV, "").split(), start=1):
            name, _, role_and_key = entry.partition(":")
            role, _, key = role_and_key.partition(":")
            if not (name and key and role in {"read", "write"}) or _hash_key(key) in users:
                raise InputError(
                    f"entry {entry_number} of {API_KEYS_ENV} is malformed or repeats a key; "
                    "use name:read:key or name:write:key"
                )
            users[_hash_key(key)] = User(name, can_write=role == "write")
        if not users:
            raise InputError(f"the service needs a key; set {API_KEYS_ENV} or {API_KEY_ENV}")
        return cls(users)

    def find_user(self, authorization_header: str) -> User | None:
        """Return the owner of the header's bearer key, comparing every key in constant time."""
        scheme, _, key = authorization_header.partition(" ")
        key_hash = _hash_key(key.strip())
        matches = [
            user
            for valid_hash, user in self.users_by_key_hash.items()
            if hmac.compare_digest(valid_hash, key_hash)
        ]
        return matches[0] if matches and scheme.lower() == "bearer" else None


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
