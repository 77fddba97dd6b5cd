"""Write `artists.csv`, `duplicates.csv`, `groups.csv` and the report of a comparison."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray
from pydantic import Field

from artauth.datasets.records import ImageRecord
from artauth.distributed.run import Run
from artauth.distributed.run_record import RunRecord
from artauth.io.tables import write_csv
from artauth.reports.html import write_report
from artauth.reports.plots import ACCENT_COLOR, MUTED_COLOR, render_plot_uri
from artauth.similarity.gallery import DuplicateRow, DuplicateTables, MemberRow
from artauth.similarity.pair_files import BIN_COUNT, ROOT_MSE_RANGE, SSIM_RANGE, PairStatistics


class SimilaritySummary(TypedDict):
    """The counts in `summary` of `run.json`."""

    images: int
    artists: int
    pairs: int
    duplicates: int
    cross_artist_duplicates: int
    groups: int


class ArtistRow(NamedTuple):
    """A row of `artists.csv`. The means are over the pairs within that artist's works."""

    artist: str
    count: int  # type: ignore[assignment]  # It hides tuple.count.
    mean_ssim: float | None
    mean_mse: float | None


class SimilarityRecord(RunRecord):
    """The contents of `run.json`, and the rows of `duplicates.csv` and `groups.csv`."""

    duplicates: list[DuplicateRow] = Field(exclude=True, repr=False)
    groups: list[MemberRow] = Field(default=[], exclude=True, repr=False)


def write_similarity_report(
    run: Run,
    collection_name: str,
    against_name: str | None,
    images: Sequence[ImageRecord],
    statistics: PairStatistics,
    tables: DuplicateTables,
) -> SimilaritySummary:
    """Write the three tables and `report.html`, and return the summary for `run.json`."""
    artist_rows = _build_artist_rows(images, statistics)
    write_csv(run.output_directory / "artists.csv", ArtistRow._fields, artist_rows)
    write_csv(run.output_directory / "duplicates.csv", DuplicateRow._fields, tables.pairs)
    write_csv(run.output_directory / "groups.csv", MemberRow._fields, tables.members)
    summary = SimilaritySummary(
        images=len(images),
        artists=sum(bool(row.artist) for row in artist_rows),
        pairs=int(statistics.ssim_histograms.sum()),
        duplicates=len(tables.pairs),
        cross_artist_duplicates=sum(row.cross_artist for row in tables.pairs),
        groups=sum(row.best for row in tables.members),
    )
    write_report(
        run.output_directory,
        "similarity.html",
        name=collection_name,
        skipped=run.skipped,
        settings=run.record.settings,
        summary=summary,
        artists=artist_rows,
        against=against_name,
        gallery=tables.gallery,
        plots=_render_plots(statistics),
    )
    return summary


def _build_artist_rows(
    images: Sequence[ImageRecord], statistics: PairStatistics
) -> list[ArtistRow]:
    rows = []
    for label, image_count in sorted(Counter(image.label or "" for image in images).items()):
        sums = statistics.sums_by_artist.get(label)
        mean_ssim, mean_mse = (None, None) if sums is None else (sums[1:] / sums[0]).tolist()
        rows.append(ArtistRow(label, image_count, mean_ssim, mean_mse))
    return rows


def _render_plots(statistics: PairStatistics) -> list[tuple[str, str]]:
    """Return the label and data URI of each histogram that is not empty."""
    ssim_label, mse_label = "SSIM (1 is identical)", "Root of MSE, in grey levels (0 is identical)"
    plots = []
    for label, counts, value_range in (
        (ssim_label, statistics.ssim_histograms, SSIM_RANGE),
        (mse_label, statistics.root_mse_histograms, ROOT_MSE_RANGE),
    ):
        if counts.any():
            draw = partial(_draw_histograms, counts, value_range)
            plots.append((label, render_plot_uri(draw, x_label=label, y_label="Fraction of pairs")))
    return plots


def _draw_histograms(counts: NDArray[np.int64], value_range: tuple[int, int], axes: Axes) -> None:
    edges = np.linspace(*value_range, BIN_COUNT + 1)
    labels = "Same artist", "Different or unknown artists"
    for row, label, color in zip(counts, labels, (ACCENT_COLOR, MUTED_COLOR), strict=True):
        if row.any():
            axes.stairs(row / row.sum(), edges, fill=True, alpha=0.6, color=color, label=label)
    nonempty_bins = np.flatnonzero(counts.any(axis=0))
    axes.set_xlim(edges[nonempty_bins[0]], edges[nonempty_bins[-1] + 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if counts.any(axis=1).all():
        axes.legend(frameon=False)
