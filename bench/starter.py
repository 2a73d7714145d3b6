"""face-starter beside YOLOv5n-0.5, at default settings."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from bench.scores import WIDER_HEADINGS, wider
from bench.timing import race
from bench.workspace import Workspace
from detsdk import Detector, load_image


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "Model", *WIDER_HEADINGS, "Landmark error", "Faces in the 720p frame", "ms"
    cv2.setNumThreads(1)
    frame = load_image(workspace.frame)
    starter, upstream = (
        Detector.pretrained("face-starter", threads=1),
        workspace.detector("yolov5n-0.5", "onnx"),
    )
    times = race([lambda: starter.detect(frame), lambda: upstream.detect(frame)], workspace.rounds)
    for name, detector, ms in zip(("face-starter", "YOLOv5n-0.5"), (starter, upstream), times, strict=True):
        error = landmark_error(detector, workspace.corpus / "landmarks")
        yield (
            name,
            *wider(workspace, detector),
            f"{100 * error:.1f} %",
            len(detector.detect(frame)),
            f"{ms:.1f}",
        )


def landmark_error(detector: Detector, folder: Path) -> float:
    """The median over portraits of the five points' mean error, in eye distances. A missed face is infinitely off."""
    errors = []
    for line in (folder / "labels.txt").read_text().splitlines():
        name, *values = line.split()
        truth = np.array(values[4:], float).reshape(5, 2)
        each_face = np.linalg.norm(detector.detect(folder / name).landmarks - truth, axis=2).mean(axis=1)
        errors.append(each_face.min(initial=np.inf) / np.linalg.norm(truth[0] - truth[1]))
    return float(np.median(errors))
