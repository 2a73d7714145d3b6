"""Recognises raw YOLOv5 heads, and measures what their shapes cannot tell."""

import logging
from dataclasses import replace

import numpy as np

from detsdk.arrays import Floats
from detsdk.errors import IdentificationError, OptionError, UnsupportedModelError
from detsdk.identify import anchors as measured
from detsdk.identify import scale
from detsdk.identify.decoded import are_probabilities
from detsdk.identify.finding import PROBE, Finding
from detsdk.identify.given import ARGUMENT, Given
from detsdk.identify.probe import Probe
from detsdk.identify.shapes import ANCHORS_PER_CELL, Arrangement, per_stride, tilings
from detsdk.pipeline.decode import decode_levels, logit, sigmoid
from detsdk.pipeline.layouts import level_views
from detsdk.spec import Anchors, ModelSpec

log = logging.getLogger("detsdk")

_SUREST_ROWS = 200
_CLASS_SUM_LIMIT = 1.4  # class scores sum to about 1; each landmark pair read as classes adds about 1 more
_INSIDE_THE_BOX = 1.2  # landmark offsets, as a share of the box's side


def raw_heads(probe: Probe, given: Given) -> Finding | None:
    heads = _arrangement(probe, given)
    if heads is None:
        return None
    per_cell = _anchors_per_cell(probe, heads, given)
    per_run = [_views(outputs, probe, heads, per_cell) for outputs in probe.runs]
    levels = [np.concatenate(level, axis=1) for level in zip(*per_run, strict=True)]
    extremes = np.concatenate([[level.min(axis=(0, 1)), level.max(axis=(0, 1))] for level in levels])
    activation, squashed = _activation([are_probabilities(column) for column in extremes.T])
    surest = _surest(np.concatenate([_surest(level) for level in levels])[None])
    surest = np.where(squashed, logit(surest), surest)
    levels = [logit(level[..., :5]) if squashed[4] else level[..., :5] for level in levels]

    landmarks = _landmark_count(surest, given)
    finding = Finding(
        layout=heads.layout,
        outputs=heads.outputs,
        strides=heads.strides,
        classes=surest.shape[1] - 5 - 2 * landmarks,
        landmarks=landmarks,
        activation=activation,
    )
    anchors, source = _anchors(probe, finding, levels, given)
    return replace(finding, anchors=anchors, takes_anchors=True, anchors_source=source)


def _arrangement(probe: Probe, given: Given) -> Arrangement | None:
    shapes = {name: output.shape for name, output in probe.first.items()}
    if heads := next(per_stride(shapes, probe.canvas), None):
        return heads
    (name, shape), *others = shapes.items()
    if others or len(shape) != 2 or shape[1] < 6:
        return None
    options = list(tilings(shape[0], probe.canvas))
    if given.anchors:
        options.sort(key=lambda option: option[0] * len(option[1]) != len(given.anchors or ()))
    elif any(per_cell == 1 for per_cell, _ in options):
        raise _another_family("It makes one prediction per cell, as anchor-free models such as YOLOX do")
    if not options:
        return None
    per_cell, strides = options[0]
    return Arrangement("stacked", (name,), strides, per_cell * shape[1], per_cell)


def _views(outputs: dict[str, Floats], probe: Probe, heads: Arrangement, per_cell: int) -> list[Floats]:
    ordered = [outputs[name] for name in heads.outputs]
    return level_views(ordered, heads.layout, heads.strides, per_cell, probe.canvas)


def _surest(level: Floats) -> Floats:
    anchor, cell = np.divmod(np.argsort(-level[..., 4], axis=None)[:_SUREST_ROWS], level.shape[1])
    return level[anchor, cell]


def _anchors_per_cell(probe: Probe, heads: Arrangement, given: Given) -> int:
    if heads.per_cell:
        return heads.per_cell
    counts = [
        count for count in ANCHORS_PER_CELL if heads.channels % count == 0 and heads.channels >= 6 * count
    ]
    if given.anchors:
        count = len(given.anchors_for(len(heads.strides))[0])
        if count not in counts:
            raise OptionError(
                f"The heads' {heads.channels} channels do not divide among {count} anchors a cell."
            )
        return count
    # Cut in the right places, every piece starts with two centred offsets and has a mostly absent object.
    for count in sorted(counts, reverse=True):
        typical = np.median(_views(probe.first, probe, heads, count)[0][..., :5], axis=1)
        if are_probabilities(typical):
            typical = logit(typical)
        if (np.abs(typical[:, :2]) < 1).all() and (typical[:, 4] < -2).all():
            return count
    raise _another_family("Its channels are not boxes followed by an objectness; if they are, pass anchors=")


