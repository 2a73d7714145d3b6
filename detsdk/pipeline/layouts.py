"""Views every arrangement of a head's tensors as (anchor, cell, value) per stride, without copying."""

import math
import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from detsdk.arrays import Array, Size
from detsdk.spec import PER_STRIDE_LAYOUTS, Head

# A is the anchors, V the values, H and W the grid, and N the predictions of all strides, finest first.
AXES = {
    "planes": "AVHW",
    "proposals": "AVHW",  # but its scores are VAHW
    "rows": "AHWV",
    "cells": "HWAV",
    "stacked": "NV",
    "stacked_cells": "NV",
    "decoded": "NV",
    "columns": "VN",
}


def grid_of(canvas: Size, stride: int) -> Size:
    return -(-canvas[0] // stride), -(-canvas[1] // stride)


def cell_count(canvas: Size, stride: int) -> int:
    return math.prod(grid_of(canvas, stride))


def as_anchor_cell_value(tensor: Array, layout: str, anchors: int, cells: int) -> Array:
    """One stride's tensor, whichever of its neighbouring axes are merged."""
    if layout in ("planes", "proposals"):
        return tensor.reshape(anchors, -1, cells).transpose(0, 2, 1)
    if layout in ("cells", "stacked_cells"):
        return tensor.reshape(cells, anchors, -1).transpose(1, 0, 2)
    return tensor.reshape(anchors, cells, -1)


def anchor_counts(head: Head, rows: int, canvas: Size) -> list[int]:
    """Per stride, the predictions of each cell. A decoded table of `rows` tells by its length."""
    if head.layout == "decoded" and not head.anchors:
        return [rows // sum(cell_count(canvas, stride) for stride in head.strides)] * len(head.strides)
    return [len(head.anchors_at(level)) for level in range(len(head.strides))]


def level_views(outputs: Sequence[Array], head: Head, canvas: Size) -> list[list[Array]]:
    """Per stride, an (anchor, cell, value) view of each of its tensors."""
    widths, cells = head.widths, [cell_count(canvas, stride) for stride in head.strides]
    if head.layout == "final":  # its rows belong to no cell
        return [[table.reshape(1, -1, width) for table, width in zip(outputs, widths, strict=True)]]
    if head.layout in PER_STRIDE_LAYOUTS:
        levels = [outputs[start : start + len(widths)] for start in range(0, len(outputs), len(widths))]
    else:
        tables = [
            table.reshape(width, -1).T if head.layout == "columns" else table.reshape(-1, width)
            for table, width in zip(outputs, widths, strict=True)
        ]
        ends = np.cumsum([0, *np.multiply(cells, anchor_counts(head, len(tables[0]), canvas))])
        levels = [[table[start:end] for table in tables] for start, end in pairwise(ends)]
    views = [
        [
            as_anchor_cell_value(tensor, head.layout, level[0].size // (count * widths[0]), count)
            for tensor in level
        ]
        for level, count in zip(levels, cells, strict=True)
    ]
    if head.layout == "proposals":
        at = head.parts["classes"].output
        for level, tensors, count in zip(views, levels, cells, strict=True):
            level[at] = tensors[at].reshape(widths[at], -1, count).transpose(1, 2, 0)
    return views


def fits(head: Head, shapes: Sequence[tuple[int, ...]], canvas: Size) -> bool:
    """Whether outputs of these shapes, without their batch axis, are laid out as `head` says."""
    widths = head.widths
    if head.layout == "final":
        return [shape[-1:] for shape in shapes] == [(width,) for width in widths]
    counts = anchor_counts(head, math.prod(shapes[0]) // widths[0], canvas)
    rows = sum(count * cell_count(canvas, stride) for count, stride in zip(counts, head.strides, strict=True))
    for index, shape in enumerate(shapes):
        per_cell = counts[index // len(widths)]
        across, down = grid_of(canvas, head.strides[index // len(widths)])
        sides = {
            "A": per_cell,
            "V": widths[index % len(widths)],
            "H": down,
            "W": across,
            "N": rows,
        }
        # Merging neighbouring axes keeps some of the running products, and always the last.
        allowed = [1, *accumulate((sides[axis] for axis in AXES[head.layout]), operator.mul)]
        if math.prod(shape) != allowed[-1] or not set(accumulate(shape, operator.mul)) <= set(allowed):
            return False
    return rows > 0
