"""Cuts someone else's export at its head convolutions, and reads the anchors out of what is cut off."""

import numpy as np
import onnx_ir as ir

from detsdk.arrays import Size
from detsdk.backends.base import RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.errors import ExportError
from detsdk.export.graph import copy_of, insert, set_outputs, static_shape, tidy, to_proto
from detsdk.pipeline.layouts import cell_count, level_views
from detsdk.spec import Anchors, ModelSpec, head_names

_ANCHOR_DECIMALS = 4


def cut_at_heads(model: ir.Model, spec: ModelSpec, canvas: Size) -> None:
    """Needs static shapes, at `canvas`."""
    set_outputs(model, _find_heads(model, spec, canvas), head_names(spec.strides))


def anchors_in_graph(model: ir.Model, spec: ModelSpec, canvas: Size) -> Anchors:
    """Evaluates the decoding on all-zero heads, where a box's size is exactly its anchor.

    This reads the constants however the exporter folded or arranged them.
    """
    decoder = copy_of(model)
    for head in _find_heads(decoder, spec, canvas):
        zeros = insert(decoder, head.producer(), "Identity", np.zeros(static_shape(head) or (), np.float32))
        ir.convenience.replace_all_uses_with(head, zeros, replace_graph_outputs=True)
    tidy(decoder)
    backend = OrtBackend(to_proto(decoder).SerializeToString(), RunOptions(threads=1))
    pixels = np.zeros(static_shape(model.graph.inputs[0]) or (), np.float32)
    outputs = [output[:1] for output in backend.run(pixels, spec.outputs)]
    per_cell = outputs[0].shape[1] // sum(cell_count(canvas, stride) for stride in spec.strides)
    levels = level_views(outputs, "stacked", spec.strides, per_cell, canvas)
    sizes = np.array([level[:, 0, 2:4] for level in levels], float).round(_ANCHOR_DECIMALS).tolist()
    return tuple(tuple((width, height) for width, height in level) for level in sizes)


def _find_heads(model: ir.Model, spec: ModelSpec, canvas: Size) -> list[ir.Value]:
    """The first convolutions met on the way back from the outputs, finest stride first."""
    pending = [value for value in model.graph.outputs if value.name in spec.outputs]
    seen: set[ir.Node] = set()
    heads = []
    while pending:
        node = pending.pop().producer()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.op_type == "Conv":
            heads.append(node.outputs[0])
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear", "ConvInteger", "QLinearConv"):
            raise ExportError(f"Node {node.name} is quantised. Export from the float model instead.")
        else:
            pending += [value for value in node.inputs if value is not None]
    heads.sort(key=lambda head: -(static_shape(head) or (0,))[-1])
    shapes = [static_shape(head) or (0, 0) for head in heads]
    grids = [(canvas[1] // stride, canvas[0] // stride) for stride in spec.strides]
    if [shape[2:] for shape in shapes] != grids or any(shape[1] % spec.values_per_anchor for shape in shapes):
        raise ExportError(
            f"The last convolutions give {shapes}, which are not one YOLOv5 head for each of the strides "
            f"{spec.strides}. Export from the .pt checkpoint instead."
        )
    return heads
