# The public names. `lazy_loader` reads this file at run time, and needs relative imports.
from .attribution.evaluation.pipeline import evaluate_artists as evaluate_artists
from .attribution.pipeline import attribute_images as attribute_images
from .attribution.training.pipeline import train_artists as train_artists
from .craquelure.model import CrackModel as CrackModel
from .craquelure.pipeline import map_cracks as map_cracks
from .craquelure.registry.pipeline import fingerprint_images as fingerprint_images
from .craquelure.registry.pipeline import identify_images as identify_images
from .craquelure.registry.registry import open_registry as open_registry
from .craquelure.registry.reindex import reindex_registry as reindex_registry
from .craquelure.registry.store import open_record_store as open_record_store
from .craquelure.schemas import Identification as Identification
from .craquelure.schemas import Verification as Verification
from .craquelure.training.pipeline import train_cracks as train_cracks
from .craquelure.verification import verify_images as verify_images
from .craquelure.verification import verify_work as verify_work
from .datasets.inputs import InputImage as InputImage
from .datasets.listing import open_collection as open_collection
from .datasets.records import Collection as Collection
from .datasets.records import ImageRecord as ImageRecord
from .distributed.options import RunOptions as RunOptions
from .distributed.run import RunRecord as RunRecord
from .errors import InputError as InputError
from .errors import UnreadableImageError as UnreadableImageError
from .imaging.decoding import read_image as read_image
from .service.client import Client as Client
from .service.client import ServiceError as ServiceError
from .service.local import serve as serve
from .similarity.metric import compare_images as compare_images
from .similarity.pipeline import compare_collection as compare_collection
from .tiles.mapping.pipeline import map_images as map_images
from .tiles.pipeline import tile_images as tile_images
from .tiles.training.pipeline import train_tiles as train_tiles
from .workflows.doctor import run_diagnostics as run_diagnostics
from .workflows.survey import survey_collection as survey_collection
from .workflows.wikiart import download_wikiart as download_wikiart

__version__: str
