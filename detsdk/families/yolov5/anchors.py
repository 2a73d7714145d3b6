"""Establishes a raw-head model's anchors: as given, as solved from photographs, or as a known set that fits."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from detsdk.arrays import Floats
from detsdk.errors import IdentificationError
from detsdk.families.arguments import ARGUMENT, Arguments
from detsdk.families.probe import Probe
from detsdk.families.yolov5.known_anchors import KNOWN_ANCHORS, measure_ratios, misfit
from detsdk.families.yolov5.solving import Solution, solve
from detsdk.families.yolov5.solving.judging import judge
from detsdk.spec import DEFAULT_LONG_SIDE, Anchors, Head

log = logging.getLogger("detsdk")

_DOUBTFUL_MISFIT = 2  # twice the tolerance, since the caller's word outranks a probe
_MOST_PHOTOGRAPHS = 60
_MOST_UNCERTAINTY = 0.08
_SAME_RATIOS = 0.1  # in natural logs
_OTHER_REMEDIES = "or load the .pt that it came from; or pass anchors= (--anchors) in pixels"


def establish(
    probe: Probe, head: Head, levels: Sequence[Floats], arguments: Arguments
) -> tuple[Anchors, str]:
    """The anchors and their source. `levels` are the probe's (anchor, cell, value) logits for each stride."""
    shape = (len(levels), len(levels[0]), 2)
    ratios = measure_ratios(levels)
    if arguments.anchors:
        anchors = arguments.anchors_for(*shape[:2])
        if ratios and misfit(anchors, ratios) > _DOUBTFUL_MISFIT:
            log.warning("Using the anchors given, although a probe suggests that the model has others.")
        return anchors, ARGUMENT

    known = {name: anchors for name, anchors in KNOWN_ANCHORS.items() if np.shape(anchors) == shape}
    count = min(len(probe.photographs), _MOST_PHOTOGRAPHS)
    if count and (solution := _solved(probe, head, shape[1], count)).uncertainty <= _MOST_UNCERTAINTY:
        return _measured(solution, known, shape, count)

    unsure: list[str] = []
    for name, anchors in known.items():
        # YOLOv7's set is YOLOv5's enlarged. Where the scale does not show, the commoner one stands.
        is_twin = any(np.ptp(np.log(np.divide(anchors, known[other]))) < _SAME_RATIOS for other in unsure)
        if misfit(anchors, ratios) < 1 and not is_twin:
            if (verdict := judge(probe, replace(head, anchors=anchors))) == "right":
                return anchors, f"probe run: the {name} set fits"
            unsure += [name] * (verdict == "unsure")
    if len(unsure) == 1:
        source = f"the {unsure[0]} set fits in its ratios; its scale is assumed, and images= would measure it"
        return known[unsure[0]], f"probe run: {source}"
    if count:
        raise IdentificationError(
            f"The model has anchors of its own, and it finds too little in these pictures to solve them. "
            f"Give images= (--images) more pictures, with large, whole objects of its classes; {_OTHER_REMEDIES}."
        )
    raise IdentificationError(
        "The model's raw heads carry no anchors, and a probe fits none of the known sets, so it has anchors of its "
        "own. To solve them, pass images= (--images) with a folder of 20 or more typical pictures, which need no "
        f"labels; {_OTHER_REMEDIES}."
    )


def _solved(probe: Probe, head: Head, per_cell: int, count: int) -> Solution:
    probe = probe.at((DEFAULT_LONG_SIDE, DEFAULT_LONG_SIDE)) or probe
    spread = np.linspace(0, len(probe.photographs) - 1, count).astype(int).tolist()
    return solve(probe, head, per_cell, (probe.on_canvas(probe.photographs[index]) for index in spread))


def _measured(
    solution: Solution, known: Mapping[str, Anchors], shape: tuple[int, int, int], count: int
) -> tuple[Anchors, str]:
    for name, anchors in known.items():
        if solution.allows(anchors):
            return anchors, f"measured on {count} pictures: the {name} set fits"
    if not solution.seen.all():
        raise IdentificationError(
            f"The model has anchors of its own, and {np.count_nonzero(~solution.seen)} of them found nothing in the "
            f"{count} pictures, at any size. Give images= (--images) more varied pictures; {_OTHER_REMEDIES}."
        )
    levels = solution.anchors.reshape(shape).round(2).tolist()
    return (
        tuple(tuple((width, height) for width, height in level) for level in levels),
        f"solved from {count} pictures, each to within about {math.ceil(100 * solution.uncertainty)} %",
    )
