"""Enrolled references: their files, which are authoritative, and a Milvus index over them."""
