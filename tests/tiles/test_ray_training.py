import numpy as np
import safetensors.torch
import torch

from artauth import (
    map_images,
)
from artauth.datasets.synthetic import STYLES, generate_painting
from artauth.models.session import Session
from artauth.tiles.training.networks import FiveLayerCnn
from tests.support import (
    ARTAUTH_COMMAND,
    CheckpointWatcher,
    read_json,
    run_process,
    wait_until,
)

DABS, DUSK, SWIRLS = STYLES


def test_cnn_trains_on_two_workers_and_resumes_after_a_kill(two_style_dataset, cluster, tmp_path):
    model = tmp_path / "model"
    command = [
        *ARTAUTH_COMMAND, "train", "tiles", two_style_dataset, "--target", SWIRLS,
        "--architecture", "cnn", "--size", 100, "--epochs", 3, "--workers", 2, "--out", model,
    ]  # fmt: skip
    epoch_counts = []

    def count_finished_epochs():
        """Return the total over all folds, and append it to `epoch_counts`."""
        assert driver.poll() is None
        progress_paths = model.glob(".artauth/state/training-*/progress")
        epoch_counts.append(max((int(path.read_text()) for path in progress_paths), default=0))
        return epoch_counts[-1]

    with CheckpointWatcher(model) as watcher, run_process(*command, env=cluster.env) as driver:
        wait_until(lambda: count_finished_epochs() >= 5 and watcher.get_epoch() == 2)
    epoch_counts.clear()
    with run_process(*command, env=cluster.env) as driver:
        wait_until(lambda: count_finished_epochs() > 7)
        assert driver.wait(600) == 0
    assert min(epoch_counts) >= 5, "the interrupted fold restarted"
    assert read_json(model / "run.json")["summary"]["accuracy"] >= 0.85

    network = FiveLayerCnn(100, 1).eval()
    network.load_state_dict(safetensors.torch.load_file(model / "weights.safetensors"))
    area = generate_painting(STYLES[SWIRLS], 0, width=300, height=164)[None]
    onnx_outputs = Session((model / "model.onnx").read_bytes(), threads=1, gpu=False)(area)
    torch_outputs = network(torch.from_numpy(area))
    for onnx_output, torch_output in zip(onnx_outputs, torch_outputs, strict=True):
        assert np.allclose(onnx_output, torch_output.detach(), atol=1e-3)
    (row,) = map_images(model, two_style_dataset / SWIRLS / "1.jpg", tmp_path / "maps").rows
    assert row.probability > 0.5
