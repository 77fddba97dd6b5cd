"""The plots of an evaluation report."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from artauth.attribution.evaluation.metrics import ConfusionMatrix
from artauth.attribution.evaluation.predictions import LabeledPredictions, list_recall_points
from artauth.attribution.metric_schemas import ArtistMetrics, Covariate, ReliabilityBin
from artauth.reports.plots import (
    ACCENT_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    render_curves_uri,
    render_plot_uri,
)

_COVARIATE_TITLES: dict[Covariate, str] = {
    "learnt": "Training images",
    "mean_ssim": "Mean SSIM",
    "mean_mse": "Mean MSE",
}
_MAX_TICK_LABELS = 100
_MAX_TICK_LABEL_LENGTH = 30


class EvaluationPlots(NamedTuple):
    """Each plot as a data URI."""

    training_curves: list[str]
    reliability: str
    confusion_matrix: str
    recall_by_covariate: dict[Covariate, str]


def render_plots(
    predictions: LabeledPredictions, metrics: ArtistMetrics, history: list[dict[str, float]]
) -> EvaluationPlots:
    """Render all plots. An empty `history` gives no training curves."""
    matrix_inches = min(11, 4 + len(predictions.artists) / 7)
    return EvaluationPlots(
        training_curves=[
            render_curves_uri(history, name) for name in ("loss", "accuracy") if history
        ],
        reliability=render_plot_uri(
            partial(_draw_reliability, metrics["reliability"]),
            x_label="Predicted probability",
            y_label="Accuracy",
        ),
        confusion_matrix=render_plot_uri(
            partial(_draw_confusion_matrix, predictions.confusion_matrix, predictions.artists),
            x_label="Predicted",
            y_label="True",
            size_inches=(matrix_inches, matrix_inches),
        ),
        recall_by_covariate={
            covariate: render_plot_uri(
                partial(_draw_recall_scatter, list_recall_points(metrics["artists"], covariate)),
                x_label=title,
                y_label="Recall",
            )
            for covariate, title in _COVARIATE_TITLES.items()
        },
    )


def _draw_reliability(bins: list[ReliabilityBin], axes: Axes) -> None:
    image_counts = np.array([row["works"] for row in bins])
    axes.plot([0, 1], [0, 1], color=MUTED_COLOR, linewidth=0.8)
    axes.scatter(
        [row["confidence"] for row in bins],
        [row["accuracy"] for row in bins],
        s=8 + 300 * image_counts / image_counts.sum(),
        color=ACCENT_COLOR,
    )


def _draw_confusion_matrix(matrix: ConfusionMatrix, artists: Sequence[str], axes: Axes) -> None:
    """Draw correct predictions in blue and errors in red, as Dobbs et al. do."""
    intensities = np.sqrt(matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1))
    signs = 2 * np.eye(len(matrix)) - 1
    axes.imshow(intensities * signs, cmap="RdBu", vmin=-1, vmax=1, interpolation="none")
    if len(artists) <= _MAX_TICK_LABELS:
        font_size = min(9, 330 / len(artists))
        labels = [artist[:_MAX_TICK_LABEL_LENGTH] for artist in artists]
        for set_ticks, rotation in (axes.set_xticks, 90), (axes.set_yticks, 0):
            set_ticks(
                range(len(labels)),
                labels,
                rotation=rotation,
                fontsize=font_size,
                color=TEXT_COLOR,
                parse_math=False,
            )


def _draw_recall_scatter(points: list[tuple[float, float]], axes: Axes) -> None:
    values, recalls = np.reshape(points, (-1, 2)).T
    axes.scatter(values, recalls, s=14, color=ACCENT_COLOR)
    axes.set_ylim(-0.05, 1.05)
