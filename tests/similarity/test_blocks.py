from collections import Counter
from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from artauth.similarity.blocks import BlockPlan, plan_blocks
from tests.support import read_csv


def count_planned_pairs(plan):
    pairs = Counter()
    for a, b in (tile for block in plan.blocks.values() for tile in block):
        rows, columns = plan.chunks[a], plan.chunks[b]
        pairs.update(map(frozenset, combinations(rows, 2) if a == b else product(rows, columns)))
    return pairs


def create_groups(indices_by_group):
    """Return a sorted list of member keys for each collection of image indices."""
    return [
        [f"{group}/{index}" for index in sorted(indices)]
        for group, indices in enumerate(indices_by_group)
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sets(st.integers(0, 60)), max_size=4), max_size=4), st.integers(1, 40))
def test_each_pair_is_planned_once_after_any_change(history, block_side):
    plan = BlockPlan()
    for groups in map(create_groups, history):
        plan = plan_blocks(groups, block_side, plan)
        expected = Counter(frozenset(pair) for group in groups for pair in combinations(group, 2))
        assert count_planned_pairs(plan) == expected


def test_added_images_cost_only_their_own_pairs():
    before = plan_blocks(create_groups([range(0, 200, 2), range(50)]), 32, BlockPlan())
    after = plan_blocks(create_groups([[*range(0, 200, 2), 51], range(50)]), 32, before)
    new_blocks = [tiles for name, tiles in after.blocks.items() if name not in before.blocks]
    assert before.blocks.keys() <= after.blocks.keys()
    assert sum(after.count_pairs(tile) for tiles in new_blocks for tile in tiles) == 100


def test_dobbs_artist_sizes_give_blocks_of_similar_cost(data_directory):
    sizes = [int(row["images"]) for row in read_csv(data_directory / "dobbs/artists90.csv")]
    plan = plan_blocks(create_groups(map(range, sizes)), 512, BlockPlan())
    assert (
        sum(plan.count_pairs(tile) for tiles in plan.blocks.values() for tile in tiles)
        == 17_018_158
    )
    costs = [sum(map(plan.estimate_cost, tiles)) for tiles in plan.blocks.values()]
    assert max(costs) < 1.25 * min(costs)
