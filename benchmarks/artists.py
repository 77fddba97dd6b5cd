"""The default probe on real paintings: accuracy, refusals, robustness and authentication."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import artauth
from artauth.attribution.authentication.claim import Claim
from artauth.attribution.decision import Reason
from artauth.attribution.predictor import ArtistPredictor, ArtistScores
from artauth.attribution.settings import FALSE_ACCEPT_RATE
from artauth.canvas.simulation.scenes import simulate_photograph
from artauth.datasets.splits import assign_splits, merge_related_images
from artauth.imaging.reader import RgbArray
from benchmarks.attribution import measure_cold_start, measure_training

_LOOKALIKES = {
    "Bernardo_Bellotto": "Canaletto",
    "Gerrit_Dou": "Rembrandt",
    "Guy_Rose": "Claude_Monet",
    "Henri_Rousseau": "Niko_Pirosmani",
}
_DEGRADED_SAMPLE_STEP = 4


def measure_probe(data_directory: Path, scratch_directory: Path) -> dict:
    """Train without the test split, update with imitations, and measure both models."""
    catalog, test_paths = _write_catalog(data_directory / "paintings", scratch_directory)
    model = scratch_directory / "model"
    results = measure_training(catalog, model, "--recipe", "probe")
    predictor = ArtistPredictor(model)
    stranger_paths = sorted((data_directory / "other-artists").glob("*/*.jpg"))
    genuine, strangers = (_score_images(predictor, paths) for paths in (test_paths, stranger_paths))
    results |= {
        "strangers": len(strangers),
        "strangers_refused": 1 - _compute_named_fraction(predictor, [*strangers.values()]),
        "authentication": _measure_authentication(predictor, genuine, strangers),
        "other_inputs": _measure_other_inputs(predictor, data_directory),
        "imitations": _measure_imitations(predictor, data_directory, scratch_directory, test_paths),
        "degraded": _measure_degradations(predictor, test_paths[::_DEGRADED_SAMPLE_STEP]),
    }
    return results | {
        "cold_seconds": measure_cold_start(model, _list_other_source(data_directory)[0])
    }


def _write_catalog(paintings: Path, directory: Path) -> tuple[Path, list[Path]]:
    """Write a catalogue that states the splits of `train artists paintings`, and list its test."""
    images = artauth.open_collection(paintings).images
    indices = {image.id: index for index, image in enumerate(images)}
    record = artauth.compare_collection(paintings, directory / "duplicates", pairs="none")
    pairs = [(indices[row[0]], indices[row[1]]) for row in record.duplicates]
    splits = assign_splits(images, merge_related_images(images, pairs), seed=0)
    rows = [
        (image.file.path, image.label, split) for image, split in zip(images, splits, strict=True)
    ]
    with (catalog := directory / "works.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "artist", "split"), *rows])
    return catalog, [Path(path) for path, _, split in rows if split == "test"]


def _score_images(predictor: ArtistPredictor, paths: Sequence[Path]) -> dict[Path, ArtistScores]:
    inputs = [predictor.read_input(artauth.InputImage(path)) for path in paths]
    return dict(zip(paths, predictor.score_batch(inputs, 0), strict=True))


def _compute_named_fraction(predictor: ArtistPredictor, results: Sequence[ArtistScores]) -> float:
    return float(np.mean([bool(predictor.build_attribution("", row).artist) for row in results]))


def _measure_authentication(
    predictor: ArtistPredictor,
    genuine: dict[Path, ArtistScores],
    strangers: dict[Path, ArtistScores],
) -> dict:
    """Count the verdicts on true claims, and on claims for the artist whom a stranger resembles."""

    @cache
    def create_claim(artist: str) -> Claim:
        return Claim.from_options(predictor.model, artist, FALSE_ACCEPT_RATE)

    def get_verdict(result: ArtistScores, artist: str) -> str:
        return predictor.build_authentication("", result, create_claim(artist)).verdict

    labels = predictor.model.bundle.manifest.labels
    lookalikes = {}
    for stranger, artist in _LOOKALIKES.items():
        results = [result for path, result in strangers.items() if path.parent.name == stranger]
        accepted = Counter(
            label for label in labels for row in results if get_verdict(row, label) == "consistent"
        )
        lookalikes[f"{stranger} as {artist}"] = {
            **Counter(get_verdict(result, artist) for result in results),
            "consistent_with_any_artist": dict(accepted),
        }
    verdicts = Counter(get_verdict(result, path.parent.name) for path, result in genuine.items())
    return {"genuine": dict(verdicts), "lookalikes": lookalikes}


def _list_other_source(data_directory: Path) -> list[Path]:
    """Return museums' own reproductions. Every fourth of them served in development."""
    return sorted((data_directory / "two-hands").glob("*/*/*.jpg"))[2::4]


