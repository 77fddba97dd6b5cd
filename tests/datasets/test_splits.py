from collections import Counter, defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from artauth import ImageRecord
from artauth.datasets.splits import assign_folds, assign_splits, merge_related_images
from artauth.io.storage import StoragePath

LABEL_AND_GROUP = st.tuples(st.sampled_from("ab"), st.none() | st.sampled_from("pqrstu"))
PAIR = st.tuples(st.integers(0, 7), st.integers(0, 7))


def create_record(index, **fields):
    return ImageRecord(f"{index}.jpg", StoragePath.from_uri("unread"), 1, "1", **fields)


def split_records(records, duplicates=(), seed=0):
    return assign_splits(records, merge_related_images(records, duplicates), seed)


def test_each_artist_is_split_70_15_15_by_the_seed():
    records = [create_record(index, label="few" if index < 20 else "many") for index in range(220)]
    splits = split_records(records)
    assert Counter(splits[:20]) == {"train": 14, "validation": 3, "test": 3}
    assert Counter(splits[20:]) == {"train": 140, "validation": 30, "test": 30}
    assert splits == split_records(records) != split_records(records, seed=1)


@settings(derandomize=True, deadline=None)
@given(st.lists(LABEL_AND_GROUP, min_size=8, max_size=60), st.lists(PAIR, max_size=3))
def test_groups_and_duplicates_stay_in_one_split(rows, duplicates):
    records = [
        create_record(index, label=label, group=group) for index, (label, group) in enumerate(rows)
    ]
    splits, splits_by_group = split_records(records, duplicates), defaultdict(set)
    for record, split in zip(records, splits, strict=True):
        splits_by_group[record.group or record.id].add(split)
    assert all(len(group_splits) == 1 for group_splits in splits_by_group.values())
    assert all(splits[a] == splits[b] for a, b in duplicates)
    assert "train" in splits


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 11), max_size=40), st.integers(0, 9))
def test_each_group_is_in_one_fold(extra_group_ids, seed):
    group_ids = np.array([*range(12), *extra_group_ids])
    fold_indices = assign_folds(group_ids % 2, group_ids, 4, seed)
    assert len(set(zip(group_ids, fold_indices, strict=True))) == 12
    assert set(fold_indices) == {0, 1, 2, 3}


def test_stated_splits_are_kept_and_missing_ones_are_drawn():
    records = [
        create_record(index, label="a", split="test" if index < 5 else "train")
        for index in range(40)
    ]
    splits = split_records(records, [(0, 39)])
    assert [index for index, split in enumerate(splits) if split == "test"] == [0, 1, 2, 3, 4, 39]
    assert splits.count("validation") == 6
