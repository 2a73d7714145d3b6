"""What ARM's float16 and int8 arithmetic do to YOLOv5n's accuracy.

python -m bench.arm CORPUS PYTHON

PYTHON runs on ARM, as the one that `.ci/arm.py --keep FOLDER` leaves in FOLDER/arm64/usr/bin. Emulated float16 is
slow, so the pictures are few and small. Both sides get the same pixels.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.workspace import Workspace
from detsdk import Detector, load_image, verify
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.nms import box_iou

IMAGES, SIZE = 24, 256
CASES = (
    ("ncnn", "int8", None),
    ("litert", "int8", None),
    ("ncnn", "fp16", "fp16"),
    ("mnn", "fp16", "fp16"),
)
"""The target, the file's precision, and the arithmetic to ask for."""
_CHILD = "import json, sys; from bench.arm import detect; print(json.dumps(detect(*sys.argv[1:])))"


def detect(model: str, pictures: str, arithmetic: str | None = None) -> dict[str, Any]:
    detector = Detector.from_file(model, threads=1, size=SIZE, precision=arithmetic)
    protocol = {"confidence": 0.001, "iou": 0.65, "max_detections": 300, "multi_label": True}
    found = [detector.detect(picture, **protocol).to_dict() for picture in np.load(pictures).values()]
    return {"found": found, "check": verify(detector).to_dict()}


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


def main(corpus: Path, python: str, scratch: Path) -> None:
    workspace = Workspace(corpus, scratch, 0, None, None)
    labels = json.loads((corpus / "coco/instances.json").read_text())
    labels["images"] = sorted(labels["images"], key=lambda image: image["id"])[:IMAGES]
    chosen = {image["id"] for image in labels["images"]}
    labels["annotations"] = [item for item in labels["annotations"] if item["image_id"] in chosen]
    photos = [load_image(corpus / "coco/images" / image["file_name"]) for image in labels["images"]]
    pictures = str(scratch / "pictures.npz")
    np.savez(pictures, *(Letterbox.fit(photo.shape[1::-1], SIZE, 32).resize(photo) for photo in photos))
    gains = [SIZE / max(photo.shape[:2]) for photo in photos]
    expected = detect(str(workspace.export("yolov5n", "onnx")), pictures)["found"]
    print(f"float32 on this machine: mAP {mean_average_precision(labels, gains, expected):.2f}")
    print("Runtime | File | Run on | mAP | Found again | Box, px | Score | Stored check")
    for target, precision, arithmetic in CASES:
        model = str(workspace.export("yolov5n", target, precision))
        command = [python, "-c", _CHILD, model, pictures, *filter(None, [arithmetic])]
        for place in ("this machine", "ARM"):
            run = json.loads(subprocess.check_output(command)) if place == "ARM" else detect(model, pictures)
            score, check = mean_average_precision(labels, gains, run["found"]), run["check"]
            verdict = f"{'passes' if check['passed'] else check['failures']}, {check['head_error']:.2g}"
            row = target, precision, place, f"{score:.2f}", *shifts(expected, run["found"]), verdict
            print(*row, sep=" | ", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="detsdk-bench-") as folder:
        main(Path(sys.argv[1]), sys.argv[2], Path(folder))
