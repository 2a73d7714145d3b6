"""What int8 exports for the RK3588 score in the vendor's simulator, if DETSDK_RKNN_TOOLKIT names a toolkit."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from bench.scores import COCO_HEADINGS, WIDER_HEADINGS, coco, wider
from bench.workspace import Workspace
from detsdk import Detector
from detsdk.export.source import read_source
from detsdk.export.targets import target_named
from detsdk.export.targets.rknn.toolkit import SETTING
from detsdk.export.writing import open_unsealed, write
from detsdk.formats.model_file import read_model
from detsdk.media.image import list_images


def rows(workspace: Workspace) -> Iterator[tuple[object, ...]]:
    yield "Model", "Measure", "float32", "int8, simulated"
    if not os.environ.get(SETTING):
        yield f"Skipped, as {SETTING} is not set", "", "", ""
        return
    for model, score, headings in (
        ("yolov5n", coco, COCO_HEADINGS),
        ("yolo11n", coco, COCO_HEADINGS),
        ("yolov5n-0.5", wider, WIDER_HEADINGS),
    ):
        with simulated(workspace, model, "int8") as chip:
            columns = headings, score(workspace, workspace.detector(model, "onnx")), score(workspace, chip)
        yield model, *map(" / ".join, columns)


@contextmanager
def simulated(workspace: Workspace, model: str, precision: str, chip: str = "rk3588") -> Iterator[Detector]:
    """The simulator lives only as long as the process that compiled the model."""
    target, path = target_named("rknn"), workspace.checkpoint(model)
    assert target.settle is not None
    original = Detector.from_file(path, threads=1, size=(640, 640))
    images = tuple(list_images(workspace.corpus / "coco-yolo-txt")) if precision == "int8" else ()
    folder, source = Path(mkdtemp(dir=workspace.scratch)), read_source(read_model(path), original)
    with ExitStack() as cleanup:
        settings = target.settle({"chip": chip})
        written = write(
            target, source, original, "planes", precision, folder, folder, images, settings, cleanup
        )
        runner = open_unsealed(written.path, written.simulator)
        yield Detector(runner.path, runner.backend, runner.spec, None)
