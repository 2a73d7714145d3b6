"""Recognises outputs that the graph has already decoded, by the geometry that their family implies."""

from collections.abc import Sequence

import numpy as np

from detsdk.arrays import Array, Floats, Size
from detsdk.errors import UnsupportedModelError
from detsdk.identify.finding import Finding
from detsdk.identify.given import Given
from detsdk.identify.probe import Probe
from detsdk.identify.shapes import tilings

_ROUNDING_PIXELS = 1.5  # float16 resolves whole pixels from 1024 on
_NEARLY_ALL = 0.99


def yolov5_rows(probe: Probe, given: Given) -> Finding | None:
    """(N, V) rows whose centres lie within one stride of their cell's, as YOLOv5's formula forces."""
    for name, table in probe.first.items():
        if table.ndim != 2 or table.shape[1] < 6 or not are_probabilities(table[:, 4]):
            continue
        # With one prediction a cell, the model may as well be YOLOX, which takes other pixel values.
        fewest = 1 if given.anchors else 2
        for per_cell, strides in tilings(len(table), probe.canvas):
            if per_cell >= fewest and _follows_grid(table, per_cell, strides, probe.canvas):
                landmarks = _leading_points(table[:, 5:])
                classes = table.shape[1] - 5 - 2 * landmarks
                return Finding(
                    layout="decoded",
                    outputs=(name,),
                    strides=strides,
                    classes=classes,
                    landmarks=landmarks,
                    takes_anchors=per_cell == 1,
                )
    return None


def yolov8_columns(probe: Probe, given: Given) -> Finding | None:
    """(V, N) columns, one per cell, whose boxes contain their cell's centre, as YOLOv8's formula forces."""
    for name, table in probe.first.items():
        if table.ndim != 2 or len(table) < 5 or not are_probabilities(table[4]):
            continue
        for per_cell, strides in tilings(table.shape[1], probe.canvas):
            cells = _cell_centres(1, strides, probe.canvas)
            if per_cell == 1 and _are_near(
                table[:2].T, cells[:, :2], np.abs(table[2:4].T) / 2 + cells[:, 2:]
            ):
                return _columns_finding(name, table, strides)
    return None


def are_probabilities(values: Array) -> bool:
    return bool(values.min() >= -1e-3 and values.max() <= 1 + 1e-3)


def _follows_grid(table: Floats, per_cell: int, strides: Sequence[int], canvas: Size) -> bool:
    sized = (table[:, 2:4] != 0).all(axis=1)
    if not sized.any() or table[:, 2:4].min() < 0:
        return False
    either_order = (_cell_centres(per_cell, order, canvas)[sized] for order in (strides, strides[::-1]))
    return any(_are_near(table[sized, :2], cells[:, :2], cells[:, 2:]) for cells in either_order)


def _are_near(points: Floats, centres: Floats, reach: Array) -> bool:
    return bool((np.abs(points - centres) <= reach + _ROUNDING_PIXELS).all(axis=1).mean() >= _NEARLY_ALL)


def _cell_centres(per_cell: int, strides: Sequence[int], canvas: Size) -> Floats:
    """x, y and stride for each row."""
    levels = []
    for stride in strides:
        y, x = np.mgrid[stride / 2 : canvas[1] : stride, stride / 2 : canvas[0] : stride]
        levels += [np.stack([x.ravel(), y.ravel(), np.full(x.size, stride)], axis=1)] * per_cell
    return np.concatenate(levels, dtype=np.float32)


def _leading_points(columns: Floats) -> int:
    """Landmarks are in pixels and come first; class scores are probabilities and come last."""
    in_pixels = [
        not are_probabilities(column) for column in np.stack([columns.min(0), columns.max(0)], axis=1)
    ]
    count = sum(in_pixels)
    if count % 2 or count == len(in_pixels) or not all(in_pixels[:count]):
        raise UnsupportedModelError(
            "The rows hold values that are neither landmarks nor class scores. Segmentation, pose and "
            "rotated-box forks of YOLOv5 are not supported."
        )
    return count // 2


def _columns_finding(name: str, table: Floats, strides: tuple[int, ...]) -> Finding:
    kinds = "".join("s" if are_probabilities(row) else "p" if row.max() > 32 else "?" for row in table[4:])
    tail = kinds.lstrip("s")
    # Keypoints follow the class scores, as x and y with or without a visibility score.
    points = tail.count("pp")
    if tail not in ("pp" * points, "pps" * points):
        raise UnsupportedModelError(
            "The output holds values that are neither class scores nor keypoints. Of Ultralytics' tasks, "
            "only detection and pose are supported."
        )
    return Finding(
        family="yolov8",
        layout="columns",
        outputs=(name,),
        strides=strides,
        classes=len(kinds) - len(tail),
        landmarks=points,
        anchors_source="the family has none",
    )
