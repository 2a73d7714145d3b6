"""YOLO11n on one thread, through the ways in that are not one export and one array. Each pair takes turns."""

import sys
import time
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from bench.peers import timed
from bench.timing import race
from bench.workspace import Workspace
from bench.yardstick import forward_pass
from detsdk import Detector, detect_many, load_image
from detsdk.media.image import list_images

MODEL = "yolo11n"
Row = tuple[object, ...]


def rows(workspace: Workspace) -> Iterator[Row]:
    cv2.setNumThreads(1)
    yield "Way in", "ms", "Against", "ms", "Times as fast"
    if workspace.ultralytics_python:
        yield from _against_the_yardstick(workspace)
    yield from _large_jpegs(workspace)
    yield from _mixed_shapes(workspace)


def _row(way: str, ours: float, against: str, theirs: float) -> Row:
    return way, f"{ours:.1f}", against, f"{theirs:.1f}", f"{theirs / ours:.2f}"


def _against_the_yardstick(workspace: Workspace) -> Iterator[Row]:
    frame, stock = load_image(workspace.frame), workspace.ultralytics_export(MODEL, "onnx")
    detectors = {
        "The `.pt`": Detector.from_file(workspace.checkpoint(MODEL), threads=1),
        "Ultralytics' ONNX file": Detector.from_file(stock, threads=1),
        "The same, with `size=640`": Detector.from_file(stock, threads=1, size=640),
    }
    calls = [partial(detector.detect, frame) for detector in detectors.values()]
    yardstick, *times = race([forward_pass("onnx", stock, workspace.scratch, 1), *calls], workspace.rounds)
    for way, ours in zip(detectors, times, strict=True):
        yield _row(way, ours, "The yardstick", yardstick)


def _large_jpegs(workspace: Workspace) -> Iterator[Row]:
    """What is left of decoding is the entropy code, so the gain depends on the file's bytes.

    Each way has a process of its own, since the time to allocate a whole picture depends on what else has been freed.
    """
    model = workspace.export(MODEL, "litert", "int8")
    whole = {"imread": "`cv2.imread` first", "load_image": "`load_image` first"}
    subjects = [(way, "", sys.executable, f"detsdk:{way}", model, []) for way in ("path", *whole)]
    for path in (workspace.large_jpeg("enlarged"), workspace.large_jpeg("collage")):
        way = f"A 12-megapixel JPEG of {path.stat().st_size / 1e6:.1f} MB, int8"
        _, (ours, *theirs) = timed(workspace, subjects, path)
        for against, other in zip(whole.values(), theirs, strict=True):
            yield _row(way, ours, against, other)


def _mixed_shapes(workspace: Workspace) -> Iterator[Row]:
    """Three passes of a new detector, against the same files on warm detectors that each see one canvas alone."""
    paths = list_images(workspace.corpus / "coco/images")
    new = partial(workspace.detector, MODEL, "litert", "int8")
    mixed, by_canvas = new(), {}
    canvases = [mixed.preprocess(path)[1].canvas for path in paths]
    for path, canvas in zip(paths, canvases, strict=True):
        if canvas not in by_canvas:
            by_canvas[canvas] = new()
            by_canvas[canvas].detect(path)
    against = "Each on a detector for its canvas"
    for way in (f"{len(paths)} photographs on {len(by_canvas)} canvases, int8", "A second pass", "A third"):
        results, seconds = detect_many(mixed, paths), np.zeros(2)
        # In another order, since a file that has just been decoded decodes faster again.
        for path, canvas in reversed(list(zip(paths, canvases, strict=True))):
            started = time.perf_counter()
            assert next(results).error is None
            between = time.perf_counter()
            by_canvas[canvas].detect(path)
            seconds += between - started, time.perf_counter() - between
        ours, theirs = seconds * 1000 / len(paths)
        yield _row(way, ours, against, theirs)
