"""Select the images, classes and tilings that a tile model is trained on."""

import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from artauth.datasets.catalog.columns import format_column_hint
from artauth.datasets.labels import normalize_label
from artauth.datasets.records import Collection, ImageRecord, Skipped
from artauth.distributed.run import Run
from artauth.errors import InputError
from artauth.io.storage import compute_key
from artauth.similarity.groups import compute_group_ids, read_metadata
from artauth.tiles.settings import (
    CNN_OUTPUT_STRIDE,
    DEFAULT_SIDES,
    MIN_SIDE_IN_TILES,
    Architecture,
    Scale,
    Tiling,
)
from artauth.tiles.training.cross_validation import FOLD_COUNT
from artauth.tiles.training.regions import UNMARKED, read_labels
from artauth.tiles.training.sampling import LabeledImage

log = logging.getLogger(__name__)

MIN_TILES_PER_IMAGE = 16

_DEFAULT_TILE_SIZES = {"backbone": 224, "cnn": 100}
_MIN_CNN_TILE_SIZE = 100


def partition_labeled_images(collection: Collection) -> tuple[Collection, list[Skipped]]:
    """Return the images that have a label or regions, and an entry for each of the others."""
    labeled = tuple(image for image in collection.images if image.label or image.regions)
    if not labeled:
        raise InputError(
            f"{collection.name} has no labelled images; use one subdirectory per label or, for a "
            f"catalogue, {format_column_hint('artist')}"
        )
    unlabeled = [
        Skipped(image.id, "it has no label") for image in {*collection.images} - {*labeled}
    ]
    return Collection(collection.name, labeled, collection.skipped), unlabeled


def map_labels_to_classes(
    images: Sequence[ImageRecord], target: str, unmarked: str | None
) -> dict[str, str]:
    """Return the class of each label as written, and of `UNMARKED`. The target is the first.

    Unless `unmarked` names it, the area outside all regions has the only other class if there is
    one, is not used if there are several, and is a class of its own if there is none.
    """
    labels = sorted({label for image in images for label in read_labels(image)})
    spellings: dict[str, str] = {}
    class_by_label = {
        label: spellings.setdefault(normalize_label(label), label) for label in labels
    }
    if (target_class := spellings.get(normalize_label(target))) is None:
        raise InputError(f"no image is labelled {target!r}; set --target to one of {labels[:20]}")
    other_classes = set(class_by_label.values()) - {target_class}
    if any(image.regions for image in images) and (unmarked or len(other_classes) < 2):
        name = unmarked or next(iter(other_classes), "unmarked")
        class_by_label[UNMARKED] = spellings.get(normalize_label(name), name)
        log.info(f"Tiles outside all regions are labelled {class_by_label[UNMARKED]}")
    if len(set(class_by_label.values())) < 2:
        raise InputError(f"every image is labelled {target_class}; add images with another label")
    return {target_class: target_class} | class_by_label


def list_image_class_pairs(
    images: Iterable[ImageRecord], class_by_label: Mapping[str, str]
) -> list[LabeledImage]:
    """Return each image with each class that it may contain. Regions may contain any class."""
    all_classes = set(class_by_label.values())
    return [
        LabeledImage(image, class_name)
        for image in images
        for class_name in (all_classes if image.regions else [class_by_label[str(image.label)]])
    ]


def require_groups_per_label(
    images: Iterable[LabeledImage], group_ids: Mapping[ImageRecord, int], labels: Sequence[str]
) -> None:
    """Raise `InputError` if any of `labels` has fewer groups than there are folds."""
    labeled_groups = {(label, group_ids[image]) for image, label in images}
    group_counts = Counter(label for label, _ in labeled_groups)
    if rare_labels := [label for label in labels if group_counts[label] < FOLD_COUNT]:
        rarest = min(rare_labels, key=group_counts.__getitem__)
        others = f", and {len(rare_labels) - 1:,} more labels have too few" * (len(rare_labels) > 1)
        raise InputError(
            f"{rarest} has {group_counts[rarest]} usable, independent works or groups{others}; "
            f"cross-validation needs {FOLD_COUNT}, so add images or remove such labels"
        )


