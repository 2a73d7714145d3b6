"""Writes the network as ONNX, with batch norm folded and the head in YOLO5Face's layout."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from .network import (
    ANCHORS,
    CENTRE,
    LANDMARK_UNIT,
    LANDMARKS,
    OBJECTNESS,
    POOL,
    SIZES,
    STRIDES,
    Network,
    Residual,
    Unit,
)

OUTPUTS = [f"det_stride_{stride}" for stride in STRIDES]
SPEC = {
    "format": 1,
    "family": "yolov5",
    "names": ["face"],
    "landmarks": 5,
    "strides": STRIDES,
    "anchors": ANCHORS,
    "layout": "planes",
    "activation": "logits",
    "outputs": OUTPUTS,
    "size": None,
}
COLUMNS = 16
CLASS_LOGIT = 10.0  # there is one class, so the score is the objectness


class _Graph:
    """Collects ONNX nodes. Each method takes tensor names and returns the name of its result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, op: str, inputs: list[str], output: str = "", **attributes: object) -> str:
        name = f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output or f"{name}_out"], name, **attributes))
        return self.nodes[-1].output[0]

    def constant(self, role: str, value: np.ndarray) -> str:
        name = f"{role}_{len(self.nodes)}"
        self.constants.append(numpy_helper.from_array(value.astype(np.float32), name))
        return name

    def conv(self, x: str, like: nn.Conv2d, weight: np.ndarray, bias: np.ndarray, output: str = "") -> str:
        inputs = [x, self.constant("weight", weight), self.constant("bias", bias)]
        shape = {"kernel_shape": like.kernel_size, "strides": like.stride, "pads": like.padding * 2}
        return self.node("Conv", inputs, output, dilations=(1, 1), group=1, **shape)

    def unit(self, x: str, unit: Unit, shortcut: str = "") -> str:
        weight, bias = nn.utils.fuse_conv_bn_weights(
            unit.conv.weight,
            None,
            unit.norm.running_mean,
            unit.norm.running_var,
            unit.norm.eps,
            unit.norm.weight,
            unit.norm.bias,
        )
        y = self.conv(x, unit.conv, weight.detach().numpy(), bias.detach().numpy())
        return self.node("Relu", [self.node("Add", [y, shortcut]) if shortcut else y])

    def block(self, x: str, module: nn.Module) -> str:
        if isinstance(module, Unit):
            return self.unit(x, module)
        if isinstance(module, Residual):
            return self.unit(self.unit(x, module.first), module.second, x)
        for child in module.children():
            x = self.block(x, child)
        return x

    def concat(self, *inputs: str) -> str:
        return self.node("Concat", list(inputs), axis=1)

    def double(self, x: str) -> str:
        inputs = [x, "", self.constant("scales", np.array([1, 1, 2, 2]))]
        return self.node(
            "Resize",
            inputs,
            mode="nearest",
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        )


def _head_weights(head: nn.Conv2d, level: int) -> tuple[np.ndarray, np.ndarray]:
    """Expands the training channels to cx, cy, w, h, objectness, landmarks and class for each anchor."""
    # Each row is one channel's weights followed by its bias.
    rows = np.column_stack([head.weight.detach().flatten(1).numpy(), head.bias.detach().numpy()])
    from_cell_corner = rows[LANDMARKS] * LANDMARK_UNIT
    from_cell_corner[:, -1] += 0.5
    class_row = np.zeros_like(rows[0])
    class_row[-1] = CLASS_LOGIT
    parts = []
    for index, anchor in enumerate(ANCHORS[level]):
        size = rows[SIZES][2 * index : 2 * index + 2]
        landmarks = from_cell_corner * STRIDES[level] / np.tile(anchor, 5)[:, None]
        parts += [rows[CENTRE], size, rows[OBJECTNESS][index], landmarks, class_row]
    expanded = np.vstack(parts)
    return expanded[:, :-1, None, None], expanded[:, -1]


def write_onnx(network: Network, path: Path) -> None:
    """Saves a graph that mirrors ``Network.forward``, for any height and width divisible by 32."""
    graph = _Graph()
    c8 = graph.block("images", network.stage8)
    c16 = graph.block(c8, network.stage16)
    c32 = graph.block(c16, network.stage32)
    pooled = graph.node("MaxPool", [c32], kernel_shape=[POOL] * 2, strides=[1, 1], pads=[POOL // 2] * 4)
    p32 = graph.block(graph.block(graph.concat(c32, pooled), network.context), network.neck32)
    p16 = graph.block(graph.block(graph.concat(c16, graph.double(p32)), network.merge16), network.neck16)
    p8 = graph.block(graph.concat(c8, graph.double(graph.block(p16, network.reduce16))), network.neck8)

    outputs = []
    for level, (features, head) in enumerate(zip((p8, p16, p32), network.heads, strict=True)):
        name = graph.conv(features, head, *_head_weights(head, level), OUTPUTS[level])
        shape = [1, len(ANCHORS[level]) * COLUMNS, f"height_{STRIDES[level]}", f"width_{STRIDES[level]}"]
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, "height", "width"])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "face-starter", [images], outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=8,
        producer_name="detsdk",
    )
    helper.set_model_props(model, {"detsdk": json.dumps(SPEC, separators=(",", ":"))})
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
