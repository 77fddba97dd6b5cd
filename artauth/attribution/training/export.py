"""Serialize a fitted artist model as the files of its bundle."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import safetensors.numpy
import safetensors.torch
import torch

from artauth.attribution.authentication.calibration import AUTHENTICATION_FILE
from artauth.attribution.manifest import (
    EMBEDDINGS_FILE,
    FEATURES_DIRECTORY,
    IMITATIONS_FILE,
    PICTURES_DIRECTORY,
    TRAINING_IMAGES_FILE,
    TrainingImageRecord,
)
from artauth.attribution.training.exported_backbone import (
    BACKBONE_WEIGHTS_PREFIX,
    HEAD_GRAPH_PREFIX,
    ExportedBackbone,
)
from artauth.attribution.training.feature_table import FeatureTable
from artauth.attribution.training.feature_worker import FEATURES_KEY
from artauth.attribution.training.fitting import FittedModel
from artauth.attribution.training.linear import iterate_batches
from artauth.attribution.training.networks import OpenSetHead
from artauth.attribution.training.training_set import IMITATION_LABEL
from artauth.models.bundle import GRAPH_FILE, INT8_GRAPH_FILE, MANIFEST_FILE, WEIGHTS_FILE
from artauth.models.export import export_onnx

BUNDLE_FILES = (
    MANIFEST_FILE,
    GRAPH_FILE,
    INT8_GRAPH_FILE,
    WEIGHTS_FILE,
    TRAINING_IMAGES_FILE,
    IMITATIONS_FILE,
    EMBEDDINGS_FILE,
    AUTHENTICATION_FILE,
    FEATURES_DIRECTORY,
    PICTURES_DIRECTORY,
)

_ANONYMOUS_ID_LENGTH = 12


def generate_model_files(
    fitted: FittedModel, *, file_names: bool, store_features: bool
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file but the manifest and the pictures.

    Unless `file_names`, a prefix of each image's SHA-256 replaces its id.
    """
    head, training_set = OpenSetHead(fitted.head), fitted.training_set
    yield from _generate_network_files(fitted.backbone, head)
    is_genuine = training_set.labels != IMITATION_LABEL
    genuine_features = training_set.features.select_rows(np.flatnonzero(is_genuine))
    yield EMBEDDINGS_FILE, _serialize_embeddings(head, genuine_features)
    yield AUTHENTICATION_FILE, fitted.authentication.model_dump_json().encode()
    records = fitted.create_predicted_records()
    if not file_names:
        records = [
            record.model_copy(update={"image": record.sha256[:_ANONYMOUS_ID_LENGTH]})
            for record in records
        ]
    yield TRAINING_IMAGES_FILE, _serialize_records([row for row in records if not row.is_imitation])
    yield IMITATIONS_FILE, _serialize_records([row for row in records if row.is_imitation])
    if store_features:
        table = training_set.features.concatenate_rows(training_set.view_features)
        for index, rows in enumerate(iterate_batches(table)):
            content = safetensors.numpy.save({FEATURES_KEY: rows.astype(np.float16)})
            yield f"{FEATURES_DIRECTORY}/{index}.safetensors", content


def _generate_network_files(
    backbone: ExportedBackbone, head: OpenSetHead
) -> Iterator[tuple[str, bytes]]:
    """Yield the weights, and each backbone graph with the same float32 head appended."""
    example, output_names = torch.zeros(2, len(head.centre)), ["logits", "features"]
    head_graph = export_onnx(head, example, FEATURES_KEY, output_names, dynamic_axes=[0])
    head_graph = onnx.compose.add_prefix(head_graph, HEAD_GRAPH_PREFIX, rename_outputs=False)
    connections = [(FEATURES_KEY, f"{HEAD_GRAPH_PREFIX}{FEATURES_KEY}")]
    for name, graph in backbone.graphs.items():
        yield name, onnx.compose.merge_models(graph, head_graph, connections).SerializeToString()
    backbone_state = safetensors.torch.load(backbone.weights)
    state = {BACKBONE_WEIGHTS_PREFIX + name: value for name, value in backbone_state.items()}
    yield WEIGHTS_FILE, safetensors.torch.save(state | head.state_dict(prefix="head."))


@torch.inference_mode()
def _serialize_embeddings(head: OpenSetHead, features: FeatureTable) -> bytes:
    batches = [head(torch.from_numpy(rows))[1].half() for rows in iterate_batches(features)]
    return safetensors.numpy.save({"embeddings": torch.cat(batches).numpy()})


def _serialize_records(records: Sequence[TrainingImageRecord]) -> bytes:
    return json.dumps([record.model_dump() for record in records], indent=0).encode()
