"""What ARM's float16 and int8 arithmetic do to a COCO model's accuracy, and what `verify` says of it.

python -m bench.arm CORPUS PYTHON [--model yolov5n] [--pictures 16] [--only fp16]

PYTHON runs on ARM, as the one that `.ci/arm.py --keep FOLDER` leaves in FOLDER/arm64/usr/bin. Emulation is slow,
so the pictures are few and small, and only the forward passes run there, once each, on tensors made here.
"""

import argparse
import json
import pickle
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.workspace import Workspace
from detsdk import Detector, load_image, save_image, verify
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.nms import box_iou

SIZE = 256
CASES = (
    ("litert", "int8", None),
    ("ncnn", "int8", None),
    ("ncnn", "int8", "fp16"),
    ("ncnn", "fp16", "fp16"),
    ("mnn", "fp16", "fp16"),
)
"""The target, the file's precision, and the arithmetic to ask for."""
_PROTOCOL = {"confidence": 0.001, "iou": 0.65, "max_detections": 300, "multi_label": True}
_CHILD = """
import pickle, sys, detsdk
path, options, tensors = pickle.load(sys.stdin.buffer)
detector = detsdk.Detector.from_file(path, **options)
outputs = [detector.forward(tensor) for tensor in tensors]
pickle.dump((outputs, detector.backend.computes_in_half), open(sys.argv[1], "wb"))
"""


class Replaying:
    """Runs each tensor through a detector once, and from then on answers with what it noted."""

    def __init__(self, path: Path, arithmetic: str | None = None) -> None:
        self._path, self._options = path, {"threads": 1, "size": SIZE, "precision": arithmetic}
        self._noted: dict[bytes, tuple[Any, Any]] = {}
        self.detector = Detector.from_file(path, **self._options)
        self._forward, self.detector.forward = self.detector.forward, self._answer

    def _answer(self, tensor: Any, confidence: float | None = None) -> Any:
        key = repr(tensor.shape).encode() + tensor.tobytes()
        if key not in self._noted:
            self._noted[key] = tensor.copy(), self._forward(tensor)
        return self._noted[key][1]

    def redo_on(self, python: str, answers: Path) -> None:
        """Replace every noted answer with that of another interpreter. Nothing more may then run here."""
        tensors = [tensor for tensor, _ in self._noted.values()]
        job = pickle.dumps((str(self._path), self._options, tensors))
        subprocess.run([python, "-c", _CHILD, answers], input=job, check=True)
        outputs, self.detector.backend.computes_in_half = pickle.loads(answers.read_bytes())
        self._noted = dict(zip(self._noted, zip(tensors, outputs, strict=True), strict=True))
        del self._forward


def mean_average_precision(labels: dict[str, Any], gains: list[float], found: list[dict[str, Any]]) -> float:
    from faster_coco_eval import COCO, COCOeval_faster

    categories = sorted(category["id"] for category in labels["categories"])
    results = [
        {
            "image_id": image["id"],
            "category_id": categories[class_id],
            "bbox": [value / gain for value in (left, top, right - left, bottom - top)],
            "score": score,
        }
        for image, gain, one in zip(labels["images"], gains, found, strict=True)
        for (left, top, right, bottom), score, class_id in zip(
            one["xyxy"], one["confidence"], one["class_id"], strict=True
        )
    ]
    truth = COCO(labels)
    evaluation = COCOeval_faster(truth, truth.loadRes(results), "bbox")
    evaluation.run()
    return 100 * evaluation.stats[0]


def shifts(expected: list[dict[str, Any]], found: list[dict[str, Any]]) -> tuple[str, str, str]:
    """Of float32's detections over 0.25: how many are found again, and their median box and score errors."""
    errors, count = [], 0
    for first, second in zip(expected, found, strict=True):
        boxes, scores, classes = (np.array(second[key]) for key in ("xyxy", "confidence", "class_id"))
        for box, score, class_id in zip(first["xyxy"], first["confidence"], first["class_id"], strict=True):
            if score > 0.25:
                count += 1
                overlaps = box_iou(np.array([box]), boxes)[0] * (classes == class_id)
                if overlaps[best := overlaps.argmax()] >= 0.5:
                    errors.append((np.abs(boxes[best] - box).max(), abs(scores[best] - score)))
    pixels, points = np.median(errors, axis=0)
    return f"{len(errors)} of {count}", f"{pixels:.2f}", f"{points:.4f}"


def main(scratch: Path, corpus: Path, python: str, model: str, pictures: int, only: str | None) -> None:
    workspace = Workspace(corpus, scratch, 0, None, None)
    labels = json.loads((corpus / "coco/instances.json").read_text())
    labels["images"] = sorted(labels["images"], key=lambda image: image["id"])[:pictures]
    chosen = {image["id"] for image in labels["images"]}
    labels["annotations"] = [item for item in labels["annotations"] if item["image_id"] in chosen]
    photos = [load_image(corpus / "coco/images" / image["file_name"]) for image in labels["images"]]
    gains = [SIZE / max(photo.shape[:2]) for photo in photos]
    photos = [Letterbox.fit(photo.shape[1::-1], SIZE, 32).resize(photo) for photo in photos]
    for index, photo in enumerate(photos):
        save_image(scratch / f"pictures/{index}.png", photo)
    source = Replaying(workspace.export(model, "onnx")).detector
    expected = [source.detect(photo, **_PROTOCOL).to_dict() for photo in photos]

    def measure(detector: Detector) -> list[str]:
        found = [detector.detect(photo, **_PROTOCOL).to_dict() for photo in photos]
        checks = verify(detector), verify(source, detector, images=scratch / "pictures")
        verdicts = [f"{check.failures[:3] or 'passes'}, {check.head_error:.2g}" for check in checks]
        return [f"{mean_average_precision(labels, gains, found):.2f}", *shifts(expected, found), *verdicts]

    print(f"float32 on this machine: mAP {mean_average_precision(labels, gains, expected):.2f}")
    print(
        "Runtime | File | Arithmetic | Run on | mAP | Found again | Box, px | Score | Stored check | To source"
    )
    for case in (case for case in CASES if only in (None, case[1])):
        replaying = Replaying(workspace.export(model, *case[:2]), case[2])
        print(*case, "this machine", *measure(replaying.detector), sep=" | ", flush=True)
        if case[2] == "fp16":  # in that arithmetic, `verify` looks at other pictures, which must be noted too
            replaying.detector.backend.computes_in_half = True
            measure(replaying.detector)
        replaying.redo_on(python, scratch / "answers.pickle")
        print(*case, "ARM", *measure(replaying.detector), sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("python")
    parser.add_argument("--model", default="yolov5n")
    parser.add_argument("--pictures", type=int, default=16)
    parser.add_argument("--only", choices=("fp16", "int8"), help="the files' precision")
    with tempfile.TemporaryDirectory(prefix="detsdk-bench-") as folder:
        main(Path(folder), **vars(parser.parse_args()))
