"""How far Ultralytics' models are from their own package's detections, and what int8 costs them."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.scores import coco
from bench.workspace import RUNTIMES, Workspace
from detsdk import Detector

MODELS = ("yolov8n", "yolo11n", "yolo26n", "yolo11n-pose")


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "Model", "Objects", "Worst px", "Worst score", "mAP", "mAP at int8"
    for model in MODELS:
        reference = json.loads((workspace.corpus / f"reference/{model}.json").read_text())
        paths = (workspace.checkpoint(model), *(workspace.export(model, target) for target in RUNTIMES))
        pixels, score = np.max([_worst_errors(workspace, path, reference) for path in paths], axis=0)
        only = {"classes": ["person"]} if model.endswith("pose") else {}
        yield (
            model,
            sum(len(expected["confidence"]) for expected in reference.values()),
            f"{pixels:.3f}",
            f"{score:.5f}",
            *(coco(workspace, workspace.detector(model, "onnx", kind), **only)[0] for kind in (None, "int8")),
        )


def _worst_errors(workspace: Workspace, path: Path, reference: dict) -> tuple[float, float]:
    """Of boxes and keypoints, and of their scores. Both sides list the surest first."""
    detector = Detector.from_file(path, size=(640, 640), threads=1)
    pairs = [(detector.detect(workspace.corpus / image).to_dict(), item) for image, item in reference.items()]
    assert all(found["class_id"] == expected["class_id"] for found, expected in pairs)
    return tuple(
        max(
            np.abs(np.subtract(found[key], expected[key])).max()
            for found, expected in pairs
            for key in keys
            if expected.get(key)
        )
        for keys in (("xyxy", "landmarks"), ("confidence", "landmark_confidence"))
    )
