"""The Milvus collection: one sparse vector of visual words for each window of each reference.

It holds only hashes and visual words, and can always be rebuilt from the registry's files.
"""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import NamedTuple

import numpy as np

from artauth.errors import InputError
from artauth.features.vocabulary import VisualWords
from artauth.io.storage import redact_uri

# gRPC reads both variables on import. With fork support it restarts its threads in every child
# process, where they can abort the child before it executes a Ray daemon.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

import grpc
from pymilvus import CollectionSchema, DataType, MilvusClient, MilvusException

PICTURE_COLLECTION_SUFFIX = "_pictures"

_BATCH_SIZE = 500
"""Rows per request. A server limits a message to 64 MiB."""
_MAX_UNFLUSHED_ROWS = 48
_SERVER_TIMEOUT_SECONDS = 30
"""pymilvus retries a failing request for this long, so it must stay short."""
LOAD_TIMEOUT_SECONDS = 1800
_PLACEHOLDER_WORD = 2**30
"""No feature has this word. It fills empty vectors, which Milvus rejects."""

logging.getLogger("pymilvus").setLevel(logging.CRITICAL)
# This one logs every method that Milvus Lite does not implement.
logging.getLogger("grpc._server").setLevel(logging.CRITICAL)


class SearchHit(NamedTuple):
    """A window of the reference `key`, and the number of words that it shares with the query."""

    key: str
    window: int
    shared_word_count: float


def resolve_server_uri(uri: str | None) -> str | None:
    """Return `uri`, or else `ARTAUTH_MILVUS`, or else None for an embedded index."""
    return uri or os.environ.get("ARTAUTH_MILVUS")


