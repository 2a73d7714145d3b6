"""The stock sets of anchors, and a test of them that works even on a model that finds almost nothing.

The anchors of one cell are trained on the same objects, so the right anchors make them decode to the
same size. That fixes their ratios.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from detsdk.arrays import Floats
from detsdk.families.yolov5.head import OBJECTNESS, SIZE
from detsdk.pipeline.activations import sigmoid
from detsdk.spec import Anchors

KNOWN_ANCHORS: dict[str, Anchors] = {
    "coco": (
        ((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326)),
    ),
    "coco-p6": (
        ((19, 27), (44, 40), (38, 94)), ((96, 68), (86, 152), (180, 137)),
        ((140, 301), (303, 264), (238, 542)), ((436, 615), (739, 380), (925, 792)),
    ),
    "face": (
        ((4, 5), (8, 10), (13, 16)), ((23, 29), (43, 55), (73, 105)), ((146, 217), (231, 300), (335, 433)),
    ),
    "face-p6": (
        ((6, 7), (9, 11), (13, 16)), ((18, 23), (26, 33), (37, 47)),
        ((54, 67), (77, 104), (112, 154)), ((174, 238), (258, 355), (445, 568)),
    ),
    "yolov7": (
        ((12, 16), (19, 36), (40, 28)), ((36, 75), (76, 55), (72, 146)), ((142, 110), (192, 243), (459, 401)),
    ),
    "yolov7-face": (
        ((4, 5), (6, 8), (10, 12)), ((15, 19), (23, 30), (39, 52)), ((72, 97), (123, 164), (209, 297)),
    ),
    "blazeface": (((5, 6), (10, 13), (21, 26)), ((55, 72), (225, 304), (438, 553))),
}  # fmt: skip

# These limits pass the public YOLOv5, YOLO5Face and YOLOv5-Lite files, and fail the same with shifted anchors.
_CELLS_PER_RATIO = 20
# Errors are in natural logs. Where a model sees nothing, each anchor drifts towards its own size, so
# the tolerance widens as objectness falls, and ratios measured below _SURE_LOGIT do not count.
_TOLERANCE, _TOLERANCE_PER_LOGIT, _SURE_LOGIT = 0.07, 0.03, -3.0
# A model that is sure of nothing must instead match closely on its best few ratios.
_FEWEST_SURE, _FALLBACK_RATIOS, _FALLBACK_TOLERANCE = 2, 4, 0.12


@dataclass(frozen=True)
class Ratio:
    """How much larger anchor `index + 1` of a level is than anchor `index`."""

    level: int
    index: int
    log_ratio: Floats
    objectness_logit: float


def measure_ratios(levels: Sequence[Floats]) -> list[Ratio]:
    """From (A, cells, 5 or more) logits per stride, surest first."""
    ratios = []
    for level, head in enumerate(levels):
        for index, (first, second) in enumerate(pairwise(head)):
            lower = np.minimum(first[:, OBJECTNESS], second[:, OBJECTNESS])
            best = np.argsort(-lower)[:_CELLS_PER_RATIO]
            logs = 2 * np.log(sigmoid(first[best, SIZE]) / sigmoid(second[best, SIZE]))
            ratios.append(Ratio(level, index, np.median(logs, axis=0), float(np.median(lower[best]))))
    return sorted(ratios, key=lambda ratio: -ratio.objectness_logit)


def misfit(anchors: Anchors, ratios: Sequence[Ratio]) -> float:
    """The worst error as a share of its tolerance: the anchors fit if this is under 1."""
    steps = np.diff(np.log(anchors), axis=1)
    limits = [
        _TOLERANCE + _TOLERANCE_PER_LOGIT * max(0, -ratio.objectness_logit)
        for ratio in ratios
        if ratio.objectness_logit > _SURE_LOGIT
    ]
    if len(limits) < _FEWEST_SURE:
        limits = [_FALLBACK_TOLERANCE] * _FALLBACK_RATIOS
    errors = (np.abs(ratio.log_ratio - steps[ratio.level, ratio.index]).max() for ratio in ratios)
    return float(max((error / limit for error, limit in zip(errors, limits, strict=False)), default=np.inf))
