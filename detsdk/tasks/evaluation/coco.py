"""COCO mean average precision, through faster-coco-eval."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from detsdk.arrays import Size
from detsdk.detector import Detector
from detsdk.errors import LabelError
from detsdk.extras import require
from detsdk.files import PathLike
from detsdk.options import TiledOptions, checked_options
from detsdk.pipeline.select import Selection
from detsdk.tasks.evaluation.ground_truth import GroundTruth, Label
from detsdk.tasks.evaluation.labels import read_labels
from detsdk.tasks.evaluation.score import Progress, Score, detect_all, on_square_canvas, protocol_of

log = logging.getLogger("detsdk")

PROTOCOL = {"confidence": 0.001, "iou": 0.65, "max_detections": 300, "multi_label": True}
"""The settings behind YOLOv5's published table."""

_SCORED_PER_CLASS = 100  # in each image, by COCO's rules
_BOXES_PER_OBJECT = 3  # false boxes count towards a cap too, so one that only equals the objects cuts some
_CURVE_IOUS = (0.5, 0.75, 0.9)


@checked_options
def evaluate_coco(
    detector: Detector,
    images: PathLike,
    labels: PathLike,
    *,
    square: bool = True,
    workers: int = 1,
    progress: Progress | None = None,
    **options: Unpack[TiledOptions],
) -> Score:
    """COCO mean average precision.

    Args:
        detector: The model to score.
        images: The folder of pictures.
        labels: A COCO JSON file, or a folder of YOLO text files.
        square: Run on a square canvas, as upstream scores its exports. Otherwise the smallest one is used.
        workers: Processes to spread the pictures over.
        progress: Wraps the results as they come, as tqdm does.
        **options: Those of `detect`, and `tile`, in place of the protocol's.
    """
    library = require("faster_coco_eval", "eval")
    truth = read_labels(Path(images), Path(labels), detector.spec)
    most_boxes, scored_per_class = _caps(truth, options.get("max_detections"))
    chosen: dict[str, Any] = {**PROTOCOL, **options} | {"max_detections": most_boxes}
    detector = on_square_canvas(detector) if square else detector
    listed, annotations, predictions = [], [], []
    results = zip(
        detect_all(detector, list(truth.objects), chosen, workers, progress),
        truth.objects.items(),
        strict=True,
    )
    for image_id, ((found, size), (path, objects)) in enumerate(results, 1):
        stated = truth.sizes.get(path, size)
        if objects and not np.allclose(stated, size, rtol=0.01, atol=1):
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

    facts = {
        **chosen,
        "scored_per_class": scored_per_class,
        "objects": sum(not item["iscrowd"] for item in annotations),
        "background_images": sum(not objects for objects in truth.objects.values()),
        "absent_images": len(truth.absent),
    }
    protocol = protocol_of(detector, "COCO box AP, IoU 0.50 to 0.95", len(listed), facts)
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
    evaluator.params.maxDets = [scored_per_class]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]  # by IoU, recall and class, for objects of all sizes
    mean = precision[..., (precision >= 0).all(axis=(0, 1))].mean(axis=2)  # of the classes that have labels
    by_iou = dict(zip(np.round(evaluator.params.iouThrs, 2).tolist(), mean, strict=True))
    points = {"map": 100 * float(mean.mean()), "map50": 100 * float(by_iou[0.5].mean())}
    curves = {f"IoU {iou}": (evaluator.params.recThrs, by_iou[iou]) for iou in _CURVE_IOUS}
    return Score(points, protocol, curves)


def _caps(truth: GroundTruth, asked: int | None) -> tuple[int, int]:
    """How many boxes of an image are kept, and how many of one class are scored. Both grow for crowds."""
    counts = [Counter(label.class_id for label in objects) for objects in truth.objects.values()]
    most = max(count.total() for count in counts)
    most_of_a_class = max(number for count in counts for number in count.values())
    if asked is None:
        kept = max(int(PROTOCOL["max_detections"]), _BOXES_PER_OBJECT * most)
    elif (kept := int(Selection(max_detections=asked).max_detections)) < most:
        log.warning("max_detections=%d cannot find all %d objects of the fullest image.", kept, most)
    return kept, min(kept, max(_SCORED_PER_CLASS, _BOXES_PER_OBJECT * most_of_a_class))


def _annotation(label: Label, size: Size) -> dict[str, Any]:
    box = np.multiply(label.box, size * 2).tolist() if label.relative else list(label.box)
    return {
        "category_id": label.class_id + 1,
        "bbox": box,
        "area": box[2] * box[3],
        "iscrowd": int(label.crowd),
    }
