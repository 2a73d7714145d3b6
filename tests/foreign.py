"""The starter as other people's tools would have exported it: with no spec, and in their layouts."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

STRIDES = (8, 16, 32)
FACE_ANCHORS = np.float32(
    [[[4, 5], [8, 10], [13, 16]], [[23, 29], [43, 55], [73, 105]], [[146, 217], [231, 300], [335, 433]]]
)


class Editor:
    def __init__(self, path):
        self.model = onnx.load(path)
        self.graph = self.model.graph
        self.heads = [output.name for output in self.graph.output]
        del self.model.metadata_props[:]

    def op(self, kind, *inputs, **attributes):
        """Lists become int64 constants, and arrays constants of their own type."""
        name = f"{900 - len(self.graph.node)}"  # names that sort against the order of the heads
        names = [item if isinstance(item, str) else f"{name}_{place}" for place, item in enumerate(inputs)]
        for item, tensor in zip(inputs, names, strict=True):
            if not isinstance(item, str):
                array = np.array(item, np.int64) if isinstance(item, list) else np.asarray(item)
                self.graph.initializer.append(numpy_helper.from_array(array, tensor))
        self.graph.node.append(helper.make_node(kind, names, [name], f"{kind}_{name}", **attributes))
        return name

    def edit_heads(self, change):
        """`change(rows)` gets and gives (anchor, value, inputs + 1) arrays: a head's weights, then its bias."""
        held = {tensor.name: tensor for tensor in self.graph.initializer}
        for node in (node for node in self.graph.node if node.output[0] in self.heads):
            weights, bias = (numpy_helper.to_array(held[name]) for name in node.input[1:])
            rows = change(np.column_stack([weights[..., 0, 0], bias]).reshape(3, 16, -1))
            rows = rows.reshape(-1, rows.shape[-1]).astype(np.float32)
            for name, array in zip(node.input[1:], (rows[:, :-1, None, None], rows[:, -1]), strict=True):
                held[name].CopyFrom(numpy_helper.from_array(array, name))
        return self

    def save(self, path, outputs=None, size=None, **metadata):
        del self.graph.output[:]
        names = outputs or self.heads
        self.graph.output.extend(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names
        )
        if size:
            self.graph.input[0].CopyFrom(
                helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *size[::-1]])
            )
        helper.set_model_props(self.model, metadata)
        onnx.save(self.model, path)
        return path

    def five_axes(self, size):
        shapes = ([1, 3, 16, size[1] // stride, size[0] // stride] for stride in STRIDES)
        return [
            self.op("Transpose", self.op("Reshape", head, shape), perm=[0, 1, 3, 4, 2])
            for head, shape in zip(self.heads, shapes, strict=True)
        ]

    def rows(self):
        return [
            self.op("Transpose", self.op("Reshape", head, [1, 3, 16, -1]), perm=[0, 1, 3, 2])
            for head in self.heads
        ]

    def stacked(self, levels):
        return self.op("Concat", *(self.op("Reshape", level, [1, -1, 16]) for level in levels), axis=1)

    def decoded(self, size, anchors=FACE_ANCHORS):
        levels = []
        for raw, stride, sizes in zip(self.five_axes(size), STRIDES, np.float32(anchors), strict=True):
            grid = np.float32(np.mgrid[: size[1] // stride, : size[0] // stride][::-1].transpose(1, 2, 0))
            sizes, squashed = sizes.reshape(3, 1, 1, 2), self.op("Sigmoid", raw)
            xy, wh, objectness, points, score = (
                self.op("Slice", source, [start], [end], [4])
                for source, start, end in [
                    (squashed, 0, 2),
                    (squashed, 2, 4),
                    (squashed, 4, 5),
                    (raw, 5, 15),
                    (squashed, 15, 16),
                ]
            )
            xy = self.op("Add", self.op("Mul", xy, np.float32(2 * stride)), (grid - 0.5) * stride)
            wh = self.op("Mul", self.op("Pow", self.op("Mul", wh, np.float32(2)), np.float32(2)), sizes)
            points = self.op("Add", self.op("Mul", points, np.tile(sizes, 5)), np.tile(grid * stride, 5))
            levels.append(self.op("Concat", xy, wh, objectness, points, score, axis=4))
        return self.stacked(levels)


def fed_otherwise(source, path, *steps, stem=None):
    """A copy whose input first goes through `steps` of (operator, constant), and whose first weights `stem` changes."""
    editor = Editor(source)
    held = {tensor.name: tensor for tensor in editor.graph.initializer}
    image = pixels = next(item.name for item in editor.graph.input if item.name not in held)
    network = list(editor.graph.node)
    if stem:
        weights = held[next(node for node in network if node.op_type == "Conv").input[1]]
        weights.CopyFrom(
            numpy_helper.from_array(np.float32(stem(numpy_helper.to_array(weights))), weights.name)
        )
    for kind, terms in steps:
        if kind == "Gather":
            pixels = editor.op(kind, pixels, terms, axis=1)
        else:
            pixels = editor.op(kind, pixels, np.float32(terms).reshape(-1, 1, 1))
    front = list(editor.graph.node)[len(network) :]
    for index, node in enumerate(front):
        node.name, node.output[0] = f"front{index}", f"front{index}"
        node.input[0] = f"front{index - 1}" if index else image
    for node in network:
        node.input[:] = [front[-1].output[0] if name == image and front else name for name in node.input]
    ordered = [onnx.NodeProto.FromString(node.SerializeToString()) for node in front + network]
    del editor.graph.node[:]
    editor.graph.node.extend(ordered)
    onnx.save(editor.model, path)
    return path