class MilvusIndex:
    """A client of a server, or with `embedded` of Milvus Lite in the `.db` directory `uri`."""

    def __init__(self, uri: str, *, embedded: bool) -> None:
        self._uri = uri
        self.is_embedded = embedded
        self._unflushed_row_count = 0
        self.timeout_seconds = LOAD_TIMEOUT_SECONDS if embedded else _SERVER_TIMEOUT_SECONDS
        token = "" if embedded else os.environ.get("ARTAUTH_MILVUS_TOKEN", "")
        # Milvus Lite closes an idle connection that sends pymilvus's pings, and gRPC logs an error.
        grpc_options = {"grpc.keepalive_time_ms": 2**31 - 1} if embedded else {}
        try:
            self.client = MilvusClient(uri, token=token, timeout=10, grpc_options=grpc_options)
        except MilvusException, grpc.RpcError:
            fix = "check the URI and ARTAUTH_MILVUS_TOKEN"
            if embedded:
                fix = "delete it, and it will be rebuilt"
            raise InputError(f"cannot open Milvus at {redact_uri(uri)}; {fix}") from None

    def close(self) -> None:
        self.client.close()
        if self.is_embedded:
            from milvus_lite.server_manager import server_manager_instance

            server_manager_instance.release_server(self._uri)

    def create_collection(self, collection_name: str, model_checksum: str) -> None:
        """Create and load an empty collection, with `model_checksum` as its description."""
        schema = self.client.create_schema(description=model_checksum)
        schema.add_field("row", DataType.VARCHAR, is_primary=True, max_length=64)
        schema.add_field("reference", DataType.VARCHAR, max_length=64)
        schema.add_field("words", DataType.SPARSE_FLOAT_VECTOR)
        self.create_indexed_collection(collection_name, schema, "words", "SPARSE_INVERTED_INDEX")

    def create_indexed_collection(
        self, collection_name: str, schema: CollectionSchema, vector_field: str, index_type: str
    ) -> None:
        """Create and load an empty collection, with an inner product index of `vector_field`."""
        index_params = self.client.prepare_index_params()
        index_params.add_index(vector_field, index_type=index_type, metric_type="IP")
        with convert_to_connection_errors():
            self.client.create_collection(
                collection_name, schema=schema, consistency_level="Strong"
            )
            # `sync` sleeps for at least 0.5 s, and Milvus Lite creates the index immediately.
            self.client.create_index(collection_name, index_params, sync=not self.is_embedded)
            self.client.load_collection(collection_name, timeout=LOAD_TIMEOUT_SECONDS)

    def load_collection(self, collection_name: str) -> bool:
        """Make the collection searchable. Return False if it does not exist."""
        with convert_to_connection_errors():
            if exists := bool(self.client.has_collection(collection_name, timeout=10)):
                self.client.load_collection(collection_name, timeout=LOAD_TIMEOUT_SECONDS)
        return exists

    def is_reachable(self, collection_name: str) -> bool:
        """Return whether Milvus responds within 2 s and has the collection."""
        try:
            return bool(self.client.has_collection(collection_name, timeout=2))
        except MilvusException, grpc.RpcError:
            return False

    def list_collections(self) -> set[str]:
        """Return the names of all collections, each picture collection by that of its index."""
        with convert_to_connection_errors():
            names = self.client.list_collections(timeout=self.timeout_seconds)
        return {name.removesuffix(PICTURE_COLLECTION_SUFFIX) for name in names}

    def drop_collection(self, collection_name: str) -> None:
        """Drop the collection and its picture collection, if they exist."""
        with convert_to_connection_errors():
            self.client.drop_collection(collection_name)
            self.client.drop_collection(collection_name + PICTURE_COLLECTION_SUFFIX)

    def upsert_references(
        self, collection_name: str, words_by_key: Mapping[str, Sequence[VisualWords]]
    ) -> None:
        """Write a row per window. Window 0 is written last, and so marks a complete reference."""
        rows = [
            {"row": f"{key}/{window}", "reference": key, "words": _encode_row_vector(words)}
            for key, window_words in words_by_key.items()
            for window, words in reversed([*enumerate(window_words)])
            if len(words) or window == 0
        ]
        with convert_to_connection_errors():
            for batch in batched(rows, _BATCH_SIZE, strict=False):
                self.client.upsert(collection_name, [*batch], timeout=self.timeout_seconds)
            self._unflushed_row_count += len(rows)
            # Milvus Lite reindexes its unflushed rows for every search. A server flushes by itself.
            if self.is_embedded and self._unflushed_row_count > _MAX_UNFLUSHED_ROWS:
                self.client.flush(collection_name, timeout=self.timeout_seconds)
                self._unflushed_row_count = 0

    def find_indexed_keys(self, collection_name: str, keys: Sequence[str]) -> set[str]:
        """Return the reference `keys` that are completely indexed."""
        indexed_keys: set[str] = set()
        with convert_to_connection_errors():
            for batch in batched(keys, _BATCH_SIZE, strict=False):
                row_ids = [f"{key}/0" for key in batch]
                rows = self.client.get(
                    collection_name, row_ids, ["reference"], self.timeout_seconds
                )
                indexed_keys.update(row["reference"] for row in rows)
        return indexed_keys

    def delete_reference(self, collection_name: str, key: str) -> None:
        with convert_to_connection_errors():
            self.client.delete(
                collection_name, filter=f'reference == "{key}"', timeout=self.timeout_seconds
            )

    def search(
        self, collection_name: str, queries: Sequence[VisualWords], limit: int
    ) -> list[list[SearchHit]]:
        """Return, for each query, the `limit` windows that share the most words with it."""
        hit_lists = []
        with convert_to_connection_errors():
            for batch in batched(queries, _BATCH_SIZE, strict=False):
                results = self.client.search(
                    collection_name,
                    [_encode_query_vector(words) for words in batch],
                    anns_field="words",
                    limit=limit,
                    search_params={"metric_type": "IP"},
                    output_fields=["reference"],  # By default Milvus Lite returns the vectors too.
                    timeout=self.timeout_seconds,
                )
                hit_lists += [
                    [_parse_hit(hit.id, hit.distance) for hit in hits] for hits in results
                ]
        return hit_lists


@contextmanager
def convert_to_connection_errors() -> Iterator[None]:
    """Raise `ConnectionError` for the exceptions of pymilvus and gRPC."""
    try:
        yield
    except MilvusException as error:
        raise ConnectionError(f"Milvus: {error.message}") from None
    except grpc.RpcError as error:
        raise ConnectionError(f"Milvus: {error.code().name}") from None


def _add_placeholder_if_empty(words: VisualWords) -> VisualWords:
    return words if len(words) else np.array([_PLACEHOLDER_WORD])


def _encode_row_vector(words: VisualWords) -> dict[int, float]:
    return dict.fromkeys(_add_placeholder_if_empty(words).tolist(), 1.0)


def _encode_query_vector(words: VisualWords) -> bytes:
    """Return Milvus's wire format, since pymilvus validates each entry of a dict three times."""
    words = _add_placeholder_if_empty(words)
    return np.rec.fromarrays([words, np.ones(len(words))], formats="<u4,<f4").tobytes()


def _parse_hit(row_id: str, inner_product: float) -> SearchHit:
    key, _, window = row_id.rpartition("/")
    return SearchHit(key, int(window), inner_product)
