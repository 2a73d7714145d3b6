"""Adds the tail that turns the head convolutions into the `rows` or `decoded` layout."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from detsdk.arrays import Array
from detsdk.export.graph import insert, set_outputs
from detsdk.formats.onnx_builder import integers
from detsdk.spec import ModelSpec


def add_layout(model: ir.Model, spec: ModelSpec) -> None:
    """Give the graph the outputs that `spec` states. No tensor has over four axes or a fixed batch."""
    if spec.layout == "planes":
        return
    assert spec.anchors is not None
    op = partial(insert, model, None)
    levels = []
    for head, stride, anchors in zip(list(model.graph.outputs), spec.strides, spec.anchors, strict=True):
        values = op("Reshape", head, integers(0, len(anchors), spec.values_per_anchor, -1))
        if spec.layout == "decoded":
            values = _decoded(
                op, values, _grid(op, head, stride, spec), stride, np.array(anchors, np.float32), spec
            )
        levels.append(op("Transpose", values, perm=[0, 1, 3, 2]))
    if spec.layout == "decoded":
        tables = [op("Reshape", level, integers(0, -1, spec.values_per_anchor)) for level in levels]
        levels = [op("Concat", *tables, axis=1)]
    set_outputs(model, levels, spec.outputs)


def _decoded(op: Any, values: ir.Value, grid: Any, stride: int, anchors: Any, spec: ModelSpec) -> ir.Value:
    """Works on (batch, anchor, value, cell), where each slice of values is contiguous."""

    def columns(start: int, end: int) -> ir.Value:
        return op("Slice", values, integers(start), integers(end), integers(2))

    def corners(times: int, shift: float = 0) -> Any:
        if isinstance(grid, np.ndarray):
            return np.tile(grid, (1, 1, times, 1)) + np.float32(shift)
        return op("Add", op("Concat", *[grid] * times, axis=2), np.array(shift, np.float32))

    sizes = anchors[None, :, :, None]
    centre = op("Mul", op("Sigmoid", columns(0, 2)), np.array(2 * stride, np.float32))
    side = op("Sigmoid", columns(2, 4))
    parts = [op("Add", centre, corners(1, -stride / 2)), op("Mul", op("Mul", side, side), 4 * sizes)]
    first_class = 5 + 2 * spec.landmarks if spec.landmarks else 4
    if spec.landmarks:
        offsets = op("Mul", columns(5, first_class), np.tile(sizes, (1, 1, spec.landmarks, 1)))
        parts += [op("Sigmoid", columns(4, 5)), op("Add", offsets, corners(spec.landmarks))]
    return op("Concat", *parts, op("Sigmoid", columns(first_class, spec.values_per_anchor)), axis=2)


def _grid(op: Any, head: ir.Value, stride: int, spec: ModelSpec) -> Array | ir.Value:
    """Each cell's top left corner in pixels, as (1, 1, 2, cells): a constant if the canvas is fixed."""
    if spec.size:
        y, x = np.mgrid[0 : spec.size[1] : stride, 0 : spec.size[0] : stride]
        return np.stack([x, y]).reshape(1, 1, 2, -1).astype(np.float32)
    shape = op("Cast", op("Shape", head), to=ir.DataType.FLOAT)
    height, width = (op("Gather", shape, np.array(axis, np.int64)) for axis in (2, 3))
    cell = op("Range", np.array(0, np.float32), op("Mul", height, width), np.array(1, np.float32))
    row = op("Floor", op("Div", op("Add", cell, np.array(0.5, np.float32)), width))
    both = op("Concat", op("Sub", cell, op("Mul", row, width)), row, axis=0)
    return op("Mul", op("Reshape", both, integers(1, 1, 2, -1)), np.array(stride, np.float32))
