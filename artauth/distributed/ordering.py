"""Return results in the order of the inputs. Stored tables and cache keys stay sorted by id."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Protocol

from artauth.datasets.listing import Sources, is_catalog, open_collection
from artauth.datasets.records import Collection
from artauth.errors import InputError, UnreadableImageError
from artauth.io.storage import StoragePath


class ImageResult(Protocol):
    """A result that identifies its image by id."""

    @property
    def image(self) -> str: ...


@dataclass(frozen=True)
class OrderedCollection(Collection):
    """A collection with the `input_ids` of its images in input order, including repeats.

    `is_file_list` means that the caller passed a list of image files, and so may match results
    to inputs by index.
    """

    input_ids: tuple[str, ...] = field(kw_only=True)
    is_file_list: bool = field(default=False, kw_only=True)

    def arrange_results[Result: ImageResult](self, results: Iterable[Result]) -> list[Result]:
        """Return `results` in input order. Raise if an input of a file list has no result."""
        results_by_id = {result.image: result for result in results}
        missing_ids = [image_id for image_id in self.input_ids if image_id not in results_by_id]
        if self.is_file_list and missing_ids:
            raise UnreadableImageError(
                f"{len(missing_ids):,} of the {len(self.input_ids):,} listed files cannot be read, "
                f"starting with {missing_ids[0]}, so the results would not match the list; remove "
                "them, or pass artauth.open_collection(files) and match results by their image"
            )
        return [results_by_id[image_id] for image_id in self.input_ids if image_id in results_by_id]


def open_ordered_collection(
    sources: Sources, *, encoding: str = "utf-8", columns: Mapping[str, str] | None = None
) -> OrderedCollection:
    """Call `open_collection`, and record the input order.

    The images of one directory or catalogue are ordered by id.
    """
    if isinstance(sources, Collection | str | os.PathLike | StoragePath):
        collection = open_collection(sources, encoding=encoding, columns=columns)
        if isinstance(collection, OrderedCollection):
            return replace(collection, is_file_list=False)
        return _create_ordered_collection(
            collection, [image.id for image in collection.images], is_file_list=False
        )

    paths = [StoragePath.from_uri(source) for source in sources]
    collection = open_collection(paths, encoding=encoding, columns=columns)
    if len(paths) == 1:
        return open_ordered_collection(collection)
    ids_by_path = {image.file.path: image.id for image in collection.images}
    input_ids, is_file_list = [], True
    for path in paths:
        if path.path in ids_by_path:
            input_ids.append(ids_by_path[path.path])
        elif path.get_info().is_file and not is_catalog(path):
            input_ids.append(path.path)  # The listing skipped it, so it has no id and no result.
        else:
            is_file_list = False
            source_columns = columns if is_catalog(path) else None
            with suppress(InputError):  # This source has no images, but another one has.
                members = open_collection(path, encoding=encoding, columns=source_columns).images
                input_ids += filter(None, (ids_by_path.get(image.file.path) for image in members))
    return _create_ordered_collection(collection, input_ids, is_file_list=is_file_list)


def _create_ordered_collection(
    collection: Collection, input_ids: list[str], *, is_file_list: bool
) -> OrderedCollection:
    values = {item.name: getattr(collection, item.name) for item in fields(Collection)}
    return OrderedCollection(**values, input_ids=tuple(input_ids), is_file_list=is_file_list)
