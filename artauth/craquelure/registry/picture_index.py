"""The Milvus collection for `search`: each reference's picture signatures and crack embedding.

Milvus searches the embeddings. It cannot check the geometry of a hit, so a process that searches
pictures reads the signatures once, into a `SignatureTable`, and then only what has changed.
"""

import base64
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.registry.fingerprint import PictureFile
from artauth.craquelure.registry.index import (
    LOAD_TIMEOUT_SECONDS,
    PICTURE_COLLECTION_SUFFIX,
    MilvusIndex,
    convert_to_connection_errors,
)
from artauth.errors import InputError
from artauth.features.signatures import (
    SIGNATURE_DTYPE,
    Signatures,
    SignatureTable,
    compute_signatures,
)

_BATCH_SIZE = 4000
"""Rows per request. A server limits a message to 64 MiB."""
_BUCKET_SIZE = 32
_MAX_VARCHAR_LENGTH = 65_535


class PictureTable(NamedTuple):
    """The `signatures` of all references, and the reference key of each of its pictures."""

    keys: Sequence[str]
    signatures: SignatureTable


class PictureIndex:
    """The picture collection that accompanies the collection `index_name`. It is thread-safe.

    An index that was built before `search` existed has none.
    """

    def __init__(self, milvus: MilvusIndex, index_name: str) -> None:
        self._milvus = milvus
        self._client = milvus.client
        self._name = index_name + PICTURE_COLLECTION_SUFFIX
        self._lock = threading.Lock()
        self._signatures_by_key: dict[str, Signatures] = {}
        self._latest_timestamp = 0
        self._table: PictureTable | None = None

    def create_collection(self, embedding_length: int) -> None:
        """Create the collection, empty."""
        from pymilvus import DataType  # `index` must configure gRPC first.

        schema = self._client.create_schema()
        schema.add_field("reference", DataType.VARCHAR, is_primary=True, max_length=64)
        schema.add_field("timestamp", DataType.INT64)
        schema.add_field("signatures", DataType.VARCHAR, max_length=_MAX_VARCHAR_LENGTH)
        schema.add_field("embedding", DataType.FLOAT_VECTOR, dim=embedding_length)
        self._milvus.create_indexed_collection(self._name, schema, "embedding", "FLAT")

    def upsert_references(self, files_by_key: Mapping[str, PictureFile]) -> None:
        """Write one row per reference."""
        rows = [
            {
                "reference": key,
                "timestamp": time.time_ns(),
                "signatures": base64.b64encode(compute_signatures(picture.features).data).decode(),
                "embedding": embedding.tolist(),
            }
            for key, (picture, embedding) in files_by_key.items()
        ]
        with self._lock, convert_to_connection_errors():
            self._table = None
            for batch in batched(rows, _BATCH_SIZE, strict=False):
                self._client.upsert(self._name, [*batch], timeout=self._milvus.timeout_seconds)

    def delete_references(self, keys: Sequence[str]) -> None:
        with self._lock, convert_to_connection_errors():
            self._table = None
            if keys and self.has_collection():
                self._client.delete(self._name, [*keys], timeout=self._milvus.timeout_seconds)

    def has_collection(self) -> bool:
        with convert_to_connection_errors():
            return bool(self._client.has_collection(self._name, timeout=10))

    def get_table(self) -> PictureTable:
        """Return the current table, which includes withdrawn and unrecorded references."""
        with self._lock, convert_to_connection_errors():
            if self._table is None or self._has_remote_changes():
                if not self._milvus.load_collection(self._name):
                    raise InputError(
                        "this registry was indexed before search existed; "
                        "run artauth registry reindex once"
                    )
                self._table = self._read_table()
            return self._table

    def search_embeddings(
        self, embedding: NDArray[np.float32], limit: int
    ) -> list[tuple[str, float]]:
        """Return the key and cosine similarity of the `limit` nearest references, in order."""
        with convert_to_connection_errors():
            (hits,) = self._client.search(
                self._name,
                [embedding.tolist()],
                limit=limit,
                search_params={"metric_type": "IP"},
                output_fields=["reference"],
                timeout=self._milvus.timeout_seconds,
            )
        return [(hit["reference"], hit.distance) for hit in hits]

    def _has_remote_changes(self) -> bool:
        """Return whether another client of the server has added or deleted rows."""
        if self._milvus.is_embedded:
            return False
        return self._count_rows("") != len(self._signatures_by_key) or bool(
            self._count_rows(f"timestamp > {self._latest_timestamp}")
        )

    def _count_rows(self, expression: str) -> int:
        (row,) = self._client.query(
            self._name, expression, ["count(*)"], self._milvus.timeout_seconds
        )
        return int(row["count(*)"])

    def _read_table(self) -> PictureTable:
        """List the rows, and read the signatures of those that are new to this process."""
        timestamps: dict[str, int] = {}
        pages = self._client.query_iterator(
            self._name, _BATCH_SIZE, output_fields=["timestamp"], timeout=LOAD_TIMEOUT_SECONDS
        )
        for page in iter(pages.next, []):
            timestamps |= {row["reference"]: row["timestamp"] for row in page}
        pages.close()
        known = self._signatures_by_key
        signatures = {key: known[key] for key in known.keys() & timestamps}
        for keys in batched(sorted(timestamps.keys() - signatures), _BATCH_SIZE, strict=False):
            for row in self._client.get(self._name, [*keys], ["signatures"], LOAD_TIMEOUT_SECONDS):
                content = base64.b64decode(row["signatures"])
                signatures[row["reference"]] = np.frombuffer(content, SIGNATURE_DTYPE)
        self._signatures_by_key = dict(sorted(signatures.items()))
        self._latest_timestamp = max(timestamps.values(), default=0)
        table = SignatureTable([*self._signatures_by_key.values()], _BUCKET_SIZE)
        return PictureTable([*self._signatures_by_key], table)
