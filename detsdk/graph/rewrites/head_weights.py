"""Moves into a head's convolution what its graph does to the channels afterwards."""

import numpy as np
import onnx_ir as ir

from detsdk.arrays import Array
from detsdk.graph.edit import constant, constant_input, new_constant, replace_output, static_shape, tidy


def shrink_flat_maps(model: ir.Model) -> None:
    """A constant map that is the same at every cell, as YOLOv7-face expands its terms to, becomes one cell."""
    for node in model.graph:
        for index in (0, 1) if node.op_type in ("Add", "Mul") else ():
            held = constant_input(node, index)
            fills_a_map = (
                held is not None and held.ndim == 4 and held.shape == static_shape(node.inputs[1 - index])
            )
            if held is not None and fills_a_map and (held == (cell := held[..., :1, :1])).all():
                node.replace_input_with(index, new_constant(model, cell.copy(), "term"))


def fold_scales(model: ir.Model) -> None:
    """A convolution that is only multiplied by a number, or by one for each channel, takes that into its weights."""
    for node in list(model.graph):
        for result, other in (node.inputs, node.inputs[::-1]) if node.op_type == "Mul" else ():
            conv, factor = result and result.producer(), constant(other)
            if not (result and conv and conv.op_type == "Conv") or factor is None or factor.ndim > 4:
                continue
            is_private = len(result.uses()) == 1 and not result.is_graph_output()
            is_flat = factor.size in (1, *factor.shape[-3:-2])
            if is_private and is_flat and _change_weights(model, conv, slice(None), factor.ravel()):
                replace_output(node, result)
    tidy(model)


def group_by_anchor(model: ir.Model, head: ir.Value, anchors: int) -> None:
    """Its channels ran value by value, and then run anchor by anchor."""
    if (conv := head.producer()) and (weights := constant_input(conv, 1)) is not None:
        _change_weights(model, conv, np.arange(len(weights)).reshape(-1, anchors).T.ravel(), 1)


def _change_weights(model: ir.Model, conv: ir.Node, order: Array | slice, factor: Array | float) -> bool:
    """They are copied, because strides often share them."""
    held = [constant(value) for value in conv.inputs[1:] if value is not None]
    if any(array is None for array in held):
        return False
    for position, array in enumerate(held, 1):
        conv.replace_input_with(
            position, new_constant(model, (np.asarray(array)[order].T * factor).T, "head")
        )
    return True
