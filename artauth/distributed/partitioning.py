"""Group many small items into batches of similar cost."""

import heapq
import math
from collections.abc import Callable, Iterable


def partition_by_cost[Item](
    items: Iterable[Item], get_cost: Callable[[Item], float], max_cost: float
) -> list[list[Item]]:
    """Return the fewest batches whose mean cost is at most `max_cost`, costliest first."""
    sorted_items = sorted(items, key=get_cost, reverse=True)
    # Rounding keeps a floating-point error in the sum from adding a batch.
    required_count = math.ceil(round(sum(map(get_cost, sorted_items)) / max_cost, 6))
    batch_count = min(len(sorted_items), max(1, required_count))
    batches: list[list[Item]] = [[] for _ in range(batch_count)]
    cost_heap = [(0.0, index) for index in range(batch_count)]
    for item in sorted_items:
        batch_cost, index = cost_heap[0]
        batches[index].append(item)
        heapq.heapreplace(cost_heap, (batch_cost + get_cost(item), index))
    return [batches[index] for _, index in sorted(cost_heap, reverse=True) if batches[index]]
