"""Restates an ONNX graph's last convolutions so that they run only where a few of their channels are high."""

from collections.abc import Sequence

import numpy as np

from detsdk.arrays import Array
from detsdk.formats import onnx_proto
from detsdk.formats.onnx_proto import messages, value_info

CUTOFF_INPUT = "gate/cutoff"
_AXES_AS_INPUT_SINCE = 18


def gated_graph(data: bytes, names: Sequence[str], channels: Sequence[int]) -> bytes | None:
    """A graph with two outputs, cells and values, for each of `names`, if all are plain 1x1 convolutions."""
    model = messages.ModelProto.FromString(data)
    graph = model.graph
    if any(tensor.data_location == tensor.EXTERNAL for tensor in graph.initializer):
        return None
    heads = [next((node for node in graph.node if name in node.output), None) for name in names]
    if not all(map(_is_pointwise, heads)) or any(name in node.input for node in graph.node for name in names):
        return None
    opset = next(item.version for item in model.opset_import if item.domain in ("", "ai.onnx"))

    def op(kind: str, *inputs: str | Array, **attributes: object) -> str:
        name = f"gate/{len(graph.node)}"
        tensors = [item if isinstance(item, str) else f"{name}.{place}" for place, item in enumerate(inputs)]
        graph.initializer.extend(
            onnx_proto.tensor(item, tensor)
            for item, tensor in zip(inputs, tensors, strict=True)
            if not isinstance(item, str)
        )
        graph.node.append(onnx_proto.node(kind, tensors, name, name, **attributes))
        return name

    picked, flat = np.array(channels, np.int64), np.array([-1], np.int64)
    del graph.output[:]
    graph.input.append(value_info(CUTOFF_INPUT, []))
    for features, weights, bias in [head.input for head in heads if head]:
        gates = op("Conv", features, op("Gather", weights, picked), op("Gather", bias, picked))
        if opset >= _AXES_AS_INPUT_SINCE:
            highest = op("ReduceMax", gates, np.array([1], np.int64))
        else:
            highest = op("ReduceMax", gates, axes=[1])
        cells = op("Reshape", op("NonZero", op("Greater", op("Reshape", highest, flat), CUTOFF_INPUT)), flat)
        table = op("Flatten", features, axis=2)
        values = op(
            "Gemm", op("Gather", table, cells, axis=1), op("Flatten", weights), bias, transA=1, transB=1
        )
        graph.output.append(value_info(cells, None, np.int64))
        graph.output.append(value_info(values, None))
    for head in filter(None, heads):
        graph.node.remove(head)
    return model.SerializeToString()


def _is_pointwise(node: messages.NodeProto | None) -> bool:
    if node is None or node.op_type != "Conv" or node.domain or len(node.input) != 3 or not node.input[2]:
        return False
    settings = {item.name: list(item.ints) or item.i for item in node.attribute}
    plain = settings.get("group", 1) == 1 and settings.get("strides", [1, 1]) == [1, 1]
    return plain and settings.get("kernel_shape") == [1, 1] and not any(settings.get("pads", []))
