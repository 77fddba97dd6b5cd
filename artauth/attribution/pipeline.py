"""`artauth attribute`: predict the artist of one image, or of every image in a collection."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

from artauth.attribution.evaluation.disputes import (
    DISPUTED_FILE,
    LabelCheck,
    filter_disputed_labels,
    write_disputed_csv,
)
from artauth.attribution.evidence import EVIDENCE_DIRECTORY, write_evidence
from artauth.attribution.model import ArtistModel
from artauth.attribution.predictor import ArtistPredictor, ArtistScores
from artauth.attribution.report import (
    ATTRIBUTIONS_FILE,
    CANDIDATES_FILE,
    NEAREST_FILE,
    write_attribution_report,
    write_attributions_csv,
    write_candidates_csv,
    write_nearest_csv,
)
from artauth.attribution.schemas import Attribution
from artauth.attribution.scoring import score_collection, score_collection_without_cache
from artauth.canvas.schemas import CanvasOption, CanvasSetting, parse_canvas
from artauth.datasets.labels import normalize_label
from artauth.datasets.listing import Sources
from artauth.datasets.records import ImageRecord
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.ordering import open_ordered_collection
from artauth.distributed.run import open_run
from artauth.distributed.run_record import RunRecord
from artauth.errors import InputError
from artauth.io.storage import PathOrUri


class AttributeSettings(TypedDict):
    """The `settings` of `run.json`. `model` is a checksum, and a null `canvas` is "auto"."""

    model: str
    nearest: int
    evidence: bool
    evidence_for: list[str] | None
    canvas: CanvasSetting | None


class AttributeSummary(TypedDict):
    """The `summary` of `run.json`: how many images were scored, accepted and disputed."""

    images: int
    named: int
    disputed: int


class Attributions(NamedTuple):
    """One row per readable image, the disputed labels, and `run.json` if one was written."""

    rows: list[Attribution]
    disputed: list[LabelCheck]
    record: RunRecord | None


def attribute_images(
    model: PathOrUri,
    images: Sources,
    out: PathOrUri | None = None,
    *,
    nearest: int = 0,
    show_evidence: bool = False,
    evidence_for: str | Sequence[str] = (),
    canvas: CanvasOption = "auto",
    options: RunOptions = DEFAULT_OPTIONS,
) -> Attributions:
    """Rank the model's artists for each image, and list its `nearest` training images.

    The rows are in the order of `images`. With `out`, the job is resumable and writes tables and a
    report. `show_evidence` adds a saliency image for each first candidate, and `evidence_for` also
    for those artists. `canvas` is as in `ArtistPredictor.predict`. The label of an image in the
    training set is checked against its out-of-fold prediction.
    Inside a Ray task, use `ArtistPredictor`.
    """
    setting = parse_canvas(canvas)
    artist_model, collection = ArtistModel.open(model), open_ordered_collection(images)
    if nearest < 0:
        raise InputError(f"--nearest {nearest} is negative; pass 0 or more")
    names = [evidence_for] if isinstance(evidence_for, str) else evidence_for
    labels = artist_model.bundle.manifest.labels
    evidence_artists = sorted({labels[artist_model.find_label(name)] for name in names})
    show_evidence |= bool(evidence_artists)
    predictor = ArtistPredictor(artist_model, threads=1, gpu=False)  # It runs no graph here.
    if out is None:
        if show_evidence:
            raise InputError("--evidence is drawn in the report; pass --out")
        results = score_collection_without_cache(
            options, artist_model, collection, nearest, setting
        )
        attributions = _build_attributions(predictor, results)
        disputed = filter_disputed_labels(_check_labels(artist_model, attributions))
        return Attributions(collection.arrange_results(attributions.values()), disputed, None)

    artist_model.bundle.reject_as_output_directory(out)
    with open_run(
        out,
        command="attribute",
        collection=collection,
        settings=AttributeSettings(
            model=artist_model.bundle.checksum,
            nearest=nearest,
            evidence=show_evidence,
            evidence_for=evidence_artists or None,
            canvas=None if setting == "auto" else setting,
        ),
        outputs=[ATTRIBUTIONS_FILE, CANDIDATES_FILE, NEAREST_FILE, DISPUTED_FILE]
        + [EVIDENCE_DIRECTORY] * show_evidence,
        options=options,
    ) as run:
        results, computed_count = score_collection(run, artist_model, collection, nearest, setting)
        attributions = _build_attributions(predictor, results)
        rows = attributions.values()
        disputed = filter_disputed_labels(_check_labels(artist_model, attributions))
        write_disputed_csv(run.output_directory, disputed)
        write_attributions_csv(run.output_directory, rows)
        write_nearest_csv(run.output_directory, rows)
        evidence = {}
        if show_evidence:
            evidence = write_evidence(run, artist_model, attributions, evidence_artists)
        full_rankings = (
            (predictor.build_attribution(image.id, result, None), evidence.get(image, {}))
            for image, result in results.items()
        )
        write_candidates_csv(run.output_directory, full_rankings)
        write_attribution_report(
            run, collection.name, artist_model, attributions, disputed, evidence
        )
        accepted_count = sum(row.artist is not None for row in rows)
        record = run.finish(
            computed=computed_count,
            reused=len(collection.images) - computed_count,
            summary=AttributeSummary(
                images=len(rows), named=accepted_count, disputed=len(disputed)
            ),
        )
        return Attributions(collection.arrange_results(rows), disputed, record)


def _build_attributions(
    predictor: ArtistPredictor, results: dict[ImageRecord, ArtistScores]
) -> dict[ImageRecord, Attribution]:
    return {
        image: predictor.build_attribution(image.id, result) for image, result in results.items()
    }


def _check_labels(
    model: ArtistModel, attributions: dict[ImageRecord, Attribution]
) -> Iterator[LabelCheck]:
    """Yield a check of each label that is a class of `model`. It cannot assess any other."""
    known_labels = set(map(normalize_label, model.bundle.manifest.labels))
    for image, row in attributions.items():
        if not image.label or normalize_label(image.label) not in known_labels:
            continue
        if match := row.learnt:
            yield LabelCheck(image.id, image.label, match.said, match.probability, out_of_fold=True)
        else:
            probability = row.candidates[0].probability
            yield LabelCheck(image.id, image.label, row.artist, probability, out_of_fold=False)
