"""Moves the 1x1 convolutions after an upsampling ahead of it, where they have a quarter of the work.

A convolution of a concatenation is the sum of convolutions of its parts, so the copy goes too.
"""

import numpy as np
import onnx_ir as ir

from detsdk.graph.builder import is_pointwise
from detsdk.graph.edit import attribute, channel_joins, constant_input, insert, replace_output, tidy


def convolve_before_upsampling(model: ir.Model) -> None:
    """Move each 1x1 convolution of an upsampled and a plain map ahead of the upsampling. Needs channel counts.

    Other concatenations stay, since a sum costs as much as their copy.
    """
    for join, parts, depths in channel_joins(model):
        readers = list(join.outputs[0].consumers())
        if any(map(_upsampling_of, parts)) and all(map(_can_move, readers)):
            for conv in readers:
                _replace_by_sum(model, conv, parts, depths)
    tidy(model)


def _can_move(node: ir.Node) -> bool:
    weights = constant_input(node, 1) if node.op_type == "Conv" else None
    if weights is None or node.outputs[0].is_graph_output():  # heads stay whole
        return False
    return is_pointwise(
        {name: attribute(node, name) for name in node.attributes} | {"kernel_shape": [*weights.shape[2:]]}
    )


def _upsampling_of(part: ir.Value) -> ir.Node | None:
    node = part.producer()
    if node is None or node.op_type != "Resize" or attribute(node, "mode", "nearest") != "nearest":
        return None
    scales = constant_input(node, 2)
    return node if scales is not None and scales[:2].tolist() == [1, 1] else None


def _replace_by_sum(model: ir.Model, conv: ir.Node, parts: list[ir.Value], depths: list[int]) -> None:
    """Replace a convolution of concatenated `parts` by the sum of a convolution of each."""
    weights = constant_input(conv, 1)
    assert weights is not None
    ends = np.cumsum(depths)
    total = None
    for part, share in zip(parts, np.split(weights, ends[:-1], axis=1), strict=True):
        bias = conv.inputs[2:] if total is None else ()
        resize = _upsampling_of(part)
        source = resize.inputs[0] if resize else part
        term = insert(model, conv, "Conv", source, np.ascontiguousarray(share), *bias, kernel_shape=[1, 1])
        if resize:
            term = insert(model, conv, "Resize", term, *resize.inputs[1:], **resize.attributes)
        total = term if total is None else insert(model, conv, "Add", term, total)
    assert total is not None
    replace_output(conv, total)
