"""Score predicted crack maps against their targets, in the paper's three SSIM bands."""

from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from artauth.craquelure.model import CLASSIFIER_FILE, DEFAULT_MODEL_DIRECTORY
from artauth.craquelure.training.dataset import WindowArray
from artauth.craquelure.training.recipes import ClassifierTrainingTask
from artauth.craquelure.training.targets import CRACK_LABEL
from artauth.distributed.run import Run
from artauth.distributed.train.task import MetricsRecord
from artauth.models.session import Session, has_gpu
from artauth.reports.html import write_report
from artauth.reports.plots import ACCENT_COLOR, render_curves_uri, render_plot_uri

_BAND_NAMES = ("worst", "average", "best")
_BAND_SSIM_THRESHOLDS = (0.495, 0.635)


class WindowScores(NamedTuple):
    """The SSIM and mean squared error of each window, on crack maps from 0 to 1."""

    ssim: NDArray[np.float64]
    mse: NDArray[np.float64]


class MeanScores(TypedDict):
    """The number of `windows`, and their mean scores, which are None if there is no window."""

    windows: int
    ssim: float | None
    mse: float | None


class CrackMetrics(MeanScores):
    """The test scores overall and per SSIM band: the manifest's metrics and the run's summary."""

    bands: dict[str, MeanScores]


class ClassifierMetrics(TypedDict):
    """The validation loss of the newly trained line classifier and of the shipped one."""

    trained_loss: float
    shipped_loss: float


def select_classifier(
    graph: bytes, task: ClassifierTrainingTask
) -> tuple[bytes, ClassifierMetrics]:
    """Return `graph` or the shipped classifier, whichever has the lower validation loss.

    A few close-ups suffice for a crack map, but would train a classifier that lets copies match.
    """
    batches = zip(*task.iterate_validation_batches(0, 1), strict=True)
    crops, is_cracked = (np.concatenate(column) for column in batches)
    graphs = graph, (DEFAULT_MODEL_DIRECTORY / CLASSIFIER_FILE).read_bytes()
    log_odds = [Session(graph, threads=0, gpu=has_gpu())(crops)[0] for graph in graphs]
    losses = np.logaddexp(0, np.where(is_cracked, -1, 1) * np.array(log_odds)).mean(axis=1).tolist()
    metrics = ClassifierMetrics(trained_loss=losses[0], shipped_loss=losses[1])
    return graphs[int(np.argmin(losses))], metrics


def score_windows(graph: bytes, windows: WindowArray, labels: WindowArray) -> WindowScores:
    """Run the serialized ONNX `graph` on each window, and compare its crack map with the labels."""
    session = Session(graph, threads=0, gpu=has_gpu())
    scores = WindowScores(ssim=np.zeros(len(windows)), mse=np.zeros(len(windows)))
    for index, pixels in enumerate(windows):
        predicted = session(pixels[None])[0][0]
        target = (labels[index] == CRACK_LABEL).astype(np.float32)
        scores.ssim[index] = structural_similarity(predicted, target, data_range=1)
        scores.mse[index] = np.square(predicted - target).mean()
    return scores


def compute_metrics(scores: WindowScores) -> CrackMetrics:
    """Return the means of `scores`, overall and in each SSIM band."""
    rows = np.column_stack(scores)
    band_indices = np.digitize(scores.ssim, _BAND_SSIM_THRESHOLDS)
    bands = {
        name: _compute_means(rows[band_indices == index]) for index, name in enumerate(_BAND_NAMES)
    }
    return CrackMetrics(**_compute_means(rows), bands=bands)


def write_training_report(
    run: Run, collection_name: str, scores: WindowScores, history: list[MetricsRecord]
) -> None:
    """Write `report.html`, with the metrics, histograms of `scores` and the loss curves."""
    write_report(
        run.output_directory,
        "train_cracks.html",
        name=collection_name,
        skipped=run.skipped,
        metrics=compute_metrics(scores),
        plots=[
            render_plot_uri(
                partial(_draw_histogram, scores.ssim), x_label="SSIM", y_label="Windows"
            ),
            render_plot_uri(partial(_draw_histogram, scores.mse), x_label="MSE", y_label="Windows"),
            render_curves_uri(history, "loss"),
        ],
    )


def _compute_means(rows: NDArray[np.float64]) -> MeanScores:
    """Return the means of `rows`, whose columns are SSIM and MSE."""
    ssim, mse = rows.mean(axis=0).tolist() if len(rows) else (None, None)
    return MeanScores(windows=len(rows), ssim=ssim, mse=mse)


def _draw_histogram(values: NDArray[np.float64], axes: Axes) -> None:
    axes.hist(values, 30, color=ACCENT_COLOR)
