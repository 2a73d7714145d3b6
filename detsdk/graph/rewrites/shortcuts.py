"""Leaves a shortcut's sum to the convolution that follows it, which has to read both terms anyway.

A C2f block convolves the concatenation of x and x + y. With weights A and B that is (A + B) x + B y.
"""

import numpy as np
import onnx_ir as ir

from detsdk.graph.edit import attribute, channel_joins, constant_input, new_constant, tidy


def fold_shortcuts(model: ir.Model) -> None:
    """Drop each sum that is only concatenated with one of its terms, and then convolved. Needs shapes."""
    for join, _, depths in channel_joins(model):
        if all(map(_is_dense_convolution, join.outputs[0].consumers())):
            for position in range(len(depths)):
                _fold(model, join, position, depths)
    tidy(model)


def _is_dense_convolution(node: ir.Node) -> bool:
    return node.op_type == "Conv" and attribute(node, "group", 1) == 1 and constant_input(node, 1) is not None


def _fold(model: ir.Model, join: ir.Node, position: int, depths: list[int]) -> None:
    """If the part at `position` is the sum of another part and a map, put that map in its place."""
    total = join.inputs[position]
    assert total is not None
    add = total.producer()
    if add is None or add.op_type != "Add" or len(total.uses()) > 1 or total.is_graph_output():
        return
    shortcut, branch = add.inputs if add.inputs[0] in join.inputs else reversed(add.inputs)
    if shortcut not in join.inputs or not all(_is_map_like(term, total) for term in add.inputs):
        return
    for conv in join.outputs[0].consumers():
        shares = np.split(np.asarray(constant_input(conv, 1)), np.cumsum(depths)[:-1], axis=1)
        shares[join.inputs.index(shortcut)] = shares[join.inputs.index(shortcut)] + shares[position]
        conv.replace_input_with(1, new_constant(model, np.concatenate(shares, axis=1), "Conv"))
    join.replace_input_with(position, branch)


def _is_map_like(term: ir.Value | None, total: ir.Value) -> bool:
    """True if `term` is computed, and not broadcast. Free sides differ in name, but one that is broadcast is a 1."""
    if term is None or term.is_initializer():
        return False
    if term.shape is None or total.shape is None or len(term.shape) != len(total.shape):
        return False
    return all(side == whole for side, whole in zip(term.shape, total.shape, strict=True) if side == 1)
