import json
import os
import subprocess
import sys

from tests.support import (
    ARTAUTH_COMMAND,
    CheckpointWatcher,
    find_processes,
    read_json,
    run_process,
    wait_until,
)

# Logs hashes of each worker's weights and validation images, from inside the real training loop.
TRAIN_WITH_LOGGING = """
import hashlib, json, sys
import artauth
from artauth.attribution.training import recipes
from artauth.io.weights import serialize_weights

catalog, model, weights, log_prefix = sys.argv[1:]

class LoggingTask(recipes.FinetuneTask):
    def create_network(self):
        self.__dict__["network"] = super().create_network()  # The dataclass is frozen.
        return self.network

    def iterate_validation_batches(self, rank, worker_count):
        batches = [*super().iterate_validation_batches(rank, worker_count)]
        images = [image.numpy() for pixels, _ in batches for image in pixels]
        hashes = {
            "weights": hashlib.sha1(serialize_weights(self.network)).hexdigest(),
            "images": [hashlib.sha1(image).hexdigest() for image in images],
        }
        with open(f"{log_prefix}-{rank}", "a") as file:
            print(json.dumps(hashes), file=file)
        return batches

recipes.TRAINING_TASKS["finetune"] = LoggingTask
artauth.train_artists(
    catalog, model, backbone="resnet10t", weights=weights, epochs=2, batch_size=8, workers=2
)
"""


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_two_workers_share_weights_and_validate_each_image_once(
    three_artist_dataset, small_backbone, cluster, tmp_path
):
    catalog, model, rows = tmp_path / "catalog.csv", tmp_path / "model", ["path,artist,split"]
    for index, path in enumerate(sorted(three_artist_dataset.glob("*/*.jpg"))):
        split = "validation" if index % 4 == 0 else "test" if index % 8 == 1 else "train"
        rows.append(f"{path},{path.parent.name},{split}")
    catalog.write_text("\n".join(rows))
    arguments = catalog, model, small_backbone["weights"], tmp_path / "log"
    command = sys.executable, "-c", TRAIN_WITH_LOGGING, *arguments
    subprocess.run(command, env=cluster.env, check=True, timeout=600)

    manifest = read_json(model / "manifest.json")
    assert [record["validation_rows"] for record in manifest["history"]] == [11, 11]
    assert manifest["metrics"]["top1"] == 1
    logs = [read_json_lines(tmp_path / f"log-{rank}") for rank in (0, 1)]
    first_weights, second_weights = ([entry["weights"] for entry in log] for log in logs)
    assert first_weights == second_weights
    assert first_weights[0] != first_weights[1]
    image_hashes = logs[0][-1]["images"] + logs[1][-1]["images"]
    assert len(image_hashes) == len(set(image_hashes)) == 11


def test_training_resumes_after_worker_is_killed(
    three_artist_dataset, small_backbone, cluster, tmp_path
):
    """The bucket tests kill a node and the driver."""
    arguments = [
        "train", "artists", three_artist_dataset, "--out", tmp_path,
        "--recipe", "paper", "--epochs", 5, "--batch-size", 10,
        "--backbone", "resnet10t", "--weights", small_backbone["weights"],
    ]  # fmt: skip
    with (
        CheckpointWatcher(tmp_path) as checkpoints,
        run_process(*ARTAUTH_COMMAND, *arguments, env=cluster.env) as driver,
    ):
        wait_until(lambda: checkpoints.get_epoch() >= 2)
        (worker,) = find_processes("RayTrainWorker", os.getpid())
        worker.kill()
        assert checkpoints.get_epoch() < 5
        assert driver.wait(600) == 0

    history = read_json(tmp_path / "manifest.json")["history"]
    steps = [(record["epoch"], record["step"]) for record in history]
    assert steps == [(epoch, 3 * epoch) for epoch in range(1, 6)]
    assert not checkpoints.has_restarted()