def compute_dataset_key(images: Iterable[ImageRecord]) -> str:
    """Return the cache key of a tile model's data. Unlike an artist model's, it covers regions."""
    entries = []
    for image in images:
        info = image.regions and image.regions.get_info()
        regions_version = info and (info.size, info.mtime_ns)
        split = image.split_text or image.split
        entries.append((image.key, image.label, image.work_id, image.group, split, regions_version))
    return compute_key(*entries)


def find_leaked_test_image(
    images: Iterable[ImageRecord], training_checksums: Sequence[str]
) -> ImageRecord | None:
    """Return an image of the test split whose file is in `training_checksums`, or None.

    artauth 0.1.0 held out only the spelling "test", so only files with another are read.
    """
    for image in images:
        if image.split == "test" and (image.split_text or "test").casefold() != "test":
            with suppress(PermissionError):  # Training skips an unreadable file.
                if image.file.compute_checksum() in training_checksums:
                    return image
    return None


class ImageProperties(NamedTuple):
    """A file's SHA-256, the side of a square with its area, and its micrometers per pixel."""

    checksum: str
    equivalent_side: float
    mpp: float | None


@dataclass(frozen=True)
class TileDataset:
    """The readable `images` that are not held out for testing, and their `group_ids`."""

    images: dict[ImageRecord, ImageProperties]
    group_ids: dict[ImageRecord, int]

    @classmethod
    def from_images(cls, run: Run, images: Sequence[ImageRecord]) -> Self:
        """Read and group `images`, and drop each group that has an image of the test split."""
        metadata = read_metadata(run, images)
        group_ids = compute_group_ids(metadata, run.executor)
        test_group_ids = {group_ids[image] for image in metadata if image.split == "test"}
        properties = {
            image: ImageProperties(entry["sha256"], entry["side"], image.mpp or entry["mpp"])
            for image, entry in metadata.items()
            if group_ids[image] not in test_group_ids
        }
        if test_count := len(metadata) - len(properties):
            log.info(f"Holding out {test_count:,} images of the test split and its groups")
        return cls(properties, group_ids)

    def list_tilings(
        self,
        architecture: Architecture,
        scale: Scale | None,
        sizes: Sequence[int],
        zooms: Sequence[float],
    ) -> list[Tiling]:
        """Return the candidate tilings: each of `sizes` at each of `zooms` times `scale`."""
        sizes = sizes or [_DEFAULT_TILE_SIZES[architecture]]
        scale = scale or self._choose_default_scale(architecture, max(sizes))
        tilings = []
        for size in sizes:
            if architecture == "cnn" and size < _MIN_CNN_TILE_SIZE:
                raise InputError(f"--size {size} is too small; the CNN needs {_MIN_CNN_TILE_SIZE}")
            stride = _choose_stride(architecture, size)
            tilings += [
                Tiling(size, stride, scale.apply_zoom(zoom), MIN_TILES_PER_IMAGE, flush=True)
                for zoom in zooms or [1]
            ]
        return list(dict.fromkeys(tilings))

    def _choose_default_scale(self, architecture: Architecture, max_tile_size: int) -> Scale:
        """Return the coarsest `mpp` if half of the images have one, or else a common area."""
        mpps = [properties.mpp for properties in self.images.values() if properties.mpp]
        if 2 * len(mpps) >= len(self.images):
            return Scale("mpp", max(mpps))
        median_side = statistics.median(entry.equivalent_side for entry in self.images.values())
        side = min(median_side, DEFAULT_SIDES[architecture])
        return Scale("side", round(max(side, MIN_SIDE_IN_TILES * max_tile_size)))


def _choose_stride(architecture: Architecture, tile_size: int) -> int:
    """Return half a tile, or about a quarter for the CNN, whose tiles share convolutions."""
    if architecture == "backbone":
        return tile_size // 2
    return max(1, tile_size // 4 // CNN_OUTPUT_STRIDE) * CNN_OUTPUT_STRIDE
