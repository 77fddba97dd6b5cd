"""Identify a shipment's photographs in the driver, which alone may open an embedded index."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from artauth.craquelure.photo import Photo, read_gray_image
from artauth.craquelure.reasons import Reason
from artauth.craquelure.registry.registry import Registry
from artauth.craquelure.registry.search import identify_photo
from artauth.craquelure.registry.store import RecordStore
from artauth.craquelure.schemas import Identification
from artauth.craquelure.search.predictor import search_photo
from artauth.datasets.records import ImageRecord
from artauth.io.storage import StoragePath


class IdentifiedWork(Identification):
    """`evidence` is what ties the photograph to `work`, or None if that is in doubt."""

    evidence: Literal["cracks", "picture"] | None = None


@dataclass(frozen=True)
class CachedIdentifier:
    """Searches the registry, and caches each result that names a work in `cache_directory`.

    `get_registry` is called only on a cache miss, so a shipment of matches never opens the index.
    """

    store: RecordStore
    get_registry: Callable[[], Registry]
    cache_directory: StoragePath

    def identify_image(self, image: ImageRecord) -> IdentifiedWork:
        """Return the work that `image` shows. Raise `UnreadableImageError` if it is unusable."""
        path = self.cache_directory / f"{image.key}.json"
        with suppress(FileNotFoundError, ValueError):
            cached = IdentifiedWork.model_validate_json(path.read())
            if self._has_usable_reference(cached):
                return cached
        identification = _search_registry(self.get_registry(), image)
        if identification.work:
            path.write(identification.model_dump_json())
        return identification

    def _has_usable_reference(self, identification: Identification) -> bool:
        """Return whether its reference has not since been withdrawn, moved or disputed."""
        work = self.store.find_work(identification.work) if identification.work else None
        return any(
            reference.image == identification.reference and not reference.is_disputed
            for reference in (work.active_references if work and not work.withdrawn else ())
        )


def _search_registry(registry: Registry, image: ImageRecord) -> IdentifiedWork:
    """Search by cracks, and then by picture, which finds overviews and blurred photographs."""
    photo = Photo(read_gray_image(image.file), registry.model)
    result = IdentifiedWork(**dict(identify_photo(registry, photo, image.id)))
    if result.work:
        if result.verdict == "match" or result.reason == Reason.SAME_CAPTURE.format_message():
            result.evidence = "cracks"
        return result
    found = search_photo(registry, image.file, image.id)
    if len({candidate.work for candidate in found.candidates if candidate.confirmed}) == 1:
        result.work, result.reference, result.evidence = found.work, found.reference, "picture"
    return result
