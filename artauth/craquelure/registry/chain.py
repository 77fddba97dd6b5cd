"""A signed hash chain of JSON entries. `docs/formats.md` specifies how it is hashed.

Free text enters a record's hash only through a salted digest. A purge can therefore remove an id
from the text of other works, and the heads in their printed reports stay valid.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ConfigDict, JsonValue

from artauth.craquelure.registry.signing import format_public_key, is_signature_valid

type JsonObject = dict[str, JsonValue]
type TextFilter = Callable[[str, str], str]
"""Takes one of `TEXT_KEYS` and a string that is stored under it, and returns the new string."""

TEXT_KEYS = frozenset(
    {"area", "detail", "image", "metadata", "other_references", "other_work", "reason"}
    | {"reference", "rival", "title"}
)
"""The keys whose values can be redacted. Stored hashes depend on this set."""


class ChainRecord(BaseModel):
    """One entry. `signer` signs `hash`, which covers all fields but `salt` and `signature`."""

    model_config = ConfigDict(extra="forbid")

    entry: JsonObject
    salt: str
    text_digest: str
    previous: str
    signer: str
    hash: str = ""
    signature: str = ""

    def compute_hash(self) -> str:
        return _hash_json([self.previous, self.signer, self.text_digest, _omit_text(self.entry)])

    def compute_text_digest(self) -> str:
        return _hash_json([self.salt, self.entry])


class Chain(BaseModel):
    """`seal` is the last signer's statement that the last record is the head."""

    model_config = ConfigDict(extra="forbid")

    records: list[ChainRecord] = []
    seal: str = ""

    @property
    def head(self) -> str:
        return self.records[-1].hash if self.records else ""

    def append(self, entry: JsonObject, key: Ed25519PrivateKey) -> None:
        record = ChainRecord(
            entry=entry,
            salt=secrets.token_hex(16),
            text_digest="",
            previous=self.head,
            signer=format_public_key(key),
        )
        record.text_digest = record.compute_text_digest()
        record.hash = record.compute_hash()
        record.signature = key.sign(f"artauth record {record.hash}".encode()).hex()
        self.records.append(record)
        self.seal = key.sign(f"artauth head {record.hash}".encode()).hex()

    def redact_record(self, index: int, text_filter: TextFilter) -> str | None:
        """Filter a record's text, and return its new digest if it changed.

        The caller must append a "redacted" entry that has the digest.
        """
        record = self.records[index]
        entry = {key: _filter_text(value, key, text_filter) for key, value in record.entry.items()}
        if entry == record.entry:
            return None
        record.entry, record.salt = entry, secrets.token_hex(16)
        return record.compute_text_digest()

    def find_defects(self, *, verify_signatures: bool = True) -> Iterator[str]:
        """Describe each alteration. The seal is verified even without `verify_signatures`."""
        redacted_digests: JsonObject = {}
        for record in self.records:
            if isinstance(digests := record.entry.get("digests"), dict):
                redacted_digests |= digests
        previous = ""
        for number, record in enumerate(self.records, start=1):
            name = f"record {number} ({record.entry.get('action')}, {record.entry.get('at')})"
            text_digest = redacted_digests.get(str(number), record.text_digest)
            if record.hash != record.compute_hash() or text_digest != record.compute_text_digest():
                yield f"{name} was changed"
            elif verify_signatures and not is_signature_valid(
                record.signer, record.signature, f"artauth record {record.hash}"
            ):
                yield f"{name} has an invalid signature"
            if record.previous != previous:
                yield f"{name} does not follow the record before it: records were removed or moved"
            previous = record.hash
        signer = self.records[-1].signer if self.records else ""
        if not is_signature_valid(signer, self.seal, f"artauth head {self.head}"):
            yield f"the seal does not match record {len(self.records)}: the history was cut short"


def _hash_json(value: JsonValue) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _omit_text(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: _omit_text(item) for key, item in value.items() if key not in TEXT_KEYS}
    return [*map(_omit_text, value)] if isinstance(value, list) else value


def _filter_text(value: JsonValue, key: str, text_filter: TextFilter) -> JsonValue:
    if isinstance(value, dict):
        return {
            name: _filter_text(item, key if key in TEXT_KEYS else name, text_filter)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_filter_text(item, key, text_filter) for item in value]
    return text_filter(key, value) if isinstance(value, str) and key in TEXT_KEYS else value
