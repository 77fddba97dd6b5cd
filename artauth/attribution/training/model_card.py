"""The model card: one HTML page to attach to a catalogue raisonné."""

from collections import defaultdict

from artauth.attribution.model import ArtistModel
from artauth.reports.html import render_template

MODEL_CARD_FILE = "model-card.html"


def write_model_card(model: ArtistModel, collection_name: str) -> None:
    """Write `MODEL_CARD_FILE` beside the manifest, whose checksum it quotes."""
    records_by_artist = defaultdict(list)
    for record in model.training_images:
        records_by_artist[record.artist].append(record)
    page = render_template(
        "card.html",
        name=collection_name,
        skipped=(),
        manifest=model.bundle.manifest,
        checksum=model.bundle.checksum,
        records_by_artist=records_by_artist,
        is_refitted=all(record.in_training_set for record in model.training_images),
    )
    (model.bundle.directory / MODEL_CARD_FILE).write(page)
