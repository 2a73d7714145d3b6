"""One way to detect, in a process and perhaps an environment of its own, on one thread.

python peer.py KIND MODEL IMAGE: for each line on stdin, it detects once and prints the number found.
    IMAGE is decoded once, unless KIND ends with :path, :imread or :load_image, which say how to give it each time.
python peer.py export MODEL FORMAT HEIGHT [PICTURES]: Ultralytics' own export, at int8 if given a folder.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

# Peers check for updates, install packages and report usage unless told not to.
os.environ.update(
    YOLOv5_AUTOINSTALL="false", YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true", HF_HUB_OFFLINE="1"
)
os.environ.update(ORT_DISABLE_TELEMETRY="1", TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1", OMP_NUM_THREADS="1")

import cv2
import numpy as np

sys.modules["openvino_telemetry"] = None  # OpenVINO and NNCF report through it, and do without it

Count = Callable[[np.ndarray], int]


def detsdk(path: str) -> Count:
    from detsdk import Detector

    detector = Detector.from_file(path, threads=1)
    return lambda image: len(detector.detect(image))


def yolov5(path: str) -> Count:
    import torch
    import yolov5

    torch.set_num_threads(1)
    if path.endswith(".onnx"):  # it has no setting for ONNX Runtime's threads
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession = partial(onnxruntime.InferenceSession, sess_options=options)
    model = yolov5.load(path, device="cpu")
    size = (640, 640)
    if path.endswith(".onnx"):  # its wrapper would choose a smaller canvas than the file takes
        return lambda image: len(model(letterboxed(image)[..., ::-1], size=size).pred[0])
    return lambda image: len(model(image[..., ::-1], size=size).pred[0])


def ultralytics(path: str) -> Count:
    import torch
    from ultralytics import YOLO

    if path.endswith(".onnx"):  # it has no setting for the threads of either runtime
        import onnxruntime

        options, session = onnxruntime.SessionOptions(), onnxruntime.InferenceSession
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession = lambda model, *_, providers, **__: session(model, options, providers)
    elif path.endswith("_ncnn_model"):
        import ncnn

        class Net(ncnn.Net):
            def __init__(self) -> None:
                super().__init__()
                self.opt.num_threads = 1

        ncnn.Net = Net
    elif path.endswith("_openvino_model"):
        import openvino

        class Core(openvino.Core):
            def __init__(self) -> None:
                super().__init__()
                self.set_property("CPU", {"INFERENCE_NUM_THREADS": 1})

        openvino.Core = Core
    model = YOLO(path, task="segment" if path.endswith("-seg.onnx") else "detect")

    def count(image: np.ndarray) -> int:
        found = len(model(image, iou=0.45, verbose=False)[0])
        torch.set_num_threads(1)  # its first call sets another number
        return found

    return count


def export(path: str, kind: str, height: str, pictures: str | None = None) -> None:
    import torch
    from ultralytics import YOLO
    from ultralytics.data.augment import LetterBox
    from ultralytics.engine.exporter import Exporter

    size = [int(height), 640]
    if pictures:  # its own loader wants a labelled data set, and downloads a font for that
        boxed = (
            LetterBox(size)(image=cv2.imread(str(file))) for file in sorted(Path(pictures).rglob("*.jpg"))
        )
        batches = [torch.from_numpy(image[None, ..., ::-1].transpose(0, 3, 1, 2).copy()) for image in boxed]
        Exporter.get_int8_calibration_dataloader = lambda *_: batches
    YOLO(path).export(format=kind, imgsz=size, **({"quantize": 8} if pictures else {}))


def opencv(path: str) -> Count:
    net = cv2.dnn.readNetFromONNX(path)

    def count(image: np.ndarray) -> int:
        net.setInput(cv2.dnn.blobFromImage(letterboxed(image), 1 / 255, swapRB=True))
        rows = net.forward()[0]
        rows = rows[rows[:, 4] > 0.25]
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
        scores = rows[:, 4] * rows[:, 5:].max(axis=1)
        return len(cv2.dnn.NMSBoxesBatched(boxes, scores, rows[:, 5:].argmax(axis=1), 0.25, 0.45))

    return count


def reader(reading: str, path: str) -> Callable[[], object]:
    if reading == "load_image":
        from detsdk import load_image

        return partial(load_image, path)
    if reading == "imread":
        return partial(cv2.imread, path)
    given = path if reading == "path" else cv2.imread(path)
    return lambda: given


def letterboxed(frame: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(
        cv2.resize(frame, (640, 360)), 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3
    )


if __name__ == "__main__" and sys.argv[1] == "export":
    export(*sys.argv[2:])
elif __name__ == "__main__":
    kind, model, image = sys.argv[1:]
    answers, sys.stdout = sys.stdout, sys.stderr
    cv2.setNumThreads(1)
    kinds = {"detsdk": detsdk, "yolov5": yolov5, "ultralytics": ultralytics, "opencv": opencv}
    kind, _, reading = kind.partition(":")
    count, read = kinds[kind](model), reader(reading, image)
    for _ in sys.stdin:
        print(count(read()), file=answers, flush=True)
