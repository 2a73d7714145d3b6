"""Adds the tail that turns the head convolutions into the `rows` layout, or decodes them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from detsdk.arrays import Size
from detsdk.graph.builder import integers, scalar
from detsdk.graph.edit import insert, set_outputs
from detsdk.pipeline.box_codes import BOX_CODES, POINT_CODES, Prior, Symbol
from detsdk.pipeline.layouts import grid_of
from detsdk.spec import DECODED_LAYOUTS, Head, Part, pack

Op = Callable[..., ir.Value]
_VALUES = 2  # the axis, in (batch, anchor, value, cell), along which each slice is contiguous


def in_layout(head: Head, layout: Any) -> Head:
    """What `add_layout` makes of the convolutions that `head` describes. Decoding keeps the order of the roles."""
    if layout not in DECODED_LAYOUTS:
        return replace(head, layout=layout)
    parts = pack(
        **{
            role: (4 if role == "box" else part.count - part.has_background, "none")
            for role, part in head.parts.items()
        }
    )
    name = "output0" if layout == "columns" else "output"  # as each upstream calls it
    return replace(head, layout=layout, outputs=(name,), parts=parts, box_code="pixels", point_code="pixels")


def add_layout(model: ir.Model, head: Head, layout: str, size: Size | None) -> None:
    """`head` describes the outputs as they are. No tensor gets a fixed batch, or over four axes."""
    if layout == "planes":
        return None
    op, widths = partial(insert, model, None), head.widths
    planes = list(model.graph.outputs)
    tensors = [
        op(
            "Reshape",
            plane,
            integers(0, len(head.anchors_at(index // len(widths))), widths[index % len(widths)], -1),
        )
        for index, plane in enumerate(planes)
    ]
    if layout == "rows":
        return set_outputs(
            model, [op("Transpose", tensor, perm=[0, 1, 3, 2]) for tensor in tensors], head.outputs
        )
    decoded, tables = in_layout(head, layout), []
    for level, stride in enumerate(head.strides):
        anchors = np.array(head.anchors_at(level), np.float32)
        prior = Prior(
            _corners(op, planes[level * len(widths)], stride, size),
            stride,
            anchors[None, :, :, None],
            np.array(size or np.nan, np.float32).reshape(-1, 1),
            # A free canvas is a multiple of every stride.
            np.divide(size, np.multiply(grid_of(size, stride), stride)).reshape(2, 1) if size else 1,
        )
        values = _decoded(op, tensors[level * len(widths) :], head, prior)
        if layout == "columns":
            tables.append(
                op("Reshape", op("Transpose", values, perm=[0, 2, 1, 3]), integers(0, *decoded.widths, -1))
            )
        else:
            tables.append(
                op("Reshape", op("Transpose", values, perm=[0, 1, 3, 2]), integers(0, -1, *decoded.widths))
            )
    return set_outputs(model, [op("Concat", *tables, axis=2 if layout == "columns" else 1)], decoded.outputs)


def _decoded(op: Op, tensors: list[ir.Value], head: Head, prior: Prior) -> ir.Value:
    def values(part: Part, start: int, count: int, activation: str) -> Symbol:
        bounds = integers(part.start + start), integers(part.start + start + count), integers(_VALUES)
        return _symbol(op, _activated(op, op("Slice", tensors[part.output], *bounds), activation, count))

    pieces: list[Symbol] = []
    for role, part in head.parts.items():
        first, last, half = part.activations[0], part.activations[-1], part.count // 2
        if role == "box":
            pieces += BOX_CODES[head.box_code].locate(
                values(part, 0, half, first), values(part, half, half, last), prior
            )
        elif role == "points":
            step = head.values_per_point
            for start in range(0, part.count, step):
                pieces.append(POINT_CODES[head.point_code](values(part, start, 2, first), prior))
                pieces += [values(part, start + 2, 1, last)] if step == 3 else []
        else:
            pieces.append(values(part, 0, part.count, first))
    return op("Concat", *(piece.name for piece in pieces), axis=_VALUES)


def _activated(op: Op, values: ir.Value, activation: str, count: int) -> ir.Value:
    if activation == "bins":  # of the two sides in one half of the box. Such heads make one prediction a cell
        # With the bins as channels, their mean is a convolution, which every target has.
        bins = count // 2
        sides = op("Transpose", op("Reshape", values, integers(0, 2, bins, -1)), perm=[0, 2, 1, 3])
        ramp = np.arange(bins, dtype=np.float32).reshape(1, bins, 1, 1)
        return op("Conv", op("Softmax", sides, axis=1), ramp, kernel_shape=[1, 1])
    if activation == "softmax_after_background":
        return op(
            "Slice", op("Softmax", values, axis=_VALUES), integers(1), integers(count), integers(_VALUES)
        )
    if activation == "exp_fifth":
        return op("Exp", op("Mul", values, scalar(0.2)))
    if activation == "softmax":
        return op("Softmax", values, axis=_VALUES)
    return (
        values
        if activation == "none"
        else op({"sigmoid": "Sigmoid", "tanh": "Tanh", "exp": "Exp"}[activation], values)
    )


def _symbol(op: Op, value: ir.Value) -> Symbol:
    def emit(operator: str, left: ir.Value, right: Any) -> ir.Value:
        return op(
            "Add" if operator == "+" else "Mul",
            left,
            right if isinstance(right, ir.Value) else np.asarray(right, np.float32),
        )

    return Symbol(value, emit)


def _corners(op: Op, plane: ir.Value, stride: int, size: Size | None) -> Any:
    """Each cell's top left corner in pixels, as (1, 1, 2, cells): a constant if the canvas is fixed."""
    if size:
        return np.indices(grid_of(size, stride)[::-1], np.float32)[::-1].reshape(1, 1, 2, -1) * stride
    # Running sums over a map of strides, because ncnn cannot compute with shapes.
    one_channel = op("Slice", plane, integers(0), integers(1), integers(1))
    steps = op("Add", op("Mul", one_channel, scalar(0)), scalar(stride))
    both = op("Concat", *(op("CumSum", steps, np.array(axis, np.int64)) for axis in (3, 2)), axis=1)
    return _symbol(op, op("Reshape", both, integers(0, 1, 2, -1))) - stride
