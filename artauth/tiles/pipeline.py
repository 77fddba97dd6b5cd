"""`artauth tile`: scan large images in bands and small ones in batches, and export their tiles."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import NotRequired, TypedDict

import pyarrow as pa

from artauth.datasets.listing import Sources, open_collection
from artauth.datasets.records import ImageRecord
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import open_run
from artauth.distributed.run_record import RunRecord
from artauth.distributed.stage import SkippedResult, Stage, StageResult, process_images
from artauth.io.storage import PathOrUri, StoragePath
from artauth.io.tables import write_csv
from artauth.reports.html import encode_jpeg_uri, write_report
from artauth.tiles.export import (
    MAX_REPORT_IMAGES,
    create_tile_table,
    delete_stale_tile_tables,
    get_tile_table_path,
    list_kept_tile_paths,
    render_selection_preview,
    write_geojson,
    write_kept_tiles,
    write_tile_tables,
)
from artauth.tiles.selection import SelectionRule, TileSelection
from artauth.tiles.settings import (
    DEFAULT_MIN_TILES,
    DEFAULT_TILE_SIZE,
    Scale,
    Tiling,
    parse_physical_scale,
)
from artauth.tiles.sharding import (
    BAND_DIRECTORY_NAME,
    DECODED_BYTES_PER_SECOND,
    TileSelector,
    scan_large_images,
)

_CSV_COLUMNS = ("width", "height", "scale", "image_entropy", "tiles", "kept", "rule")


class TilingSettings(TypedDict):
    """The `settings` in the `run.json` of `artauth tile`: a `Tiling`, and the optional outputs."""

    size: int
    stride: int
    scale: dict[str, str | float]
    min_tiles: int
    flush: bool
    export: bool
    geojson: bool


class TilingSummary(TypedDict):
    """The counts of images, tiles and kept tiles, and of the images under each selection rule."""

    images: int
    tiles: int
    kept: int
    rules: dict[SelectionRule, int]


class TilingResult(StageResult):
    """One image's row of `images.csv`. `drawing` is its preview in the report, as a data URI."""

    width: int
    height: int
    scale: float
    image_entropy: float
    tiles: int
    kept: int
    rule: SelectionRule
    drawing: NotRequired[str]


