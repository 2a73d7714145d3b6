"""Puts a graph's inner tensors and convolutions on 8-bit grids. The heads stay in float32."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir

from detsdk.arrays import Array
from detsdk.graph.edit import constant_input, insert, is_feature_map, new_constant, tidy
from detsdk.graph.ranges import GATE_GRID, PIXEL_GRID, Grid, Observed, best_grid
from detsdk.graph.rounding import round_weights
from detsdk.pipeline.activations import hard_swish, silu

# x86 CPUs without VNNI add pairs of products in 16 bits, which saturates unless weights keep to 7 bits.
_WEIGHT_LIMIT = 64
_MOVES_VALUES = ("MaxPool", "Resize", "Slice", "Gather", "SpaceToDepth")
_ATTENTION = ("Reshape", "Transpose", "MatMul", "Softmax")
_CLAMPS = ("Relu", "Clip")
# What becomes of a value that feeds one of these.
_GATES: dict[str, Callable[[Array], Array]] = {"Sigmoid": silu, "HardSigmoid": hard_swish}


def quantise(model: ir.Model, observed: Mapping[str, Observed], wide: int = 0) -> None:
    """`observed` is what its tensors held on the calibration images. Needs ranks and types.

    The first `wide` nodes stay in float32. Only the results that they hand to the rest are rounded.
    """
    start = set(list(model.graph)[:wide])
    nodes = [
        node
        for node in model.graph
        if is_feature_map(node.outputs[0])
        and not node.outputs[0].is_graph_output()
        and not _is_in_attention(node)
        and not start.issuperset([node, *node.outputs[0].consumers()])
    ]
    grids = {} if start else {model.graph.inputs[0]: PIXEL_GRID}
    for node in nodes:
        source, result = node.inputs[0], node.outputs[0]
        readers = [reader.op_type for reader in result.consumers()]
        if node.op_type == "Conv" and source in grids and node not in start:
            _quantise_weights(model, node, grids[source], observed[str(source.name)])
        if node.op_type in _MOVES_VALUES and source in grids:
            grids[result] = grids[source]
        elif node.op_type in _GATES:
            grids[result] = GATE_GRID
        elif not all(reader in _CLAMPS for reader in readers):  # or the runtime folds the clamp into its grid
            grids[result] = best_grid(observed[str(result.name)].counts, effect_of(result))
    for value, grid in grids.items():
        _round_to(model, value, grid)
    tidy(model)


def _is_in_attention(node: ir.Node) -> bool:
    """Most of its weights are far below a 256th, and its softmax magnifies errors in queries and keys."""
    readers = {reader.op_type for reader in node.outputs[0].consumers()}
    return node.op_type in _ATTENTION or readers == {"Reshape"}


def effect_of(value: ir.Value) -> Callable[[Array], Array]:
    """The activation that `value` feeds, if it feeds one that hides part of its range."""
    return next(
        (_GATES[reader.op_type] for reader in value.consumers() if reader.op_type in _GATES), np.asarray
    )


def _round_to(model: ir.Model, value: ir.Value, grid: Grid) -> None:
    uses = list(value.uses())
    settings = (
        new_constant(model, np.array(grid.scale, np.float32), f"{value.name}/scale"),
        new_constant(model, np.array(grid.zero, np.uint8), f"{value.name}/zero"),
    )
    packed = insert(model, None, "QuantizeLinear", value, *settings)
    for reader, position in uses:  # a runtime fuses an operator only with readers of its own
        reader.replace_input_with(position, insert(model, None, "DequantizeLinear", packed, *settings))


def _quantise_weights(model: ir.Model, conv: ir.Node, source: Grid, inputs: Observed) -> None:
    weights, bias = constant_input(conv, 1), constant_input(conv, 2)
    if weights is None:
        return
    bias = np.zeros(len(weights)) if bias is None else bias
    steps, scales, bias = round_weights(weights, bias, source.scale, inputs.channel_means, _WEIGHT_LIMIT)
    bias_scales = scales * np.float32(source.scale)
    conv.resize_inputs(3)
    for position, whole, scale in (
        (1, steps.astype(np.int8), scales),
        (2, np.rint(bias / bias_scales).astype(np.int32), bias_scales),
    ):
        zero = np.zeros(len(scale), whole.dtype)
        conv.replace_input_with(position, insert(model, conv, "DequantizeLinear", whole, scale, zero, axis=0))
