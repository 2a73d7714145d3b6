"""Tells decoded boxes by where they lie: a family's formula keeps each near the cell that predicted it."""

from collections.abc import Sequence

import numpy as np

from detsdk.arrays import Array, Floats, Size

_ROUNDING_PIXELS = 1.5  # float16 resolves whole pixels from 1024 on
_LARGEST_SHARE = 2  # a centre can lie a little outside the canvas
_INT8_STEPS = 100  # at least this many of the 255 span the canvas
_NEARLY_ALL = 0.99  # quantised files have a few wild rows


def cell_centres(per_cell: int, strides: Sequence[int], canvas: Size) -> tuple[Floats, Floats]:
    """For each row of a table, the centre of its cell as (N, 2), and its stride as (N, 1)."""
    levels = []
    for stride in strides:
        y, x = np.mgrid[stride / 2 : canvas[1] : stride, stride / 2 : canvas[0] : stride]
        levels += [np.stack([x.ravel(), y.ravel(), np.full(x.size, stride)], axis=1)] * per_cell
    table = np.concatenate(levels, dtype=np.float32)
    return table[:, :2], table[:, 2:]


def in_pixels(boxes: Floats, canvas: Size) -> tuple[Floats, str]:
    """Centres and sizes in pixels, and their box code. TensorFlow Lite exports give shares of the canvas."""
    if boxes[:, :2].max() > _LARGEST_SHARE:
        return boxes, "pixels"
    return boxes * np.array(canvas * 2, np.float32), "shares"


def are_near(points: Floats, centres: Floats, reach: Array, code: str = "pixels") -> bool:
    if code == "shares":  # often at 8 bits
        reach = reach + centres.max() / _INT8_STEPS
    return bool((np.abs(points - centres) <= reach + _ROUNDING_PIXELS).all(axis=1).mean() >= _NEARLY_ALL)
