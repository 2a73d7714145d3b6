"""Moves into a head's convolution what its graph does to the channels afterwards."""

import numpy as np
import onnx_ir as ir

from detsdk.arrays import Array
from detsdk.graph.edit import constant, constant_input, new_constant, replace_output, tidy


def fold_scales(model: ir.Model) -> None:
    """A convolution that is only multiplied by a number, as SCRFD's boxes are, takes that into its weights."""
    for node in list(model.graph):
        for result, other in (node.inputs, node.inputs[::-1]) if node.op_type == "Mul" else ():
            conv, factor = result and result.producer(), constant(other)
            if not (result and conv and conv.op_type == "Conv") or factor is None or factor.size != 1:
                continue
            is_private = len(result.uses()) == 1 and not result.is_graph_output()
            if (
                is_private
                and factor.ndim <= 4
                and _change_weights(model, conv, slice(None), factor.ravel()[0])
            ):
                replace_output(node, result)
    tidy(model)


def group_by_anchor(model: ir.Model, head: ir.Value, anchors: int) -> None:
    """Its channels ran value by value, and then run anchor by anchor."""
    if (conv := head.producer()) and (weights := constant_input(conv, 1)) is not None:
        _change_weights(model, conv, np.arange(len(weights)).reshape(-1, anchors).T.ravel(), 1)


def _change_weights(model: ir.Model, conv: ir.Node, order: Array | slice, factor: float) -> bool:
    """They are copied, because strides often share them."""
    held = [constant(value) for value in conv.inputs[1:] if value is not None]
    if any(array is None for array in held):
        return False
    for position, array in enumerate(held, 1):
        conv.replace_input_with(position, new_constant(model, np.asarray(array)[order] * factor, "head"))
    return True
