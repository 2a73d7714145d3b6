"""Builds the spec of a file that has none."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from detsdk.arrays import Size
from detsdk.backends.base import Backend
from detsdk.errors import IdentificationError, InferenceError, OptionError, UnsupportedModelError
from detsdk.formats.metadata import class_names, stated, stated_size
from detsdk.identify.decoded import yolov5_rows, yolov8_columns
from detsdk.identify.finding import PROBE, Finding
from detsdk.identify.given import ARGUMENT, Given, needs_no_anchors
from detsdk.identify.probe import Probe, tensor_format
from detsdk.identify.raw import raw_heads
from detsdk.spec import DEFAULT_LONG_SIDE, MAX_CANVAS_SIDE, ModelSpec

_RECOGNISERS: tuple[Callable[[Probe, Given], Finding | None], ...] = (yolov5_rows, yolov8_columns, raw_heads)

_UNLIKELY_CANVAS = (704, 448)
"""Nobody exports at this size, so a model that is right here really takes any size."""
_COMMON_CANVASES = (
    (640, 640), (320, 320), (416, 416), (640, 384), (512, 512), (640, 480), (384, 640), (480, 640), (640, 352),
    *((side, side) for side in (256, 384, 448, 480, 352, 288, 224, 192, 160, 128, 608, 800, 960, 1024, 1280)),
)  # fmt: skip
_MOST_STRANGE_RESULTS = 3
_METADATA, _GRAPH, _DEFAULT = "metadata", "graph", "default"


def survey(backend: Backend, given: Given) -> ModelSpec:
    form = tensor_format(backend)
    _refuse_other_tasks(backend.metadata)
    canvas, finding = _first_recognised(backend, given)
    if given.landmarks not in (None, finding.landmarks):
        raise OptionError(f"landmarks={given.landmarks} was given, but the model has {finding.landmarks}.")
    if given.anchors and not finding.takes_anchors:
        raise needs_no_anchors()
    any_size = canvas == _UNLIKELY_CANVAS and backend.input.fixed_size is None
    names, names_source = _names(finding, backend.metadata, given)
    hint = stated_size(backend.metadata)
    half = backend.input.dtype.itemsize == 2
    return ModelSpec(
        family=finding.family,
        names=names,
        landmarks=finding.landmarks,
        strides=finding.strides,
        anchors=finding.anchors,
        layout=finding.layout,
        activation=finding.activation,
        outputs=finding.outputs,
        size=None if any_size else canvas,
        long_side=min(max(hint or [DEFAULT_LONG_SIDE]), MAX_CANVAS_SIDE) if any_size else max(canvas),
        channel_order=form.channel_order,
        channels=form.channels,
        precision="fp16" if half else "int8" if form.as_bytes else backend.stored_precision(),
        sources={
            **dict.fromkeys(("family", "activation"), PROBE),
            **dict.fromkeys(("layout", "outputs", "strides"), "output shapes"),
            **dict.fromkeys(("channel_order", "pixel_max"), "the family's rule"),
            **({"channel_order": "the model's input"} if backend.input.channel_order else {}),
            "names": names_source,
            "landmarks": PROBE if given.landmarks is None else ARGUMENT,
            "anchors": finding.anchors_source,
            "size": _GRAPH if backend.input.fixed_size else PROBE,
            "long_side": "size" if not any_size else _METADATA if hint else _DEFAULT,
            "precision": _GRAPH,
            "channels": _GRAPH,
        },
    )


def _refuse_other_tasks(metadata: Mapping[str, str]) -> None:
    task = stated(metadata, "task")
    if task in ("segment", "obb", "classify"):
        raise UnsupportedModelError(
            f"The model's task is {task}. Only detection and pose models are supported."
        )
    if stated(metadata, "end2end") in (True, "true"):
        raise UnsupportedModelError(
            "The model chooses its own final boxes (end2end). Export it again with nms=False and end2end=False."
        )


def _refuse_crushed_scores(backend: Backend, probe: Probe) -> None:
    """Where pixels and probabilities share one 8-bit scale, every score rounds to 0 or to over 1."""
    for table in probe.first.values():
        in_pixels = table.ndim == 2 and table.max(initial=0) > min(probe.canvas) * 0.8
        if in_pixels and len(np.unique(table.ravel()[::7])) <= 256 and backend.stored_precision() == "int8":
            raise UnsupportedModelError(
                "The model's decoding was quantised, so its scores are lost among its coordinates. Quantise "
                "the float model with `detsdk export MODEL --to onnx --precision int8 --calibration DIR`."
            )


def _canvases(backend: Backend, given: Given) -> Iterator[Size]:
    """Sizes to try, since many files claim any size and run at one."""
    asked = (given.size, given.size) if isinstance(given.size, int) else given.size
    hints = (_UNLIKELY_CANVAS, asked, stated_size(backend.metadata), *_COMMON_CANVASES)
    width, height = backend.input.sides
    sizes = ((width or hint[0], height or hint[1]) for hint in hints if hint and max(hint) <= MAX_CANVAS_SIDE)
    return iter(dict.fromkeys(sizes))


def _first_recognised(backend: Backend, given: Given) -> tuple[Size, Finding]:
    strange: list[Probe] = []
    failure = None
    for canvas in _canvases(backend, given):
        try:
            probe = Probe(backend, canvas)
        except InferenceError as error:
            failure = failure or error
            continue
        _refuse_crushed_scores(backend, probe)
        for recognise in _RECOGNISERS:
            if finding := recognise(probe, given):
                return canvas, finding
        strange.append(probe)
        if len(strange) == _MOST_STRANGE_RESULTS:
            break
    if strange:
        shapes = [output.shape for output in strange[0].first.values()]
        raise UnsupportedModelError(
            f"The model is of an unsupported family: its outputs {shapes} for a {strange[0].canvas} input are not "
            "those of YOLOv5, YOLO5Face, YOLOv8 or YOLO11. If it is one of those, export it again without NMS."
        )
    if backend.input.fixed_size:
        raise InferenceError(f"The model does not run at its own input size. Export it again. {failure}")
    raise IdentificationError(
        "The model claims to take any size, but runs at none of the common ones. "
        f"Pass size=(width, height) (--size WxH) with the size that it was exported at. {failure}"
    )


def _names(finding: Finding, metadata: Mapping[str, str], given: Given) -> tuple[tuple[str, ...], str]:
    for names, source in ((given.names, ARGUMENT), (class_names(stated(metadata, "names")), _METADATA)):
        if names and len(names) != finding.classes:
            raise IdentificationError(
                f"The {source} gives {len(names)} class names, but the model has {finding.classes} classes and "
                f"{finding.landmarks} landmarks. Pass names= (--names) with one name for each class."
            )
        if names:
            return names, source
    return tuple(map(str, range(finding.classes))), "class ids, as the file has no names"
