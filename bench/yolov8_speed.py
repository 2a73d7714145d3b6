"""The speed section for Ultralytics' models. Their own package makes the yardstick."""

from collections.abc import Iterator

from bench.speed import table
from bench.workspace import RUNTIMES, Workspace

MODELS = ("yolov8n", "yolo11n", "yolo26n")


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    if not workspace.ultralytics_python:
        return iter([("Not run: it needs --ultralytics",)])
    return table(workspace, tuple((model, target, "fp32", 1) for model in MODELS for target in RUNTIMES))
