"""Split a collection so that no work, patient or duplicate image is in two splits."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from sklearn.model_selection import StratifiedGroupKFold

from artauth.datasets.records import ImageRecord, Split
from artauth.io.storage import compute_key

_HELD_OUT_SPLITS: tuple[Split, ...] = ("test", "validation")
_HELD_OUT_FRACTION = 0.15


def merge_related_images(
    images: Sequence[ImageRecord], duplicates: Iterable[tuple[int, int]]
) -> NDArray[np.intp]:
    """Return a group id per image, shared by equal `work_id` or `group` values and `duplicates`."""
    components = DisjointSet(range(len(images)))
    first_index: dict[tuple[str, str], int] = {}
    for index, image in enumerate(images):
        for column, value in ("work", image.work_id), ("group", image.group):
            if value is not None:
                components.merge(first_index.setdefault((column, value.casefold()), index), index)
    for first, second in duplicates:
        components.merge(first, second)
    roots = [components[index] for index in range(len(images))]
    return np.unique(roots, return_inverse=True)[1]


def assign_folds(
    labels: NDArray[np.intp], group_ids: NDArray[np.intp], fold_count: int, seed: int
) -> NDArray[np.intp]:
    """Return a fold index per item, stratified by `labels` and grouped by `group_ids`."""
    fold_indices = np.zeros(len(labels), np.intp)
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About rare labels.
        for fold, (_, held_out) in enumerate(splitter.split(labels, labels, group_ids)):
            fold_indices[held_out] = fold
    return fold_indices


def assign_splits(
    images: Sequence[ImageRecord], group_ids: NDArray[np.intp], seed: int
) -> list[Split]:
    """Split each label's images 70/15/15, keeping equal `group_ids` in one split.

    A group takes the first of test, validation and train that a member's `split` states. Only a
    split that no image states is drawn at random.
    """
    members: dict[int, list[ImageRecord]] = defaultdict(list)
    for image, group_id in zip(images, group_ids.tolist(), strict=True):
        members[group_id].append(image)
    stated = {group_id: {image.split for image in group} for group_id, group in members.items()}
    splits: dict[int, Split] = {
        group_id: next((split for split in _HELD_OUT_SPLITS if split in stated_splits), "train")
        for group_id, stated_splits in stated.items()
    }
    random_splits = [split for split in _HELD_OUT_SPLITS if split not in splits.values()]

    def count_members(group_id: int) -> int:
        return len(members[group_id])

    shuffled = sorted(
        members,
        key=lambda group_id: (
            "train" in stated[group_id],
            compute_key(seed, members[group_id][0].id),
        ),
    )
    groups_by_label = defaultdict(list)
    for group_id in shuffled:
        groups_by_label[members[group_id][0].label].append(group_id)
    for label_groups in groups_by_label.values():
        quota = max(1, round(_HELD_OUT_FRACTION * sum(map(count_members, label_groups))))
        for split in random_splits:
            candidates = [group_id for group_id in label_groups if splits[group_id] == "train"]
            remaining_quota, movable_count = quota, len(candidates) - 1
            for group_id in candidates:
                if movable_count > 0 and count_members(group_id) <= remaining_quota:
                    splits[group_id] = split
                    remaining_quota -= count_members(group_id)
                    movable_count -= 1
            if remaining_quota == quota and movable_count > 0:  # Every group exceeds the quota.
                splits[min(candidates, key=count_members)] = split
    return [splits[group_id] for group_id in group_ids.tolist()]


def has_stated_test_split(images: Iterable[ImageRecord]) -> bool:
    """Return whether any of `images` states the test split, which is then never trained on."""
    return any(image.split == "test" for image in images)
