"""`artauth cracks`: write each image's crack map and embedding."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from artauth.craquelure.features import canny
from artauth.craquelure.filters import GrayArray, resize_image
from artauth.craquelure.model import CrackModel, compute_crack_fraction
from artauth.craquelure.photo import estimate_core_seconds, read_gray_image
from artauth.craquelure.predictor import CrackPredictor
from artauth.datasets.listing import Sources
from artauth.datasets.records import ImageRecord
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.ordering import open_ordered_collection
from artauth.distributed.run import open_run
from artauth.distributed.run_record import RunRecord
from artauth.distributed.stage import SkippedResult, Stage, StageResult, process_images
from artauth.errors import InputError
from artauth.imaging.encoding import encode_png
from artauth.io.arrays import write_arrays
from artauth.io.storage import PathOrUri, StoragePath
from artauth.reports.html import encode_jpeg_uri, write_report

_MAP_DIRECTORY = "cracks"
_TABLE_FILE = "cracks.parquet"
_MAX_PREVIEW_COUNT = 24
_MAX_PREVIEW_SIDE = 700


class CrackMap(NamedTuple):
    """A row of `cracks.parquet`.

    `map`, `code` and `orb` are paths relative to the output directory. `cracked` is the fraction
    of pixels that are cracks.
    """

    image: str
    map: str
    cracked: float
    embedding: list[float] | None
    code: str | None
    orb: str | None


class CrackMaps(NamedTuple):
    """A row for each readable image, and the contents of `run.json`."""

    rows: list[CrackMap]
    record: RunRecord


class CrackMapResult(StageResult):
    """The cached fields of a `CrackMap`. `picture` is the data URI of the report's preview."""

    map: str
    cracked: float
    embedding: NotRequired[list[float]]
    code: NotRequired[str]
    orb: NotRequired[str]
    picture: NotRequired[str]


class CrackMapSettings(TypedDict):
    """The `settings` of `run.json`. `model` is a checksum, or None with `--deterministic`."""

    model: str | None
    codes: bool


class CrackMapSummary(TypedDict):
    """The `summary` of `run.json`. `images` is the number of images that were mapped."""

    images: int


def map_cracks(
    images: Sources,
    out: PathOrUri,
    *,
    model: PathOrUri | None = None,
    codes: bool = False,
    deterministic: bool = False,
    options: RunOptions = DEFAULT_OPTIONS,
) -> CrackMaps:
    """Write each image's crack map to `out`, and with `codes` the code that rebuilds it.

    `deterministic` uses the paper's filters instead of a model, and saves their ORB features.
    The rows are in the order of `images`.
    """
    if deterministic and (codes or model is not None):
        passed = {"--codes": codes, "--model": model is not None}
        rejected = " and ".join(option for option, is_passed in passed.items() if is_passed)
        raise InputError(f"--deterministic uses no model; remove {rejected}")
    crack_model, collection = CrackModel.open(model), open_ordered_collection(images)
    crack_model.bundle.reject_as_output_directory(out)
    model_checksum = None if deterministic else crack_model.bundle.checksum
    with open_run(
        out,
        command="cracks",
        collection=collection,
        settings=CrackMapSettings(model=model_checksum, codes=codes),
        outputs=[_MAP_DIRECTORY, _TABLE_FILE],
        options=options,
    ) as run:
        output_directory = run.output_directory
        stage = Stage(run, "Finding cracks", list_outputs=partial(_list_outputs, output_directory))
        pending = stage.list_pending_images(collection.images)
        core_seconds = sum(map(estimate_core_seconds, pending))
        threads, gpu = run.executor.select_device(core_seconds, len(pending))
        predictor = None if deterministic else CrackPredictor(crack_model, threads=threads, gpu=gpu)
        preview_ids = frozenset(image.id for image in collection.images[:_MAX_PREVIEW_COUNT])
        writer = _CrackMapWriter(output_directory, predictor, codes, preview_ids)
        results = stage.process_pending_images(
            collection.images, writer.write_batch, estimate_core_seconds, gpu=gpu
        )

        output_names = {path.name for path in _list_outputs(output_directory, results)}
        (output_directory / _MAP_DIRECTORY).delete_stale_files(output_names)
        rows = [_build_row(image, result) for image, result in results.items()]
        table = pa.Table.from_pylist([row._asdict() for row in rows])
        (output_directory / _TABLE_FILE).write_table(table)
        write_report(
            output_directory,
            "cracks.html",
            name=collection.name,
            skipped=run.skipped,
            image_count=len(rows),
            previews={image.id: result for image, result in results.items() if "picture" in result},
        )
        record = run.finish(
            computed=len(pending),
            reused=len(collection.images) - len(pending),
            summary=CrackMapSummary(images=len(rows)),
        )
        return CrackMaps(collection.arrange_results(rows), record)


@dataclass(frozen=True)
class _CrackMapWriter:
    """Writes the files of each image. If `predictor` is None, it uses the Canny extractor."""

    output_directory: StoragePath
    predictor: CrackPredictor | None
    with_code: bool
    preview_ids: frozenset[str]

    def write_batch(
        self, batch_name: str, images: list[ImageRecord]
    ) -> list[CrackMapResult | SkippedResult]:
        return process_images(images, self._write_crack_map)

    def _write_crack_map(self, image: ImageRecord) -> CrackMapResult:
        gray = read_gray_image(image.file)
        map_path, arrays_path = (f"{_MAP_DIRECTORY}/{image.stem}.{kind}" for kind in ("png", "npz"))
        if self.predictor:
            prediction = self.predictor.predict_gray(gray, image.id, with_code=self.with_code)
            cracks = prediction.cracks
            result = CrackMapResult(
                map=map_path,
                cracked=prediction.crack_fraction,
                embedding=prediction.embedding.tolist(),
            )
            if prediction.code is not None:
                result["code"] = arrays_path
                write_arrays(self.output_directory / arrays_path, {"code": prediction.code})
        else:
            crack_mask, points, descriptors = canny.extract_cracks(gray)
            cracks = crack_mask * np.uint8(255)
            crack_fraction = compute_crack_fraction(cracks)
            result = CrackMapResult(map=map_path, cracked=crack_fraction, orb=arrays_path)
            write_arrays(
                self.output_directory / arrays_path, {"points": points, "descriptors": descriptors}
            )
        (self.output_directory / map_path).write(encode_png(cracks))
        if image.id in self.preview_ids:
            result["picture"] = _encode_preview(gray, cracks)
        return result


def _build_row(image: ImageRecord, result: CrackMapResult) -> CrackMap:
    return CrackMap(
        image=image.id,
        map=result["map"],
        cracked=result["cracked"],
        embedding=result.get("embedding"),
        code=result.get("code"),
        orb=result.get("orb"),
    )


def _list_outputs(
    output_directory: StoragePath, results: dict[ImageRecord, CrackMapResult]
) -> list[StoragePath]:
    return [
        output_directory / path
        for result in results.values()
        for path in (result["map"], result.get("code"), result.get("orb"))
        if path
    ]


def _encode_preview(gray: GrayArray, cracks: GrayArray) -> str:
    """Return a JPEG data URI of the image beside its inverted crack map."""
    scale = min(1, _MAX_PREVIEW_SIDE / max(gray.shape))
    halves = resize_image(gray, scale), 255 - resize_image(cracks, scale)
    return encode_jpeg_uri(np.hstack(halves))
