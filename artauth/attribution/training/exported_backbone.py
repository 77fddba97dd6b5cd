"""A backbone as ONNX graphs, exported from torch or recovered from a bundle."""

import hashlib
import math
from dataclasses import dataclass
from typing import Self

import onnx
import safetensors.torch
import torch

from artauth.attribution.manifest import ArtistManifest
from artauth.attribution.settings import INPUT_JPEG_QUALITY
from artauth.attribution.training.feature_worker import FEATURES_KEY
from artauth.attribution.training.networks import LastLayerFeatures
from artauth.io.storage import compute_key
from artauth.io.weights import serialize_weights
from artauth.models.backbones import Backbone
from artauth.models.bundle import GRAPH_FILE, INT8_GRAPH_FILE, WEIGHTS_FILE, Bundle
from artauth.models.export import export_onnx
from artauth.models.quantization import quantize_graph
from artauth.similarity.thumbnails import ThumbnailBatch

HEAD_GRAPH_PREFIX = "head/"
BACKBONE_WEIGHTS_PREFIX = "features."

_QUANTIZATION_SAMPLE_COUNT = 8


@dataclass(frozen=True)
class ExportedBackbone:
    """The `graphs` by bundle file name, the safetensors `weights`, and the time for one image."""

    graphs: dict[str, onnx.ModelProto]
    weights: bytes
    core_seconds: float
    jpeg_quality: int | None

    @classmethod
    def from_module(cls, backbone: Backbone, thumbnails: ThumbnailBatch) -> Self:
        """Export `backbone`, with an int8 graph calibrated on `thumbnails` where supported."""
        graphs, weights = _export_graphs(backbone, thumbnails), serialize_weights(backbone)
        is_paper_recipe = isinstance(backbone, LastLayerFeatures)
        quality = None if is_paper_recipe else INPUT_JPEG_QUALITY
        return cls(graphs, weights, backbone.core_seconds, quality)

    @classmethod
    def from_bundle(cls, bundle: Bundle[ArtistManifest]) -> Self:
        """Return the backbone of a `probe` model, exactly as it computed the stored features."""
        graphs = {
            name: _remove_head(onnx.load_from_string(bundle.read_file(name)))
            for name in (GRAPH_FILE, INT8_GRAPH_FILE)
            if name in bundle.manifest.files
        }
        state = {
            name.removeprefix(BACKBONE_WEIGHTS_PREFIX): value
            for name, value in safetensors.torch.load(bundle.read_file(WEIGHTS_FILE)).items()
            if name.startswith(BACKBONE_WEIGHTS_PREFIX)
        }
        weights, manifest = safetensors.torch.save(state), bundle.manifest
        return cls(graphs, weights, manifest.core_seconds, manifest.jpeg_quality)

    def compute_cache_key(self, graph_file: str) -> str:
        """Return the key of the features that `graph_file` computes."""
        return compute_key(hashlib.sha256(self.weights).hexdigest(), graph_file, self.jpeg_quality)


def _export_graphs(backbone: Backbone, thumbnails: ThumbnailBatch) -> dict[str, onnx.ModelProto]:
    example = torch.zeros(2, backbone.size, backbone.size, 3, dtype=torch.uint8)
    graph = export_onnx(backbone, example, "pixels", [FEATURES_KEY], dynamic_axes=[0])
    graphs = {GRAPH_FILE: graph}
    if not isinstance(backbone, LastLayerFeatures):
        step = math.ceil(len(thumbnails) / _QUANTIZATION_SAMPLE_COUNT)
        if int8_graph := quantize_graph(graph, thumbnails.read(range(0, len(thumbnails), step))):
            graphs[INT8_GRAPH_FILE] = int8_graph
    return graphs


def _remove_head(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the part of a bundle's graph that computes `FEATURES_KEY`."""
    output = onnx.helper.make_tensor_value_info(FEATURES_KEY, onnx.TensorProto.FLOAT, [None, None])
    model.graph.output.append(output)
    backbone: onnx.ModelProto = onnx.utils.Extractor(model).extract_model(
        ["pixels"], [FEATURES_KEY]
    )
    return backbone
