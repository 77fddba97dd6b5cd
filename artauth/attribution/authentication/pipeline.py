"""`artauth authenticate`: test whether each image is by the claimed artist."""

from artauth.attribution.authentication.claim import Claim
from artauth.attribution.model import ArtistModel
from artauth.attribution.predictor import ArtistPredictor
from artauth.attribution.schemas import Authentication
from artauth.attribution.scoring import score_collection_without_cache
from artauth.attribution.settings import FALSE_ACCEPT_RATE
from artauth.canvas.schemas import CanvasOption, parse_canvas
from artauth.datasets.listing import Sources
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.ordering import open_ordered_collection
from artauth.io.storage import PathOrUri


def authenticate_images(
    model: PathOrUri,
    images: Sources,
    *,
    artist: str,
    false_accept_rate: float = FALSE_ACCEPT_RATE,
    canvas: CanvasOption = "auto",
    options: RunOptions = DEFAULT_OPTIONS,
) -> list[Authentication]:
    """Return whether each readable image is consistent with the works of `artist`, in input order.

    At most `false_accept_rate` of the hardest held-out impostors are `consistent`. Inside a Ray
    task, use `ArtistPredictor.authenticate`.
    """
    setting, artist_model = parse_canvas(canvas), ArtistModel.open(model)
    claim = Claim.from_options(artist_model, artist, false_accept_rate)
    collection = open_ordered_collection(images)
    results = score_collection_without_cache(options, artist_model, collection, 0, setting)
    predictor = ArtistPredictor(artist_model, threads=1, gpu=False)  # It runs no graph here.
    return collection.arrange_results(
        predictor.build_authentication(image.id, result, claim) for image, result in results.items()
    )
