"""`artauth train cracks`: train an autoencoder and a line classifier, and fit the vocabulary."""

from collections.abc import Iterator, Sequence
from typing import NotRequired, TypedDict, cast

import torch
from torch import nn

from artauth.craquelure.model import CLASSIFIER_FILE, DECODER_FILE, SIZE_MULTIPLE, CrackManifest
from artauth.craquelure.settings import CLASSIFIER_CROP_SIZE, DEFAULT_EPOCH_COUNTS, Recipe
from artauth.craquelure.training import evaluation
from artauth.craquelure.training.dataset import (
    WindowDataset,
    prepare_datasets,
    read_crackless_windows,
)
from artauth.craquelure.training.networks import Autoencoder, Decoder, SlimAutoencoder
from artauth.craquelure.training.projection import fit_discriminant_projection, fit_embedding_head
from artauth.craquelure.training.recipes import (
    TASK_CLASSES,
    ClassifierTrainingTask,
    CrackTrainingTask,
)
from artauth.datasets.listing import Sources, open_collection
from artauth.datasets.records import Collection
from artauth.distributed.options import DEFAULT_OPTIONS, RunOptions
from artauth.distributed.run import Run, open_training_run
from artauth.distributed.run_record import RunRecord
from artauth.distributed.train.task import MetricsRecord
from artauth.errors import InputError
from artauth.features.vocabulary import CODE_LENGTH, VOCABULARY_FILE, Vocabulary
from artauth.io.arrays import write_arrays
from artauth.io.storage import PathOrUri
from artauth.io.weights import load_weights, serialize_weights
from artauth.models.bundle import GRAPH_FILE, MANIFEST_FILE, WEIGHTS_FILE, write_bundle
from artauth.models.export import export_onnx

_MAX_VALIDATION_WINDOWS = 500
_MAX_EMBEDDING_WINDOWS = 1000
_MAX_CLASSIFIER_EPOCHS = 34
_MAX_DESCRIPTOR_PAIRS = 300_000


class CrackTrainingSettings(TypedDict):
    """The `settings` of `run.json`. `data` and `negatives` are dataset keys."""

    recipe: Recipe
    epochs: int
    seed: int
    data: str
    negatives: NotRequired[str]


