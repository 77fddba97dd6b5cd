"""Convert the backbone of an ONNX graph to float16, for GPUs.

ONNX Runtime's own converter is not used, because it also rounds the values that pass between two
float32 nodes.
"""

import onnx
from onnx import TensorProto, helper

_FLOAT32_OPERATORS = {"Cast", "Range", "Resize"}
"""These have a type attribute, or an input that must be float32."""


def convert_backbone_to_float16(serialized_graph: bytes) -> bytes:
    """Return the graph with its convolutions, token projections and all their inputs in float16.

    Pooled statistics and heads stay in float32: a variance is a small difference of large squares.
    Weights get a `Cast` node, which ONNX Runtime folds when it loads the graph.
    """
    model = onnx.shape_inference.infer_shapes(serialized_graph)
    graph = model.graph
    values = *graph.input, *graph.value_info, *graph.output
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    backbone_values = _find_backbone_values(graph)
    nodes: list[onnx.NodeProto] = []
    defined_names = {value.name for value in (*graph.input, *graph.initializer)}

    def get_typed_name(name: str, is_half: bool) -> str:
        return f"{name}/float16" if is_half and types.get(name) == TensorProto.FLOAT else name

    def cast_if_needed(name: str, is_half: bool) -> str:
        if name and (target := get_typed_name(name, is_half)) not in defined_names:
            source = get_typed_name(name, not is_half)
            target_type = TensorProto.FLOAT16 if is_half else TensorProto.FLOAT
            nodes.append(helper.make_node("Cast", [source], [target], to=target_type))
            defined_names.add(target)
        return get_typed_name(name, is_half)

    for node in graph.node:
        is_half = (
            not backbone_values.isdisjoint(node.output)
            and node.op_type not in _FLOAT32_OPERATORS
            and TensorProto.FLOAT in map(types.get, node.input)
        )
        node.input[:] = [cast_if_needed(name, is_half) for name in node.input]
        node.output[:] = [get_typed_name(name, is_half) for name in node.output]
        defined_names.update(node.output)
        nodes.append(node)
    for output in graph.output:
        cast_if_needed(output.name, False)
    converted = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    graph.CopyFrom(converted)
    return bytes(model.SerializeToString())


def _find_backbone_values(graph: onnx.GraphProto) -> set[str]:
    """Return the outputs of convolutions and token projections, and all values they depend on."""
    weight_names = {weight.name for weight in graph.initializer}
    names: set[str] = set()
    for node in reversed(graph.node):
        is_projection = node.op_type == "MatMul" and node.input[1] in weight_names
        if node.op_type == "Conv" or is_projection or not names.isdisjoint(node.output):
            names.update(node.input, node.output)
    return names - {""}
