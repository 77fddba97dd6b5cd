"""The paper's architecture and optimizer, and the line classifier's task."""

import numpy as np
import pytest
import torch
from onnx import load_from_string, numpy_helper

from artauth.craquelure.model import CLASSIFIER_FILE, DEFAULT_MODEL_DIRECTORY
from artauth.craquelure.simulation import surfaces
from artauth.craquelure.training.evaluation import select_classifier
from artauth.craquelure.training.networks import PaperAutoencoder
from artauth.craquelure.training.recipes import ClassifierTrainingTask, PaperTrainingTask
from artauth.io.arrays import write_arrays
from artauth.io.storage import StoragePath


def test_paper_autoencoder_has_the_shapes_of_table_1():
    with torch.device("meta"):
        network = PaperAutoencoder()
        cracks, code, _ = network(torch.zeros(1, 992, 1984))
    assert (cracks.shape, code.shape) == ((1, 992, 1984), (1, 32, 124, 248))
    channel_counts = [layer.out_channels for layer in network.encoder if hasattr(layer, "weight")]
    assert channel_counts == [256, 256, 128, 128, 64, 64, 64, 64, 32]


@pytest.mark.slow
def test_paper_recipe_reduces_the_loss_and_decays_the_rate_on_a_plateau():
    task = PaperTrainingTask(window_count=2, validation_path=None, epoch_count=1, seed=0)
    torch.manual_seed(0)
    network, gray = task.create_network(), surfaces.generate_cracked_surface(0, 32, 48)
    optimizer, scheduler = task.create_optimizer(network)
    batch = task.build_batch(None, gray[None], task.compute_labels(gray)[None])
    losses = []
    for step in range(30):
        optimizer.zero_grad()
        loss = task.compute_metrics(network, batch)["loss"]
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        task.on_epoch_end(scheduler, 100 - min(step, 22))  # No improvement in the last 7 steps.
    assert losses[-1] < 0.9 * losses[0]
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1e-5)


@pytest.mark.slow
def test_classifier_that_is_worse_than_the_shipped_one_is_not_kept(tmp_path):
    gray = surfaces.generate_cracked_surface(0, 224, 224)
    directory = StoragePath.from_uri(tmp_path)
    labels = ClassifierTrainingTask.compute_labels(gray)
    write_arrays(directory / "validation.npz", {"grey": gray[None], "label": labels[None]})
    write_arrays(directory / "negatives.npz", {"grey": np.full_like(gray[None], 128)})
    task = ClassifierTrainingTask(
        window_count=1,
        validation_path=directory / "validation.npz",
        negatives_path=directory / "negatives.npz",
        epoch_count=1,
        seed=0,
    )
    shipped_graph = (DEFAULT_MODEL_DIRECTORY / CLASSIFIER_FILE).read_bytes()
    inverted = load_from_string(shipped_graph)
    for tensor in inverted.graph.initializer:
        if tensor.name.startswith("head.2"):
            tensor.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(tensor), tensor.name))

    graph, metrics = select_classifier(inverted.SerializeToString(), task)

    assert graph == shipped_graph
    assert metrics["shipped_loss"] < np.log(2) < metrics["trained_loss"]