def train_cracks(
    collection: Sources,
    out: PathOrUri,
    *,
    negatives: Sources | None = None,
    recipe: Recipe = "slim",
    epochs: int | None = None,
    workers: int | None = None,
    gpu: bool = False,
    seed: int = 0,
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunRecord:
    """Train a crack model on unlabeled close-ups of cracked paint, and write it to `out`.

    `recipe` is "slim", that of the default model, or "paper". The record's summary has the SSIM and
    MSE of the test windows against their targets. `negatives` are images without visible cracks,
    which the line classifier learns to reject besides its generated ones.
    """
    if recipe not in TASK_CLASSES:
        raise InputError(f"--recipe {recipe} is unknown; pass {' or '.join(TASK_CLASSES)}")
    for option, value in {"--epochs": epochs, "--workers": workers}.items():
        if value is not None and value < 1:
            raise InputError(f"{option} must be positive, not {value}")
    if seed < 0:
        raise InputError(f"--seed must not be negative, but is {seed}")
    collection = open_collection(collection)
    settings = CrackTrainingSettings(
        recipe=recipe,
        epochs=epochs or DEFAULT_EPOCH_COUNTS[recipe],
        seed=seed,
        data=collection.dataset_key,
    )
    negative_collection = None if negatives is None else open_collection(negatives)
    if negative_collection is not None:
        settings["negatives"] = negative_collection.dataset_key
    with open_training_run(
        out,
        command="train cracks",
        collection=collection,
        settings=settings,
        bundle_files=[
            MANIFEST_FILE,
            GRAPH_FILE,
            DECODER_FILE,
            WEIGHTS_FILE,
            VOCABULARY_FILE,
            CLASSIFIER_FILE,
        ],
        gpu_count=(workers or 1) if gpu else 0,
        options=options,
    ) as run:
        if run.record.complete:
            return run.record
        training, validation, test = prepare_datasets(
            run, collection, TASK_CLASSES[recipe].compute_labels, seed
        )
        vocabulary = _fit_vocabulary(training, collection.name)
        tasks = _create_tasks(run, settings, training, validation, negative_collection)
        (network, history), (classifier, _) = _train_networks(run, tasks, training, workers)
        if isinstance(network, SlimAutoencoder):
            fit_embedding_head(network, training.read_column("grey", _MAX_EMBEDDING_WINDOWS))
        classifier_graph, classifier_metrics = evaluation.select_classifier(
            _export_classifier(classifier), tasks[1]
        )
        files = _export_network(cast(Autoencoder, network))
        files |= {VOCABULARY_FILE: vocabulary.to_bytes(), CLASSIFIER_FILE: classifier_graph}

        scores = evaluation.score_windows(
            files[GRAPH_FILE], test.read_column("grey"), test.read_column("label")
        )
        evaluation.write_training_report(run, collection.name, scores, history)
        metrics = evaluation.compute_metrics(scores)
        fitted_results = [*training.results, *validation.results]
        manifest = CrackManifest(
            labels=["crack"],
            metrics={**metrics, "classifier": classifier_metrics},
            data=sorted({result["sha256"] for result in fitted_results}),
            recipe=recipe,
            stride=cast(Autoencoder, network).stride,
            history=history,
        )
        write_bundle(run.output_directory, manifest, files)
        image_count = len(fitted_results) + len(test.results)
        return run.finish(computed=image_count, reused=0, summary=metrics)


def _fit_vocabulary(training: WindowDataset, collection_name: str) -> Vocabulary:
    """Fit the projection from keypoint descriptors to codes. It does not depend on the network."""
    pairs = training.read_column("pairs", _MAX_DESCRIPTOR_PAIRS)
    if len(pairs) < 2:
        raise InputError(
            f"the training images of {collection_name} have {len(pairs)} repeatable keypoints, "
            "and at least 2 are required; pass sharp close-ups"
        )
    return Vocabulary(*fit_discriminant_projection(pairs, CODE_LENGTH))


def _create_tasks(
    run: Run,
    settings: CrackTrainingSettings,
    training: WindowDataset,
    validation: WindowDataset,
    negatives: Collection | None,
) -> tuple[CrackTrainingTask, ClassifierTrainingTask]:
    """Return the tasks of the autoencoder and of the classifier, after writing their inputs."""
    validation_path = run.state_directory / "validation.npz"
    write_arrays(validation_path, validation.read_examples(_MAX_VALIDATION_WINDOWS))
    negatives_path = run.state_directory / "negatives.npz"
    write_arrays(negatives_path, {"grey": read_crackless_windows(run, negatives)})
    task = TASK_CLASSES[settings["recipe"]](
        window_count=training.window_count,
        validation_path=validation_path,
        epoch_count=settings["epochs"],
        seed=settings["seed"],
    )
    return task, ClassifierTrainingTask(
        window_count=training.window_count,
        validation_path=validation_path,
        negatives_path=negatives_path,
        epoch_count=min(settings["epochs"], _MAX_CLASSIFIER_EPOCHS),
        seed=settings["seed"],
    )


def _train_networks(
    run: Run, tasks: Sequence[CrackTrainingTask], training: WindowDataset, worker_count: int | None
) -> Iterator[tuple[nn.Module, list[MetricsRecord]]]:
    """Train on Ray Train, and yield each network in evaluation mode with its training history."""
    run.executor.start_ray()
    from artauth.distributed.train.trainer import run_training

    state_directory, source = run.state_directory / "training", training.to_dataset_source()
    results = run_training(tasks, state_directory, run.executor, worker_count, source)
    for task, result in zip(tasks, results, strict=True):
        network = task.create_network().eval()
        load_weights(network, result.weights.read())
        yield network, result.history


def _export_classifier(classifier: nn.Module) -> bytes:
    crops = torch.zeros(2, CLASSIFIER_CROP_SIZE, CLASSIFIER_CROP_SIZE, dtype=torch.uint8)
    graph = export_onnx(classifier, crops, "pixels", ["log_odds"], dynamic_axes=[0])
    return bytes(graph.SerializeToString())


def _export_network(network: Autoencoder) -> dict[str, bytes]:
    """Return the weights, the complete ONNX graph and the decoder's graph, by file name."""
    pixels = torch.zeros(2, 8 * SIZE_MULTIPLE, 12 * SIZE_MULTIPLE, dtype=torch.uint8)
    graph = export_onnx(
        network, pixels, "pixels", ["cracks", "code", "embedding"], dynamic_axes=[0, 1, 2]
    )
    code = network(pixels)[1].detach()
    decoder_graph = export_onnx(Decoder(network), code, "code", ["cracks"], dynamic_axes=[0, 2, 3])
    return {
        WEIGHTS_FILE: serialize_weights(network),
        GRAPH_FILE: graph.SerializeToString(),
        DECODER_FILE: decoder_graph.SerializeToString(),
    }
