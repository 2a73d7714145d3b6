"""Greedy non-maximum suppression, a block of candidates at a time."""

import numpy as np

from detsdk.arrays import Array, Floats, Indices

# Memory is at most _BLOCK x _BLOCK whatever the crowd, and work stops once enough boxes are kept.
_BLOCK = 256
_TINY = np.finfo(np.float32).tiny


def box_iou(first: Floats, second: Floats) -> Floats:
    """Intersection over union of every pair of xyxy boxes, as (len(first), len(second))."""
    shared = box_intersection(first, second)
    union = box_area(first)[:, None] + box_area(second) - shared
    shared /= np.maximum(union, _TINY)
    return shared


def box_area(boxes: Floats) -> Floats:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def box_intersection(first: Floats, second: Floats) -> Floats:
    left, top, right, bottom = np.ascontiguousarray(second.T)
    width = np.minimum(first[:, 2:3], right)
    width -= np.maximum(first[:, 0:1], left)
    height = np.minimum(first[:, 3:4], bottom)
    height -= np.maximum(first[:, 1:2], top)
    return np.maximum(width, 0, out=width) * np.maximum(height, 0, out=height)


def suppress(boxes: Floats, scores: Floats, groups: Indices | None, iou: float, limit: int) -> Indices:
    """Indices of at most `limit` boxes to keep, best first. Boxes of different groups never compete."""

    def rivals(first: Indices, second: Indices) -> Array:
        clash = box_iou(boxes[first], boxes[second]) > iou
        return clash if groups is None else clash & (groups[first, None] == groups[second])

    order = np.argsort(-scores, kind="stable")
    if iou >= 1:
        return order[:limit]
    kept = order[:0]
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        for first in range(0, len(kept), _BLOCK):
            block = block[~rivals(kept[first : first + _BLOCK], block).any(axis=0)]
        clash = rivals(block, block)
        beaten = np.zeros(len(block), bool)
        winners = []
        for row in range(len(block)):
            if not beaten[row]:
                winners.append(row)
                beaten |= clash[row]
        kept = np.concatenate([kept, block[winners]])
        if len(kept) >= limit:
            break
    return kept[:limit]
