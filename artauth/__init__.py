"""Painting analysis on Ray. Each name loads on first use, so importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from artauth.attribution.evaluation import evaluate_artists as evaluate_artists
    from artauth.attribution.pipeline import attribute_images as attribute_images
    from artauth.attribution.training import train_artists as train_artists
    from artauth.attribution.wikiart import download_wikiart as download_wikiart
    from artauth.collection.decode import read_image as read_image
    from artauth.collection.listing import open_collection as open_collection
    from artauth.collection.works import Collection as Collection
    from artauth.collection.works import Work as Work
    from artauth.craquelure.answers import Identification as Identification
    from artauth.craquelure.answers import Verification as Verification
    from artauth.craquelure.learning.training import train_cracks as train_cracks
    from artauth.craquelure.mapping import map_cracks as map_cracks
    from artauth.craquelure.model import CrackModel as CrackModel
    from artauth.craquelure.pipeline import fingerprint_images as fingerprint_images
    from artauth.craquelure.pipeline import identify_images as identify_images
    from artauth.craquelure.registry.ledger import open_ledger as open_ledger
    from artauth.craquelure.registry.registry import open_registry as open_registry
    from artauth.craquelure.registry.reindex import reindex_registry as reindex_registry
    from artauth.craquelure.verification import verify_images as verify_images
    from artauth.craquelure.verification import verify_work as verify_work
    from artauth.distributed.options import RunOptions as RunOptions
    from artauth.distributed.run import RunRecord as RunRecord
    from artauth.errors import InputError as InputError
    from artauth.errors import UnreadableImageError as UnreadableImageError
    from artauth.operations.doctor import diagnose as diagnose
    from artauth.operations.survey import survey_collection as survey_collection
    from artauth.service.client import Client as Client
    from artauth.service.client import ServiceError as ServiceError
    from artauth.service.local import serve as serve
    from artauth.similarity.metric import compare_images as compare_images
    from artauth.similarity.pipeline import compare_collection as compare_collection
    from artauth.tiles.mapping import map_images as map_images
    from artauth.tiles.pipeline import tile_images as tile_images
    from artauth.tiles.training import train_tiles as train_tiles

_HOMES = {
    "Client": "service.client",
    "Collection": "collection.works",
    "CrackModel": "craquelure.model",
    "Identification": "craquelure.answers",
    "InputError": "errors",
    "RunOptions": "distributed.options",
    "RunRecord": "distributed.run",
    "ServiceError": "service.client",
    "UnreadableImageError": "errors",
    "Verification": "craquelure.answers",
    "Work": "collection.works",
    "attribute_images": "attribution.pipeline",
    "compare_collection": "similarity.pipeline",
    "compare_images": "similarity.metric",
    "diagnose": "operations.doctor",
    "download_wikiart": "attribution.wikiart",
    "evaluate_artists": "attribution.evaluation",
    "fingerprint_images": "craquelure.pipeline",
    "identify_images": "craquelure.pipeline",
    "map_cracks": "craquelure.mapping",
    "map_images": "tiles.mapping",
    "open_collection": "collection.listing",
    "open_ledger": "craquelure.registry.ledger",
    "open_registry": "craquelure.registry.registry",
    "read_image": "collection.decode",
    "reindex_registry": "craquelure.registry.reindex",
    "serve": "service.local",
    "survey_collection": "operations.survey",
    "tile_images": "tiles.pipeline",
    "train_artists": "attribution.training",
    "train_cracks": "craquelure.learning.training",
    "train_tiles": "tiles.training",
    "verify_images": "craquelure.verification",
    "verify_work": "craquelure.verification",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'artauth' has no attribute {name!r}")
    return getattr(import_module(f"artauth.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
