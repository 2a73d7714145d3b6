"""Ultralytics' anchor-free detectors. A prediction is a box, class scores, then any keypoints."""

import numpy as np

from detsdk.errors import UnsupportedModelError
from detsdk.families.arguments import Arguments
from detsdk.families.family import Family, Match
from detsdk.families.geometry import are_near, cell_centres, in_pixels
from detsdk.families.probe import Probe, are_probabilities
from detsdk.families.shapes import tilings
from detsdk.spec import Head, head_names, pack

_LEAST_PIXELS = 32  # keypoints cover the canvas, while mask weights and angles stay far below this


def decoded_parts(classes: int, landmarks: int, per_point: int = 3) -> dict:  # type: ignore[type-arg]
    return pack(box=(4, "none"), classes=(classes, "none"), points=(landmarks * per_point, "none"))


def planes(strides: tuple[int, ...], widths: tuple[int, ...], landmarks: int, point_code: str) -> Head:
    """The head convolutions, as they are trained: per stride a box, class scores and any keypoints."""
    box, classes, points = (*widths, 0)[:3]
    parts = pack(
        widths,
        box=(box, "bins" if box > 4 else "none"),
        classes=(classes, "sigmoid"),
        points=(points, "none", "sigmoid") if points == 3 * landmarks else (points, "none"),
    )
    return Head(
        layout="planes",
        outputs=head_names(strides, parts),
        strides=strides,
        landmarks=landmarks,
        parts=parts,
        box_code="distances",
        point_code=point_code if landmarks else "pixels",
    )


def _recognise(probe: Probe, arguments: Arguments) -> Match | None:
    """(V, N) columns, one per cell, whose boxes contain their cell's centre."""
    for name, shape in probe.shapes.items():
        for per_cell, strides in tilings(shape[1], probe.canvas) if len(shape) == 2 and shape[0] > 4 else ():
            table, (centres, stride) = probe.first[name], cell_centres(1, strides, probe.canvas)
            if per_cell > 1 or not are_probabilities(table[4]):
                continue
            boxes, code = in_pixels(table[:4].T, probe.canvas)
            if are_near(boxes[:, :2], centres, np.abs(boxes[:, 2:]) / 2 + stride, code):
                classes, points, per_point = _counts(table[4:])
                parts = decoded_parts(classes, points, per_point)
                head = Head(
                    layout="columns",
                    outputs=(name,),
                    strides=strides,
                    landmarks=points,
                    parts=parts,
                    box_code=code,
                )
                return Match(head, {"anchors": "the family has none"})
    return None


def _counts(rows: np.ndarray) -> tuple[int, int, int]:
    """Classes, keypoints, and the values of each: x and y, with or without a score."""
    kinds = "".join(
        "s" if are_probabilities(row) else "p" if row.max() > _LEAST_PIXELS else "?" for row in rows
    )
    tail = kinds.lstrip("s")
    points = tail.count("pp")
    if tail not in ("pp" * points, "pps" * points):
        raise UnsupportedModelError(
            "The output holds values that are neither class scores nor keypoints. Of Ultralytics' tasks, "
            "only detection and pose are supported."
        )
    return len(kinds) - len(tail), points, 2 + ("s" in tail)


FAMILY = Family(
    "yolov8",
    "YOLOv8 and YOLO11",
    _recognise,
    lambda spec, cut: planes(spec.strides, cut.widths, spec.landmarks, "double_cells"),
    decoded_layout="columns",
)
