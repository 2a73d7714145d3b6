"""COCO mean average precision, through faster-coco-eval."""

from pathlib import Path
from typing import Any

import numpy as np

from detsdk.arrays import Size
from detsdk.detector import Detector
from detsdk.errors import LabelError
from detsdk.extras import require
from detsdk.files import PathLike
from detsdk.tasks.evaluation.labels import Label, read_labels
from detsdk.tasks.evaluation.score import Progress, Score, detect_all, on_square_canvas, protocol_of

PROTOCOL = {"confidence": 0.001, "iou": 0.65, "max_detections": 300, "multi_label": True}
"""The settings behind YOLOv5's published table."""

_CURVE_IOUS = (0.5, 0.75, 0.9)


def evaluate_coco(
    detector: Detector,
    images: PathLike,
    labels: PathLike,
    *,
    square: bool = True,
    workers: int = 1,
    progress: Progress | None = None,
    **options: Any,
) -> Score:
    """`labels` is a COCO JSON file or a folder of YOLO text files. `options` replace those of PROTOCOL."""
    library = require("faster_coco_eval", "eval")
    truth = read_labels(Path(images), Path(labels), detector.spec)
    options = PROTOCOL | options
    detector = on_square_canvas(detector) if square else detector
    listed, annotations, predictions = [], [], []
    results = detect_all(detector, list(truth), options, workers, progress)
    for image_id, ((found, size), (path, objects)) in enumerate(zip(results, truth.items(), strict=True), 1):
        if (
            objects
            and all(stated := objects[0].image_size)
            and not np.allclose(stated, size, rtol=0.01, atol=1)
        ):
            raise LabelError(
                f"{path} is {size[0]}x{size[1]}, but its labels are for {stated[0]}x{stated[1]}. "
                "It was resized or turned after labelling: give the original."
            )
        listed.append({"id": image_id, "width": size[0], "height": size[1]})
        annotations += [{"image_id": image_id, **_annotation(label, size)} for label in objects]
        boxes = np.concatenate([found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]], axis=1).tolist()
        predictions += [
            {"image_id": image_id, "category_id": class_id + 1, "bbox": box, "score": score}
            for class_id, box, score in zip(
                found.class_id.tolist(), boxes, found.confidence.tolist(), strict=True
            )
        ]

    protocol = protocol_of(detector, "COCO box AP, IoU 0.50 to 0.95", len(listed), options)
    if not predictions:
        return Score({"map": 0.0, "map50": 0.0}, protocol, {})
    dataset = {
        "images": listed,
        "annotations": [{"id": number, **item} for number, item in enumerate(annotations, 1)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(detector.spec.names, 1)],
    }
    ground = library.COCO(dataset)
    evaluator = library.COCOeval_faster(
        ground, ground.loadRes(predictions), "bbox", print_function=lambda *_: None
    )
    evaluator.run()
    points = {"map": 100 * float(evaluator.stats[0]), "map50": 100 * float(evaluator.stats[1])}
    return Score(points, protocol, _curves(evaluator))


def _annotation(label: Label, size: Size) -> dict[str, Any]:
    box = np.multiply(label.box, size * 2).tolist() if label.relative else list(label.box)
    area = box[2] * box[3] if label.area is None else label.area
    return {"category_id": label.class_id + 1, "bbox": box, "area": area, "iscrowd": int(label.crowd)}


def _curves(evaluator: Any) -> dict[str, Any]:
    """Averaged over the classes that have labels, for objects of all sizes."""
    precision = evaluator.eval["precision"][..., 0, -1]  # IoU, recall, class
    mean = precision[..., (precision >= 0).all(axis=(0, 1))].mean(axis=2)
    thresholds = np.round(evaluator.params.iouThrs, 2).tolist()
    return {f"IoU {iou}": (evaluator.params.recThrs, mean[thresholds.index(iou)]) for iou in _CURVE_IOUS}