def tile_images(
    images: Sources,
    out: PathOrUri,
    *,
    size: int = DEFAULT_TILE_SIZE,
    stride: int | None = None,
    px_per_cm: float | None = None,
    mpp: float | None = None,
    min_tiles: int = DEFAULT_MIN_TILES,
    export: bool = False,
    geojson: bool = False,
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunRecord:
    """Write every tile's entropy to `out`, and mark the high-entropy tiles as kept.

    `size` and `stride` (by default `size`) are in the file's own pixels, or at the physical scale
    that `px_per_cm` or `mpp` sets. `export` saves the kept tiles as PNG, and `geojson` their
    outlines for QuPath. A rerun resumes. The record counts images, and the bands of large ones.
    """
    collection = open_collection(images)
    scale = parse_physical_scale(px_per_cm, mpp) or Scale()
    tiling = Tiling(size, size if stride is None else stride, scale, min_tiles)
    with open_run(
        out,
        command="tile",
        collection=collection,
        settings=TilingSettings(
            size=tiling.size,
            stride=tiling.stride,
            scale=asdict(scale),
            min_tiles=min_tiles,
            flush=tiling.flush,
            export=export,
            geojson=geojson,
        ),
        outputs=["tiles", "images.csv", *["kept"] * export, *["geojson"] * geojson],
        options=options,
    ) as run:
        outputs = _TilingOutputs(run.output_directory, export, geojson)
        stage: Stage[TilingResult] = Stage(run, "Tiling", list_outputs=outputs.list_paths)
        pending = stage.list_pending_images(collection.images)
        band_scan = scan_large_images(run, pending, TileSelector(tiling))
        report_ids = frozenset(image.id for image in collection.images[:MAX_REPORT_IMAGES])
        worker = _TilingWorker(outputs, band_scan.selector, report_ids)
        results = stage.process_pending_images(
            collection.images, worker.process_batch, worker.estimate_seconds
        )

        (run.state_directory / BAND_DIRECTORY_NAME).remove()
        outputs.delete_stale_files(results)
        rows = [(image.id, *map(result.get, _CSV_COLUMNS)) for image, result in results.items()]
        write_csv(run.output_directory / "images.csv", ("image", *_CSV_COLUMNS), rows)
        summary = TilingSummary(
            images=len(results),
            tiles=sum(result["tiles"] for result in results.values()),
            kept=sum(result["kept"] for result in results.values()),
            rules=Counter(result["rule"] for result in results.values()),
        )
        previews = [(image.id, result) for image, result in results.items() if "drawing" in result]
        write_report(
            run.output_directory,
            "tile.html",
            name=collection.name,
            skipped=run.skipped,
            tiling=tiling,
            summary=summary,
            previews=previews[:MAX_REPORT_IMAGES],
        )
        unit_count = len(collection.images) + band_scan.band_count
        computed_count = len(pending) + band_scan.computed_count
        return run.finish(
            computed=computed_count, reused=unit_count - computed_count, summary=summary
        )


@dataclass(frozen=True)
class _TilingOutputs:
    """The paths of the per-image outputs in `directory`, and which optional ones are enabled."""

    directory: StoragePath
    has_pngs: bool
    has_geojson: bool

    def get_png_directory(self, image: ImageRecord) -> StoragePath:
        return self.directory / "kept" / image.stem

    def get_geojson_path(self, image: ImageRecord) -> StoragePath:
        return self.directory / "geojson" / f"{image.stem}.geojson"

    def list_paths(self, results: dict[ImageRecord, TilingResult]) -> Iterator[StoragePath]:
        """Yield every file that must exist for `results` to be reused."""
        for part in {result["part"] for result in results.values()}:
            yield (table_path := get_tile_table_path(self.directory, part))
            if self.has_pngs and table_path.exists():
                png_directories = {image.id: self.get_png_directory(image) for image in results}
                yield from list_kept_tile_paths(table_path, png_directories)
        if self.has_geojson:
            yield from map(self.get_geojson_path, results)

    def delete_stale_files(self, results: dict[ImageRecord, TilingResult]) -> None:
        """Delete the outputs of images that have changed or been removed."""
        delete_stale_tile_tables(self.directory, results.values())
        if self.has_pngs:
            names = {self.get_png_directory(image).name for image in results}
            (self.directory / "kept").delete_stale_files(names)
        if self.has_geojson:
            names = {self.get_geojson_path(image).name for image in results}
            (self.directory / "geojson").delete_stale_files(names)


@dataclass(frozen=True)
class _TilingWorker:
    """Tiles batches of images. Those in `report_ids` also get a preview."""

    outputs: _TilingOutputs
    selector: TileSelector
    report_ids: frozenset[str]

    def estimate_seconds(self, image: ImageRecord) -> float:
        """Return the approximate time to process `image` on one core."""
        if image.key in self.selector.scan_paths and not self.outputs.has_pngs:
            return 1  # No pixels remain to be decoded.
        return 0.004 + image.byte_count / DECODED_BYTES_PER_SECOND

    def process_batch(
        self, part: str, images: list[ImageRecord]
    ) -> list[TilingResult | SkippedResult]:
        """Write the outputs of `images`, with one table named `part`, and return their results."""
        tables = []

        def process_image(image: ImageRecord) -> TilingResult:
            result, table = self.selector.apply_to_selection(
                image, partial(self._export_selection, image)
            )
            tables.append(table)
            return result

        results = process_images(images, process_image)
        write_tile_tables(self.outputs.directory, part, tables)
        return results

    def _export_selection(
        self, image: ImageRecord, selection: TileSelection
    ) -> tuple[TilingResult, pa.Table]:
        if self.outputs.has_pngs:
            write_kept_tiles(self.outputs.get_png_directory(image), selection)
        if self.outputs.has_geojson:
            write_geojson(self.outputs.get_geojson_path(image), selection)
        reader = selection.scaled_image.reader
        result = TilingResult(
            width=reader.width,
            height=reader.height,
            scale=selection.scaled_image.grid.width / reader.width,
            image_entropy=selection.image_entropy,
            tiles=len(selection.tiles),
            kept=len(selection.kept_tiles),
            rule=selection.rule,
        )
        if image.id in self.report_ids:
            result["drawing"] = encode_jpeg_uri(render_selection_preview(selection))
        return result, create_tile_table(image.id, selection)