def _activation(within_unit: list[bool]) -> tuple[str, list[bool]]:
    """The activation and the columns that it squashed, from which columns stay between 0 and 1."""
    if not within_unit[4]:
        return "logits", [False] * len(within_unit)
    tail = within_unit[5:]
    if not all(within_unit[:4]) or tail != sorted(tail) or not tail[-1]:
        raise _another_family("Its objectness is a probability, but the rest follows no YOLOv5 formula")
    return "sigmoid" if all(tail) else "sigmoid_except_landmarks", within_unit


def _landmark_count(surest: Floats, given: Given) -> int:
    tail = surest[:, 5:]
    if given.landmarks is not None:
        if 2 * given.landmarks >= tail.shape[1]:
            raise OptionError(
                f"landmarks={given.landmarks} leaves no class among {surest.shape[1]} values a row."
            )
        return given.landmarks

    def class_sum(points: int) -> float:
        return float(np.median(sigmoid(tail[:, 2 * points :]).sum(axis=1)))

    def lies_in_box(point: int) -> bool:
        shares = np.abs(tail[:, 2 * point : 2 * point + 2]) / np.square(2 * sigmoid(surest[:, 2:4]))
        return bool((np.median(shares, axis=0) < _INSIDE_THE_BOX).all())

    count = 0
    while 2 * count + 2 < tail.shape[1] and class_sum(count) > _CLASS_SUM_LIMIT and lies_in_box(count):
        count += 1
    if count == 0 or 1 / _CLASS_SUM_LIMIT < class_sum(count) < _CLASS_SUM_LIMIT:
        return count
    if given.names and (spare := tail.shape[1] - len(given.names)) >= 0 and spare % 2 == 0:
        return spare // 2
    raise IdentificationError(
        f"A probe cannot tell how many of the {tail.shape[1]} values after the objectness are landmarks. "
        "Pass landmarks= (--landmarks), such as 0 or 5."
    )


def _anchors(probe: Probe, finding: Finding, levels: list[Floats], given: Given) -> tuple[Anchors, str]:
    ratios = measured.measure_ratios(levels)
    shape = (len(levels), len(levels[0]), 2)
    if given.anchors:
        anchors = given.anchors_for(*shape[:2])
        if ratios and measured.misfit(anchors, ratios) > 2:
            log.warning("Using the anchors given, although a probe suggests that the model has others.")
        return anchors, ARGUMENT
    fitting = [
        (name, anchors)
        for name, anchors in measured.KNOWN_ANCHORS.items()
        if np.shape(anchors) == shape and measured.misfit(anchors, ratios) < 1
    ]
    if len(fitting) == 1 and not _scale_is_wrong(probe, finding, fitting[0][1]):
        return fitting[0][1], f"{PROBE}: the {fitting[0][0]} set fits"
    raise IdentificationError(
        "The model's raw heads carry no anchors, and a probe fits none of the known sets, so it probably has "
        "anchors of its own. Pass anchors= (--anchors) in pixels, or load or export the .pt that it came from."
    )


def _scale_is_wrong(probe: Probe, finding: Finding, anchors: Anchors) -> bool:
    spec = ModelSpec(
        names=(),
        landmarks=0,
        strides=finding.strides,
        anchors=anchors,
        layout=finding.layout,
        activation=finding.activation,
        outputs=finding.outputs,
    )

    def rows(outputs: dict[str, Floats]) -> list[Floats]:
        return decode_levels(
            [outputs[name] for name in spec.outputs], spec, probe.canvas, scale.SURE_OBJECTNESS
        )

    return scale.strides_disagree([rows(outputs) for outputs in probe.runs]) or scale.shapes_disagree(
        (np.concatenate(rows(outputs)), scene.boxes) for scene, outputs in probe.runs_on_lone_shapes()
    )


def _another_family(reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The model is of an unsupported family. {reason}. Use a YOLOv5, YOLO5Face, YOLOv8 or YOLO11 model."
    )
