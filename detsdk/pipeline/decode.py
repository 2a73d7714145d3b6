"""Turns a model's outputs into candidates. Only predictions that can reach the threshold are read in full."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detsdk.arrays import Array, Cells, Floats, Indices, Size
from detsdk.pipeline.activations import ACTIVATIONS, cutoff
from detsdk.pipeline.box_codes import BOX_CODES, POINT_CODES, Prior
from detsdk.pipeline.layouts import grid_of, level_views
from detsdk.spec import Head, Part

EVERY_PREDICTION = -1.0
"""A threshold that keeps them all, in the order stride, anchor, y, x."""


@dataclass(frozen=True)
class Candidates:
    """Predictions before NMS, as parallel arrays, in pixels of the canvas and in probabilities."""

    centre: Floats
    size: Floats
    stride: Floats
    anchor: Indices
    """Which of its cell's predictions each is."""
    objectness: Floats | None
    """(N, 1)"""
    class_scores: Floats
    points: Floats | None
    """(N, K, 2)"""
    point_scores: Floats | None

    def confidence(self, head: Head) -> Floats:
        """(N, classes)"""
        if self.objectness is None:
            return self.class_scores
        first, second = head.score_powers
        return self.objectness**first * self.class_scores**second


def screening(head: Head, threshold: float) -> tuple[Part, float]:
    """The part that says where to look, and what one of its stored values must exceed there."""
    if part := head.parts.get("objectness"):
        return part, cutoff(part.activations[0], max(threshold, 0) ** (1 / head.score_powers[0]))
    return head.parts["classes"], cutoff(head.parts["classes"].activations[0], threshold)


def decode(
    outputs: Sequence[Array] | Sequence[Cells], head: Head, canvas: Size, threshold: float
) -> Candidates:
    """The predictions for one image whose confidence may exceed `threshold`."""
    screen, least = screening(head, threshold)
    values, geometry, anchors = [], [], []
    for level, (views, held) in enumerate(_levels(outputs, head, canvas)):
        stride, scores = head.strides[level], views[screen.output][..., screen.start : screen.end]
        # NaN is kept, so that verification sees it.
        best = scores[..., 0] if screen.count == 1 else scores.max(axis=2)
        anchor, cell = np.divmod(np.flatnonzero(~(best < least)), best.shape[1])
        place = np.full((len(cell), 5), stride, np.float32)
        place[:, 1], place[:, 0] = np.divmod(cell if held is None else held[cell], grid_of(canvas, stride)[0])
        if head.anchors and head.layout != "final":
            place[:, 3:] = np.asarray(head.anchors[level], np.float32)[anchor]
        values.append([view[anchor, cell] for view in views])
        geometry.append(place)
        anchors.append(anchor)
    tensors = [np.concatenate(levels, dtype=np.float32) for levels in zip(*values, strict=True)]
    place = np.concatenate(geometry)
    stored = {role: tensors[part.output][:, part.start : part.end] for role, part in head.parts.items()}
    strides, sides = place[:, 2:3], np.full((len(place), 2), canvas, np.float32)
    spread = sides / (np.ceil(sides / strides) * strides)
    prior = Prior(place[:, :2] * strides, strides, place[:, 3:], sides, spread)
    return _located(stored, head, np.concatenate(anchors), prior)


def _levels(
    outputs: Sequence[Array] | Sequence[Cells], head: Head, canvas: Size
) -> list[tuple[list[Array], Array | None]]:
    """Per stride, its tensors as (anchor, cell, value), and which cells those are if they are not all."""
    if not (sparse := [item for item in outputs if isinstance(item, Cells)]):
        return [(views, None) for views in level_views(list(map(np.asarray, outputs)), head, canvas)]
    widths, count = head.widths, len(head.widths)
    views = [
        cells.values.reshape(-1, cells.values.shape[1] // width, width).transpose(1, 0, 2)
        for cells, width in zip(sparse, widths * len(head.strides), strict=True)
    ]
    return [(views[start : start + count], sparse[start].places) for start in range(0, len(views), count)]


def _located(stored: dict, head: Head, anchor: Indices, prior: Prior) -> Candidates:  # type: ignore[type-arg]
    first = {role: ACTIVATIONS[part.activations[0]] for role, part in head.parts.items()}
    last = {role: ACTIVATIONS[part.activations[-1]] for role, part in head.parts.items()}
    box = first["box"](stored["box"])
    extent = box[:, 2:] if first["box"] is last["box"] else last["box"](stored["box"][:, 2:])
    centre, size = BOX_CODES[head.box_code].locate(box[:, :2], extent, prior)
    points = point_scores = None
    if head.landmarks:
        values = stored["points"].reshape(-1, head.landmarks, head.parts["points"].count // head.landmarks)
        points = POINT_CODES[head.point_code](
            first["points"](values[..., :2]), Prior(*(item[:, None] for item in prior))
        )
        point_scores = last["points"](values[..., 2]) if values.shape[2] == 3 else None
    objectness = first["objectness"](stored["objectness"]) if "objectness" in stored else None
    classes = first["classes"](stored["classes"])
    if head.listed_classes:
        classes = classes * (np.rint(stored["class_id"]) == np.arange(head.listed_classes))
    return Candidates(centre, size, prior.stride[:, 0], anchor, objectness, classes, points, point_scores)
