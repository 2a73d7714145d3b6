"""Loads and exports, each in a new process and with its imports counted."""

import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import product

from bench.workspace import RUNTIMES, Workspace

LOAD = "import sys, detsdk; detsdk.Detector.from_file(sys.argv[1])"


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "Step", "Seconds"
    patterns = ("checkpoints/*.pt", "ultralytics/*.pt", "onnx/*.onnx", "ncnn/*.param", "mnn/*.mnn")
    for path in (
        path for pattern in patterns for path in sorted((workspace.corpus / "models").glob(pattern))
    ):
        yield f"load {path.name}", _seconds("-c", LOAD, path)
    for model, target in product(("yolov5n", "yolo11n"), RUNTIMES):
        arguments = (
            "export",
            workspace.checkpoint(model),
            "--to",
            target,
            "--out",
            workspace.scratch / f"timed-{model}",
        )
        yield f"export {model}.pt to {target}", _seconds("-m", "detsdk", *arguments)


def _seconds(*arguments: object) -> str:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return f"{time.perf_counter() - started:.2f}"
