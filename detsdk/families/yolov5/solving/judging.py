"""Judges a set of anchors with no photographs, by the same geometry on a few generated pictures."""

from collections.abc import Iterator
from itertools import islice
from typing import Literal

import numpy as np

from detsdk.arrays import Array, Floats
from detsdk.families.probe import Probe
from detsdk.families.yolov5.solving.ratios import fit_ratios
from detsdk.families.yolov5.solving.scale import measure_scale
from detsdk.families.yolov5.solving.sheets import sheets, specimens
from detsdk.families.yolov5.solving.sightings import Objects, Viewer
from detsdk.pipeline.generated import generated_scene, lone_shapes
from detsdk.spec import Head

# In natural logs. Each lies between what sound public models give, and the 0.14 of a 15 % error.
_RATIO_LIMIT, _SCALE_LIMIT, _AXIS_SCALE_LIMIT = 0.1, 0.075, 0.11
_CUT_SIZES, _PIXELS_PER_SIZE, _FEWEST_CUTS = (78, 110), 400_000, 8
_PLAINLY_RIGHT = 0.6  # of those limits: no more sizes need be tried
# Models draw a box round the same shape a little differently, and more often too large.
_SHAPE_LIMITS, _TIGHT_SPREAD, _SAME_CENTRE, _FEWEST_SHAPES = (-0.17, 0.2), 0.15, 0.12, 6


def judge(probe: Probe, head: Head) -> Literal["right", "wrong", "unsure"]:
    anchors = np.log(np.asarray(head.anchors, float)).reshape(-1, 2)
    viewer = Viewer(probe, head, len(anchors) // len(head.strides))
    count = max(1, _PIXELS_PER_SIZE // (probe.canvas[0] * probe.canvas[1]))
    lone = [lone_shapes(probe.canvas, seed) for seed in range(3 * count)]
    seen = [viewer.look(scene.picture) for scene in lone]
    seen += [viewer.look(generated_scene(probe.canvas, seed), run) for seed, run in enumerate(probe.runs)]

    fitted, linked = fit_ratios(seen, anchors)
    errors = (fitted - anchors)[linked]
    if linked.any() and np.abs(errors - np.median(errors, axis=0)).max() > _RATIO_LIMIT:
        return "wrong"

    shown = specimens(seen, anchors)
    cuts: list[tuple[int, float]] = []
    for size in _CUT_SIZES:
        for sheet in islice(sheets(shown, size, probe.canvas, probe.feed.fill), count):
            cuts += [(axis, scale) for _, axis, scale in measure_scale(viewer, sheet, anchors)]
        if len(cuts) >= _FEWEST_CUTS and _scale_misfit(cuts) < _PLAINLY_RIGHT:
            break
    if _scale_misfit(cuts) > 1:
        return "wrong"
    if len(cuts) >= _FEWEST_CUTS:
        return "right"

    # It does not follow a cut, so only the shapes' own sizes are left. Wrong anchors scale every box alike,
    # while scattered errors only show that the model seeks something else.
    pairs = zip(lone, seen, strict=False)
    misses = [miss for scene, found in pairs for miss in _size_errors(found.objects(anchors), scene.boxes)]
    low, middle, high = np.percentile(misses, [25, 50, 75]) if len(misses) >= _FEWEST_SHAPES else (0, 0, 0)
    alike = high - low < _TIGHT_SPREAD
    return "wrong" if alike and not _SHAPE_LIMITS[0] < middle < _SHAPE_LIMITS[1] else "unsure"


def _scale_misfit(cuts: list[tuple[int, float]]) -> float:
    """The worst error as a share of its limit, over both axes together and over each."""
    errors = [0.0]
    for axes, limit in (((0, 1), _SCALE_LIMIT), ((0,), _AXIS_SCALE_LIMIT), ((1,), _AXIS_SCALE_LIMIT)):
        if len(scales := [scale for axis, scale in cuts if axis in axes]) >= _FEWEST_CUTS:
            errors.append(abs(float(np.median(scales))) / limit)
    return max(errors)


def _size_errors(found: Objects, shapes: Floats) -> Iterator[Array]:
    for shape in shapes:
        for size in found.size[(np.abs(found.centre - shape[:2]) < _SAME_CENTRE * shape[2:]).all(axis=1)][:1]:
            yield np.log(size / shape[2:]).mean()
