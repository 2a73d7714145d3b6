"""What YOLOv5n and YOLOv5n-0.5 score on each runtime, canvas and precision."""

from collections.abc import Iterator

from bench.scores import COCO_HEADINGS, WIDER_HEADINGS, coco, wider
from bench.workspace import RUNTIMES, Workspace

CASES = (
    *((target, "fp32", True) for target in RUNTIMES),
    ("onnx", "fp32", False),
    ("onnx", "int8", True),
    ("onnx", "int8", False),
    ("ncnn", "bf16", True),
)


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "Runtime", "Precision", "Canvas", *COCO_HEADINGS, *WIDER_HEADINGS
    for target, precision, square in CASES:
        objects, faces = (
            workspace.detector(model, target, precision) for model in ("yolov5n", "yolov5n-0.5")
        )
        scores = coco(workspace, objects, square=square) + wider(workspace, faces, square=square)
        yield RUNTIMES[target], precision, "640x640" if square else "smallest", *scores
    for tile in (640, 320):
        scores = wider(workspace, workspace.detector("yolov5n-0.5", "onnx"), square=False, tile=tile)
        yield RUNTIMES["onnx"], "fp32", f"tiles of {tile}", "", "", *scores
