"""Checks the sizes of candidate anchors, which their ratios within a stride say nothing about.

Rows are decoded with the candidates: centre x, centre y, width, height, objectness. Errors are natural logs.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from detsdk.arrays import Floats

SURE_OBJECTNESS = 0.05
_ROWS_PER_PICTURE = 200
_FEWEST_OBJECTS, _MOST_OBJECTS = 6, 16
_STRIDE_TOLERANCE = 0.08
# How near two centres must be to count as one object, as shares of its size.
_SAME_AT_TWO_STRIDES, _SAME_AS_SHAPE, _SAME_CLUSTER = 0.05, 0.12, 0.3
_NEAREST_PIXELS = 1.5
# Models draw a box round the same shape a little differently, and more often too large.
_SHAPE_TOLERANCES = (-0.17, 0.2)
_TIGHT_SPREAD = 0.15


def strides_disagree(pictures: Sequence[Sequence[Floats]]) -> bool:
    """Whether two neighbouring strides give the same objects different sizes. Each picture has rows per stride."""
    for boundary in zip(*(pairwise(levels) for levels in pictures), strict=True):
        matches = [
            match
            for fine, coarse in boundary
            for match in _matches(fine, _objects(coarse), _SAME_AT_TWO_STRIDES)
        ]
        if (errors := _quartiles(matches)) and (
            errors[0] > _STRIDE_TOLERANCE or errors[2] < -_STRIDE_TOLERANCE
        ):
            return True
    return False


def shapes_disagree(pictures: Iterable[tuple[Floats, Floats]]) -> bool:
    """Whether boxes are all too large or too small for lone shapes. Each picture has its rows and its shapes.

    Wrong anchors scale every box alike. Scattered errors only show that the model seeks something else.
    """
    matches = [match for rows, shapes in pictures for match in _matches(rows, shapes, _SAME_AS_SHAPE)]
    if not (errors := _quartiles(matches)):
        return False
    low, middle, high = errors
    return high - low < _TIGHT_SPREAD and not _SHAPE_TOLERANCES[0] < middle < _SHAPE_TOLERANCES[1]


def _objects(rows: Floats) -> Floats:
    """The surest row of each cluster."""
    rows = rows[np.argsort(-rows[:, 4])[:_ROWS_PER_PICTURE]]
    beside = (np.abs(rows[:, None, :2] - rows[:, :2]) < _SAME_CLUSTER * rows[:, 2:4]).all(axis=2)
    return rows[~np.tril(beside, -1).any(axis=1)]


def _matches(rows: Floats, objects: Floats, reach: float) -> Iterable[tuple[float, float]]:
    """Objectness and size error of the surest row whose centre is within `reach` of each object's size."""
    for box in objects:
        near = rows[
            (np.abs(rows[:, :2] - box[:2]) < np.maximum(reach * box[2:4], _NEAREST_PIXELS)).all(axis=1)
        ]
        if len(near):
            best = near[near[:, 4].argmax()]
            error = np.log(np.maximum(best[2:4], 1e-3) / np.maximum(box[2:4], 1e-3)).mean()
            yield float(min([best[4], *box[4:5]])), float(error)


def _quartiles(matches: list[tuple[float, float]]) -> list[float] | None:
    surest = [error for _, error in sorted(matches)[-_MOST_OBJECTS:]]
    return np.percentile(surest, [25, 50, 75]).tolist() if len(surest) >= _FEWEST_OBJECTS else None
