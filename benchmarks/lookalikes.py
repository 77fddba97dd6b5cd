"""Split the paintings that are too small to show cracks, whose painted lines resemble them.

As a script, this prints the catalogue of negatives that the shipped line classifier is trained on.
"""

import sys
from pathlib import Path


def list_crackless_paintings(data_directory: Path, *, is_test: bool) -> list[Path]:
    """Return the test or the training split."""
    paths = sorted((data_directory / "paintings").rglob("*.jpg"))
    if is_test:
        return paths[10::12] + sorted((data_directory / "other-artists").rglob("*.jpg"))
    return [path for index, path in enumerate(paths) if index % 12 != 10]


if __name__ == "__main__":
    print("path")
    for path in list_crackless_paintings(Path(sys.argv[1]).resolve(), is_test=False):
        print(f'"{path}"')
