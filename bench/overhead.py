"""Everything in `detect` but the runtime's forward pass, on a 720p frame and one thread."""

import time
from collections.abc import Iterator

import cv2
import numpy as np

from bench.workspace import RUNTIMES, Workspace
from detsdk import Detector, load_image
from detsdk.pipeline.select import Selection


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "File", "Before, ms", "After, ms", "Both, ms"
    cv2.setNumThreads(1)
    detectors = {
        f"yolov5n exported for {name}": workspace.detector("yolov5n", target)
        for target, name in RUNTIMES.items()
    }
    detectors["yolov5n-0.5 exported for ONNX Runtime"] = workspace.detector("yolov5n-0.5", "onnx")
    detectors["upstream's yolov5n.onnx"] = Detector.from_file(
        workspace.corpus / "models/onnx/yolov5n.onnx", threads=1
    )
    frame, selection = load_image(workspace.frame), Selection()
    for name, detector in detectors.items():
        times = []
        for _ in range(workspace.rounds):
            started = time.perf_counter()
            tensor, letterbox = detector.preprocess(frame)
            before = time.perf_counter() - started
            outputs = detector.forward(tensor, selection.confidence)
            started = time.perf_counter()
            detector.postprocess(outputs, letterbox, selection)
            after = time.perf_counter() - started
            times.append((before, after, before + after))
        yield name, *(f"{1000 * seconds:.2f}" for seconds in np.median(times, axis=0))