def _measure_other_inputs(predictor: ArtistPredictor, data_directory: Path) -> dict:
    """Count the reasons for images that are not paintings, and for paintings from elsewhere."""
    paths_by_kind = {
        "cracked_paint": sorted((data_directory / "craquelure" / "patches").iterdir())[20::40],
        "tissue": sorted((data_directory / "histology" / "images").iterdir())[15::30],
        "other_source": _list_other_source(data_directory),
    }
    return {
        kind: dict(Counter(row.reason or "named" for row in predictor.predict(paths)))
        for kind, paths in paths_by_kind.items()
    }


def _measure_imitations(
    predictor: ArtistPredictor,
    data_directory: Path,
    scratch_directory: Path,
    test_paths: list[Path],
) -> dict:
    """Update the model with a third of the generated pictures, and compare it before and after."""
    generated = sorted((data_directory / "field" / "generated").glob("*.jpg"))
    known_artists = {path.parent.name for path in test_paths}
    of_other_artists = [path for path in generated if path.stem not in known_artists]
    imitations = scratch_directory / "imitations.csv"
    with imitations.open("w", newline="") as file:
        csv.writer(file).writerows([["path"], *([path] for path in of_other_artists[::3])])
    model, options = scratch_directory / "updated", ("--update", scratch_directory / "model")
    results = measure_training(
        scratch_directory / "works.csv", model, *options, "--imitations", imitations
    )
    updated = ArtistPredictor(model)
    paths_by_kind = {
        "held_out_of_known_artists": [path for path in generated if path.stem in known_artists],
        "held_out_of_other_artists": of_other_artists[1::15],
        "other_source": _list_other_source(data_directory),
    }
    for kind, paths in paths_by_kind.items():
        rows = updated.predict(paths)
        results[kind] = {
            "images": len(paths),
            "named_before": sum(bool(row.artist) for row in predictor.predict(paths)),
            "named": sum(bool(row.artist) for row in rows),
            "flagged": sum(row.reason == Reason.IMITATION for row in rows),
        }
    return results


def _measure_degradations(predictor: ArtistPredictor, paths: list[Path]) -> dict:
    """Return the top-1 and the named fraction under each simulated defect."""
    results = {"works": len(paths)}
    for name, degrade in DEGRADATIONS.items():
        rows = predictor.predict([degrade(artauth.read_image(path)) for path in paths])
        is_correct = [
            row.candidates[0].artist == path.parent.name
            for row, path in zip(rows, paths, strict=True)
        ]
        named_fraction = np.mean([bool(row.artist) for row in rows])
        results[name] = {"top1": round(np.mean(is_correct), 4), "named": round(named_fraction, 4)}
    return results


def _recompress_image(pixels: RgbArray) -> RgbArray:
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=30)
    return np.array(Image.open(stream))


def _dim_image(pixels: RgbArray) -> RgbArray:
    """Light the image from one side with a weak tungsten lamp, and add sensor noise."""
    illumination = np.linspace(0.4, 0.7, pixels.shape[1])[:, None] * [1.15, 1, 0.75]
    noise = np.random.default_rng(0).normal(0, 3, pixels.shape)
    return (pixels * illumination + noise).clip(0, 255).astype(np.uint8)


def _frame_image(pixels: RgbArray) -> RgbArray:
    return simulate_photograph(pixels, np.random.default_rng(int(pixels.sum())))[0]


DEGRADATIONS: dict[str, Callable[[RgbArray], RgbArray]] = {
    "clean": lambda pixels: pixels,
    "monochrome": lambda pixels: np.array(Image.fromarray(pixels).convert("L").convert("RGB")),
    "recompressed": _recompress_image,
    "poorly_lit": _dim_image,
    "framed": _frame_image,
}
