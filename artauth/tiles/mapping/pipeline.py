"""`artauth map`: write each image's probability, and a map of the probabilities of its tiles."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self, TypedDict

from pydantic import TypeAdapter

from artauth.canvas.finder import get_finder_checksum
from artauth.canvas.schemas import (
    CanvasLocation,
    CanvasOption,
    CanvasSetting,
    Corners,
    format_corners,
    parse_canvas,
)
from artauth.datasets.listing import Sources
from artauth.datasets.records import ImageRecord
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.ordering import open_ordered_collection
from artauth.distributed.run import Run, open_run
from artauth.distributed.run_record import RunRecord
from artauth.distributed.stage import Stage
from artauth.distributed.units import select_pending_units
from artauth.io.storage import PathOrUri, StoragePath
from artauth.io.tables import write_csv
from artauth.models.bundle import GRAPH_FILE, Bundle
from artauth.reports.html import write_report
from artauth.tiles.export import MAX_REPORT_IMAGES, delete_stale_tile_tables, get_tile_table_path
from artauth.tiles.manifest import TileManifest
from artauth.tiles.mapping.model import TileModel
from artauth.tiles.mapping.predictor import TilePredictor
from artauth.tiles.mapping.regions import Polygon, RegionOption, parse_regions
from artauth.tiles.mapping.schemas import RegionScore
from artauth.tiles.mapping.worker import MapResult, MapWorker, plan_shards
from artauth.tiles.sharding import BAND_DIRECTORY_NAME, TileSelector, scan_large_images

_SCORE_DIRECTORY_NAME = "scores"
_CANVAS_ADAPTER: TypeAdapter[Corners | None] = TypeAdapter(Corners | None)


class MapSettings(TypedDict):
    """The `settings` in the `run.json` of `artauth map`.

    `model` is the bundle's checksum. A null `canvas` is "auto", and null `regions` are none.
    """

    model: str
    stride: int
    canvas: CanvasSetting | None
    regions: Sequence[Polygon] | None


class MapSummary(TypedDict):
    """The number of readable `images`, and of those that have a probability (`judged`)."""

    images: int
    judged: int


class MapRow(NamedTuple):
    """One image's result. `map` and `values` are paths in the output directory.

    `probability` is the target's, and `probabilities` has every label's. If they are None, `reason`
    says why. `canvas` is None if the whole image was scored.
    """

    image: str
    probability: float | None
    map: str | None
    values: str | None
    reason: str | None
    probabilities: dict[str, float] | None
    canvas: Corners | None = None
    painting_count: int = 1
    regions: Sequence[RegionScore] = ()

    @property
    def canvas_location(self) -> CanvasLocation:
        return CanvasLocation(self.canvas, self.painting_count)

    @classmethod
    def from_result(cls, image_id: str, result: MapResult) -> Self:
        return cls(
            image_id,
            result.get("probability"),
            result.get("map"),
            result.get("values"),
            result["reason"],
            result.get("probabilities"),
            _CANVAS_ADAPTER.validate_python(result.get("canvas")),
            result.get("painting_count", 1),
            [*map(RegionScore.model_validate_json, result.get("regions", ()))],
        )


class MapRunResult(NamedTuple):
    """A row for each readable image, and the contents of `run.json`."""

    rows: list[MapRow]
    record: RunRecord


def map_images(
    model: PathOrUri,
    images: Sources,
    out: PathOrUri,
    *,
    canvas: CanvasOption = "auto",
    regions: str | Iterable[RegionOption] = (),
    stride: int | None = None,
    options: RunOptions = DEFAULT_OPTIONS,
) -> MapRunResult:
    """Classify `images` with a model from `train_tiles`, and write their probability maps to `out`.

    `canvas`, `regions` and `stride` are as in `TilePredictor.predict`. A rerun resumes. The record
    counts images, and the bands and shards of large ones. The rows are in input order.
    """
    canvas_setting, polygons = parse_canvas(canvas), parse_regions(regions)
    bundle, collection = Bundle.open(model, TileManifest), open_ordered_collection(images)
    bundle.read_file(GRAPH_FILE)  # A corrupt model must fail on the driver, before any worker.
    bundle.reject_as_output_directory(out)
    cpu_model = TileModel(bundle)
    tiling = cpu_model.get_tiling(stride)
    with open_run(
        out,
        command="map",
        collection=collection,
        settings=MapSettings(
            model=bundle.checksum,
            stride=tiling.stride,
            canvas=None if canvas_setting == "auto" else canvas_setting,
            regions=polygons or None,
        ),
        outputs=["maps", "maps.csv", "tiles", *["regions.csv"] * bool(polygons)],
        options=options,
    ) as run:
        list_outputs = partial(_list_outputs, run.output_directory)
        stage: Stage[MapResult] = Stage(
            run, "Mapping", get_finder_checksum(), list_outputs=list_outputs
        )
        pending = stage.list_pending_images(collection.images)
        selector = TileSelector(tiling, canvas_setting, bundle.manifest.max_enlargement)
        band_scan = scan_large_images(run, pending, selector)
        score_directory = run.state_directory / _SCORE_DIRECTORY_NAME
        shards = plan_shards(band_scan, cpu_model.seconds_per_tile, score_directory)

        tiles_per_image = (2 * tiling.size / tiling.stride + 1) ** 2  # If it is three tiles wide.
        core_seconds = len(pending) * tiles_per_image * cpu_model.seconds_per_tile
        core_seconds += sum(shard.estimated_seconds for shard in shards)
        threads, gpu = run.executor.select_device(core_seconds, max(len(pending), len(shards)))
        predictor = TilePredictor(bundle, threads=threads, gpu=gpu)
        seconds_per_image = tiles_per_image * predictor.model.seconds_per_tile

        report_ids = frozenset(image.id for image in collection.images[:MAX_REPORT_IMAGES])
        worker = MapWorker(
            run.output_directory, band_scan.selector, predictor, shards, report_ids, polygons
        )
        pending_shards = select_pending_units(shards, lambda shard: [shard.scores_path])
        run.executor.map(
            "Scoring",
            worker.write_shard_scores,
            pending_shards,
            gpu=gpu,
            count_items=lambda shard: shard.tile_count,
        )
        results = stage.process_pending_images(
            collection.images, worker.process_batch, lambda _: seconds_per_image, gpu=gpu
        )

        _delete_stale_files(run, results)
        rows = [MapRow.from_result(image.id, result) for image, result in results.items()]
        _write_map_table(run.output_directory, rows)
        if polygons:
            _write_region_table(run.output_directory, rows)
        row_results = zip(rows, results.values(), strict=True)
        write_report(
            run.output_directory,
            "map.html",
            name=collection.name,
            skipped=run.skipped,
            model=bundle.manifest,
            checksum=bundle.checksum,
            rows=rows,
            previews=[(row, result) for row, result in row_results if row.image in report_ids],
        )
        unit_count = len(collection.images) + band_scan.band_count + len(shards)
        computed_count = len(pending) + band_scan.computed_count + len(pending_shards)
        record = run.finish(
            computed=computed_count,
            reused=unit_count - computed_count,
            summary=MapSummary(images=len(rows), judged=sum(row.reason is None for row in rows)),
        )
        return MapRunResult(collection.arrange_results(rows), record)


def _write_map_table(output_directory: StoragePath, rows: Sequence[MapRow]) -> None:
    header = "image", "probability", "map", "values", "reason", "canvas", "painting_count"
    cells = (
        (*row[:5], row.canvas and format_corners(row.canvas), row.painting_count) for row in rows
    )
    write_csv(output_directory / "maps.csv", header, cells)


def _write_region_table(output_directory: StoragePath, rows: Sequence[MapRow]) -> None:
    header = "image", "region", "probability", "low", "high", "reason"
    cells = (
        (row.image, number, region.probability, *(region.interval or (None, None)), region.reason)
        for row in rows
        for number, region in enumerate(row.regions, start=1)
    )
    write_csv(output_directory / "regions.csv", header, cells)


def _list_outputs(
    output_directory: StoragePath, results: dict[ImageRecord, MapResult]
) -> Iterator[StoragePath]:
    """Yield every file that must exist for `results` to be reused."""
    for result in results.values():
        if "map" in result:
            yield output_directory / result["map"]
            yield output_directory / result["values"]
            yield get_tile_table_path(output_directory, result["part"])


def _delete_stale_files(run: Run, results: dict[ImageRecord, MapResult]) -> None:
    """Delete cached bands and scores, and the outputs of changed or removed images."""
    for name in BAND_DIRECTORY_NAME, _SCORE_DIRECTORY_NAME:
        (run.state_directory / name).remove()
    delete_stale_tile_tables(run.output_directory, results.values())
    current_names = {path.name for path in _list_outputs(run.output_directory, results)}
    (run.output_directory / "maps").delete_stale_files(current_names)
