"""What YOLOv5n and YOLOv5n-0.5 score under the emulation of NNIE's arithmetic."""

from collections.abc import Iterator

from bench.scores import COCO_HEADINGS, WIDER_HEADINGS, coco, wider
from bench.workspace import Workspace
from detsdk import Detector


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "Arithmetic", *COCO_HEADINGS, *WIDER_HEADINGS
    for precision in ("fp32", "int16", "int8"):
        calibration = None if precision == "fp32" else workspace.corpus / "coco-yolo-txt"
        objects, faces = (
            Detector.from_file(
                workspace.export(model, "nnie"), threads=1, precision=precision, calibration=calibration
            )
            for model in ("yolov5n", "yolov5n-0.5")
        )
        yield precision, *coco(workspace, objects), *wider(workspace, faces)
