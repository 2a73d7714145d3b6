"""Views every arrangement of raw YOLOv5 heads as (anchor, cell, value) per stride, without copying."""

from collections.abc import Callable, Sequence

import numpy as np

from detsdk.arrays import Array, Size

# Whatever its rank, a head is a reshape of one of these three axis orders.
_AS_ANCHOR_CELL_VALUE: dict[str, Callable[[Array, int, int], Array]] = {
    "planes": lambda head, anchors, cells: head.reshape(anchors, -1, cells).transpose(0, 2, 1),
    "rows": lambda head, anchors, cells: head.reshape(anchors, cells, -1),
    "cells": lambda head, anchors, cells: head.reshape(cells, anchors, -1).transpose(1, 0, 2),
}


def cell_count(canvas: Size, stride: int) -> int:
    return (canvas[0] // stride) * (canvas[1] // stride)


def level_views(
    outputs: Sequence[Array], layout: str, strides: Sequence[int], anchors_per_cell: int, canvas: Size
) -> list[Array]:
    """One image's outputs as an (A, H*W, V) view per stride."""
    cells = [cell_count(canvas, stride) for stride in strides]
    if layout not in _AS_ANCHOR_CELL_VALUE:  # all strides in one table, finest first
        table = outputs[0].reshape(anchors_per_cell * sum(cells), -1)
        outputs, layout = np.split(table, anchors_per_cell * np.cumsum(cells[:-1], dtype=int)), "rows"
    view = _AS_ANCHOR_CELL_VALUE[layout]
    return [view(head, anchors_per_cell, count) for head, count in zip(outputs, cells, strict=True)]
