"""Turns a model's outputs into rows of canvas pixels and probabilities.

A row is: centre x, centre y, width, height, objectness, K landmark (x, y) pairs, class scores.
Only rows whose objectness passes the threshold are ever read in full.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from detsdk.arrays import Array, Cells, Floats, Size
from detsdk.pipeline.layouts import level_views
from detsdk.spec import RAW_LAYOUTS, ModelSpec

EVERY_ROW = -1.0
"""A threshold that keeps all rows, in the order stride, anchor, y, x."""


def sigmoid(logits: Array) -> Floats:
    # exp overflows float32 beyond 88.
    return 1 / (1 + np.exp(np.minimum(-logits, np.float32(80))))


def logit(probabilities: Array) -> Floats:
    clipped = np.clip(probabilities, 1e-30, 1 - 1e-7)
    return np.log(clipped / (1 - clipped))


def decode(outputs: Sequence[Array], spec: ModelSpec, canvas: Size, threshold: float) -> Floats:
    """The rows of one image whose objectness may exceed `threshold`, as float32."""
    return _DECODERS[spec.layout](outputs, spec, canvas, threshold)


def decode_levels(outputs: Sequence[Array], spec: ModelSpec, canvas: Size, threshold: float) -> list[Floats]:
    """Like `decode` for raw heads, with the rows of each stride apart."""
    assert spec.anchors is not None
    views = level_views(outputs, spec.layout, spec.strides, len(spec.anchors[0]), canvas)
    return [
        _from_views([view], [None], replace(spec, strides=(stride,), anchors=(anchors,)), canvas, threshold)
        for view, stride, anchors in zip(views, spec.strides, spec.anchors, strict=True)
    ]


def decode_cells(heads: Sequence[Cells], spec: ModelSpec, canvas: Size, threshold: float) -> Floats:
    """Like `decode`, for planes of logits of which only the cells that pass `logit_cutoff` were computed."""
    assert spec.anchors is not None
    shape = (-1, len(spec.anchors[0]), spec.values_per_anchor)
    views = [head.values.reshape(shape).transpose(1, 0, 2) for head in heads]
    return _from_views(views, [head.places for head in heads], spec, canvas, threshold)


def _from_raw_heads(outputs: Sequence[Array], spec: ModelSpec, canvas: Size, threshold: float) -> Floats:
    assert spec.anchors is not None
    views = level_views(outputs, spec.layout, spec.strides, len(spec.anchors[0]), canvas)
    return _from_views(views, [None] * len(views), spec, canvas, threshold)


def _from_views(
    heads: Sequence[Array], cells: Sequence[Array | None], spec: ModelSpec, canvas: Size, threshold: float
) -> Floats:
    """`heads` are (anchor, cell, value). `cells` says which cells each holds, or None for all."""
    assert spec.anchors is not None
    cutoff = logit_cutoff(threshold) if spec.activation == "logits" else threshold
    values, geometry = [], []
    for head, held, stride, anchors in zip(heads, cells, spec.strides, spec.anchors, strict=True):
        anchor, cell = np.divmod(np.flatnonzero(head[..., 4] > cutoff), head.shape[1])
        place = np.empty((len(cell), 5), np.float32)
        place[:, 1], place[:, 0] = np.divmod(cell if held is None else held[cell], canvas[0] // stride)
        place[:, 2] = stride
        place[:, 3:] = np.asarray(anchors, np.float32)[anchor]
        values.append(head[anchor, cell])
        geometry.append(place)
    raw, place = np.concatenate(values, dtype=np.float32), np.concatenate(geometry)
    grid, strides, sizes = place[:, :2], place[:, 2:3], place[:, 3:]

    rows = sigmoid(raw) if spec.activation == "logits" else raw
    if spec.landmarks:
        columns = slice(5, 5 + 2 * spec.landmarks)
        offsets = logit(raw[:, columns]) if spec.activation == "sigmoid" else raw[:, columns]
        points = offsets.reshape(-1, spec.landmarks, 2) * sizes[:, None] + (grid * strides)[:, None]
        rows[:, columns] = points.reshape(-1, 2 * spec.landmarks)
    rows[:, :2] = (2 * rows[:, :2] - 0.5 + grid) * strides
    rows[:, 2:4] = np.square(2 * rows[:, 2:4]) * sizes
    return rows


def logit_cutoff(threshold: float) -> float:
    if not 0 < threshold < 1:
        return -math.inf if threshold <= 0 else math.inf
    # Slightly generous, so that rounding cannot drop a row that the score test would keep.
    return math.log(threshold / (1 - threshold)) - 1e-3


def _from_decoded(outputs: Sequence[Array], spec: ModelSpec, canvas: Size, threshold: float) -> Floats:
    table = outputs[0].reshape(-1, spec.values_per_anchor)
    return table[np.flatnonzero(table[:, 4] > threshold)].astype(np.float32, copy=False)


def _from_columns(outputs: Sequence[Array], spec: ModelSpec, canvas: Size, threshold: float) -> Floats:
    """YOLOv8 and YOLO11: a column per cell with box, classes and keypoints, and no objectness."""
    table = outputs[0].reshape(outputs[0].shape[-2:])
    after_classes = 4 + len(spec.names)
    picked = table[:, np.flatnonzero(table[4:after_classes].max(axis=0) > threshold)].T
    parts = [picked[:, :4], np.ones((len(picked), 1), np.float32)]
    if spec.landmarks:
        per_point = (len(table) - after_classes) // spec.landmarks  # x, y and perhaps visibility
        points = picked[:, after_classes:].reshape(-1, spec.landmarks, per_point)[..., :2]
        parts.append(points.reshape(-1, 2 * spec.landmarks))
    return np.concatenate([*parts, picked[:, 4:after_classes]], axis=1, dtype=np.float32)


_DECODERS: dict[str, Callable[[Sequence[Array], ModelSpec, Size, float], Floats]] = {
    **dict.fromkeys(RAW_LAYOUTS, _from_raw_heads),
    "decoded": _from_decoded,
    "columns": _from_columns,
}
