"""Puts detsdk's ranges in place of the toolkit's, which are each tensor's extremes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from detsdk.graph.head_grids import head_grid
from detsdk.graph.ranges import Observed, best_grid
from detsdk.graph.rewrites.int8 import effect_of
from detsdk.spec import Head

# In attention, the rare peaks are the result.
_KEEPS_EXTREMES = ("MatMul", "Softmax", "Sigmoid", "HardSigmoid")
_MOVES_VALUES = ("Concat", "MaxPool", "Reshape", "Resize", "Slice", "Transpose")


def replace_ranges(
    tensors: Mapping[str, dict[str, Any]], model: ir.Model, observed: Mapping[str, Observed], head: Head
) -> None:
    """`tensors` is `quantize_parameters` of the toolkit's hybrid quantisation. Those that share a grid still do."""
    makers = {str(node.outputs[0].name): node for node in model.graph}
    groups: dict[tuple[float, int], list[str]] = {}
    for name, entry in tensors.items():
        if entry["dtype"] == "int8" and len(entry["scale"]) == 1:
            groups.setdefault((entry["scale"][0], entry["zero_point"][0]), []).append(name)
    for group in groups.values():
        names = [name.removesuffix("_int8") for name in group]  # which it adds to the input and the outputs
        nodes = [makers[name] for name in names if name in makers and name in observed]
        nodes = [node for node in nodes if node.op_type not in _MOVES_VALUES] or nodes
        if (
            not nodes
            or model.graph.inputs[0].name in names
            or any(node.op_type in _KEEPS_EXTREMES for node in nodes)
        ):
            continue
        seen = [observed[str(node.outputs[0].name)] for node in nodes]
        first = nodes[0].outputs[0]
        if first.is_graph_output():
            grid = head_grid(head, str(first.name), seen[0])
        else:
            counts = np.sum([item.counts for item in seen], axis=0)
            grid = best_grid(counts, effect_of(first) if len(nodes) == 1 else np.asarray)
        low, high = grid.rounded(np.array([-np.inf, np.inf])).tolist()
        for name in group:  # it works out the scale again from these
            tensors[name].update(min=[low], max=[high])
