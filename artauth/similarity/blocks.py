"""Partition all pairs into blocks of similar cost, reusing the blocks of a previous plan.

A group's images are split into chunks. A tile is all pairs between two chunks of a group, or within
one. A block is a list of tiles, and becomes one task and one Parquet file. A chunk's name is the
hash of its members, so new images form new chunks and leave every previous tile unchanged.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import batched, combinations_with_replacement

from pydantic import BaseModel

from artauth.distributed.partitioning import partition_by_cost
from artauth.io.storage import compute_key

Tile = tuple[str, str]
"""The names of a row chunk and a column chunk."""

_CHUNK_ALIGNMENT = 16
_IMAGE_COST_IN_PAIRS = 13
"""Computing an image's moments takes as long as scoring this many pairs."""


class BlockPlan(BaseModel):
    """The member keys of each chunk and the tiles of each block, by name."""

    chunks: dict[str, list[str]] = {}
    blocks: dict[str, list[Tile]] = {}

    def count_pairs(self, tile: Tile) -> int:
        """Return the number of image pairs in `tile`."""
        row_count, column_count = (len(self.chunks[name]) for name in tile)
        return math.comb(row_count, 2) if tile[0] == tile[1] else row_count * column_count

    def estimate_cost(self, tile: Tile) -> int:
        """Return the time to score `tile`, in units of the time for one pair."""
        image_count = sum(max(len(self.chunks[name]), _CHUNK_ALIGNMENT // 2) for name in tile)
        return self.count_pairs(tile) + _IMAGE_COST_IN_PAIRS * image_count


def plan_blocks(
    groups: Iterable[Sequence[str]], block_side: int, previous_plan: BlockPlan
) -> BlockPlan:
    """Cover each group's pairs exactly once, with blocks of about `block_side` squared pairs.

    A member's key must change with its pixels and its group, so that stale chunks are dropped.
    """
    previous_chunks = previous_plan.chunks
    chunk_by_member = {member: name for name, chunk in previous_chunks.items() for member in chunk}
    plan = BlockPlan()
    tiles: list[Tile] = []
    for group in groups:
        members = set(group)
        previous_names = {chunk_by_member[member] for member in group if member in chunk_by_member}
        chunks = {
            name: previous_chunks[name]
            for name in sorted(previous_names)
            if members.issuperset(previous_chunks[name])
        }
        unassigned = [member for member in group if chunk_by_member.get(member) not in chunks]
        chunks |= {
            compute_key(chunk): chunk for chunk in _split_into_chunks(unassigned, block_side)
        }
        plan.chunks |= chunks
        tiles += filter(plan.count_pairs, combinations_with_replacement(sorted(chunks), 2))

    required_tiles = set(tiles)
    plan.blocks = {
        name: block
        for name, block in previous_plan.blocks.items()
        if required_tiles.issuperset(block)
    }
    reused_tiles = {tile for block in plan.blocks.values() for tile in block}
    new_tiles = [tile for tile in tiles if tile not in reused_tiles]
    full_block_cost = block_side * (block_side + 2 * _IMAGE_COST_IN_PAIRS)
    for block in partition_by_cost(new_tiles, plan.estimate_cost, full_block_cost):
        plan.blocks[compute_key(block)] = block
    return plan


def _split_into_chunks(members: list[str], max_size: int) -> list[list[str]]:
    """Return nearly equal chunks of at most `max_size`, aligned to SIMD vectors if possible."""
    if not members:
        return []
    mean_size = len(members) / math.ceil(len(members) / max_size)
    chunk_size = min(max_size, math.ceil(mean_size / _CHUNK_ALIGNMENT) * _CHUNK_ALIGNMENT)
    return [list(chunk) for chunk in batched(members, chunk_size)]
