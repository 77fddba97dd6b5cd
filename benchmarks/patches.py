"""Split the real craquelure patches, so that no benchmark reports on a training patch.

Consecutive numbers come from one painting, so each school is split into contiguous ranges. As a
script, this prints the catalogue that the shipped crack model is trained on.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path


def split_patches(patch_directory: Path) -> dict[Path, str]:
    """Return each file's split: 45% train, 5% validation and 50% test of each school, by number."""
    patches_by_school = defaultdict(list)
    for path in patch_directory.glob("*.jpg"):
        school, patch_number = re.match(r"(\D+)(\d+)", path.name).groups()
        patches_by_school[school].append((int(patch_number), path))
    splits = {}
    for _, patches in sorted(patches_by_school.items()):
        for index, (_, path) in enumerate(sorted(patches)):
            quantile = index / len(patches)
            if quantile < 0.45:
                splits[path] = "train"
            else:
                splits[path] = "validation" if quantile < 0.5 else "test"
    return splits


def list_patches(data_directory: Path, *, is_test: bool) -> list[Path]:
    """Return the patches of the test split, or else those of the other two."""
    splits = split_patches(data_directory / "craquelure" / "patches")
    return [path for path, split in splits.items() if (split == "test") == is_test]


if __name__ == "__main__":
    print("path,split")
    for path, split in split_patches(Path(sys.argv[1]).resolve()).items():
        print(f'"{path}",{split}')
