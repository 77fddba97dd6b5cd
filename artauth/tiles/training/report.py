"""The held-out results of a tile model: its metrics, `predictions.csv` and `report.html`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from artauth.canvas.schemas import Corners, format_corners
from artauth.distributed.run import Run
from artauth.io.tables import write_csv
from artauth.models.calibration import Probabilities, compute_wilson_interval
from artauth.reports.html import write_report
from artauth.reports.plots import ACCENT_COLOR, MUTED_COLOR, TEXT_COLOR, render_plot_uri
from artauth.tiles.manifest import LabelMetrics, TileManifest, TileMetrics, TilingMetrics

PREDICTIONS_FILE = "predictions.csv"


class PredictionRow(NamedTuple):
    """A row of `predictions.csv`. `probability` is the target's. `canvas` is as in `--canvas`."""

    image: str
    label: str
    fold: int
    predicted: str
    probability: float
    canvas: str | None


@dataclass(frozen=True)
class Evaluation:
    """The held-out (image, label) `probabilities`, and the `sweep` of tilings by ascending loss.

    `true_labels` are indices into `labels`, whose first is the target. `names` identify the images.
    """

    names: Sequence[str]
    canvases: Sequence[Corners | None]
    labels: Sequence[str]
    true_labels: NDArray[np.intp]
    folds: NDArray[np.intp]
    probabilities: Probabilities
    sweep: list[TilingMetrics]

    @property
    def predicted_labels(self) -> NDArray[np.intp]:
        return np.asarray(self.probabilities.argmax(axis=-1))

    def compute_metrics(self) -> TileMetrics:
        is_correct, is_target = self.predicted_labels == self.true_labels, self.true_labels == 0
        correct_count, target_probabilities = int(is_correct.sum()), self.probabilities[:, 0]
        return TileMetrics(
            works=len(is_correct),
            right=correct_count,
            accuracy=float(is_correct.mean()),
            accuracy_interval=list(compute_wilson_interval(correct_count, len(is_correct))),
            auc=float(roc_auc_score(is_target, target_probabilities)),
            brier=float(np.mean((target_probabilities - is_target) ** 2)),
            labels={
                label: LabelMetrics(works=int(mask.sum()), right=int(is_correct[mask].sum()))
                for index, label in enumerate(self.labels)
                if (mask := self.true_labels == index).any()
            },
            sweep=self.sweep,
        )

    def write_files(self, run: Run, collection_name: str, manifest: TileManifest) -> None:
        """Write the CSV and the report. Bundles are shared, so neither has images or groups."""
        rows = [
            PredictionRow(
                name,
                self.labels[self.true_labels[index]],
                int(self.folds[index]),
                self.labels[int(self.probabilities[index].argmax())],
                float(self.probabilities[index, 0]),
                canvas and format_corners(canvas),
            )
            for index, (name, canvas) in enumerate(zip(self.names, self.canvases, strict=True))
        ]
        write_csv(run.output_directory / PREDICTIONS_FILE, PredictionRow._fields, rows)
        misclassified = [row for row in rows if row.predicted != row.label]
        sweep_plot = None
        if len(self.sweep) > 1:
            sweep_plot = render_plot_uri(
                self._plot_sweep,
                x_label="Tile size, in pixels",
                y_label="Log loss (lower is better)",
            )
        write_report(
            run.output_directory,
            "train_tiles.html",
            name=collection_name,
            skipped=run.skipped,
            model=manifest,
            cropped_count=sum(map(bool, self.canvases)),
            has_file_names=run.record.settings["file_names"],
            misclassified=sorted(misclassified, key=lambda row: -abs(row.probability - 0.5)),
            histogram=render_plot_uri(
                self._plot_histogram, x_label=f"Probability of {self.labels[0]}", y_label="Works"
            ),
            sweep_plot=sweep_plot,
        )

    def _plot_histogram(self, axes: Axes) -> None:
        is_target = self.true_labels == 0
        axes.hist(
            [self.probabilities[is_target, 0], self.probabilities[~is_target, 0]],
            np.linspace(0, 1, 21).tolist(),
            stacked=True,
            color=[ACCENT_COLOR, MUTED_COLOR],
            label=["Target label", "Other labels"],
        )
        axes.legend(frameon=False, loc="upper center")

    def _plot_sweep(self, axes: Axes) -> None:
        """Plot a line of loss against tile size for each scale, and circle the best tiling."""
        for scale in sorted({row["scale"] for row in self.sweep}):
            points = sorted(
                (row["size"], row["loss"]) for row in self.sweep if row["scale"] == scale
            )
            sizes, losses = zip(*points, strict=True)
            axes.plot(sizes, losses, "o-", label=scale)
        best = self.sweep[0]
        axes.plot(best["size"], best["loss"], "o", ms=14, mfc="none", color=TEXT_COLOR)
        axes.legend(frameon=False)
