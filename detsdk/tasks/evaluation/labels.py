"""Reads ground truth from COCO JSON or YOLO text."""

import logging
from pathlib import Path

from detsdk.errors import LabelError
from detsdk.spec import ModelSpec
from detsdk.tasks.evaluation.coco_labels import read_coco
from detsdk.tasks.evaluation.ground_truth import GroundTruth, some_of
from detsdk.tasks.evaluation.yolo_labels import read_yolo

log = logging.getLogger("detsdk")


def read_labels(images: Path, labels: Path, spec: ModelSpec) -> GroundTruth:
    """Over the images that are present, so that a subset can be scored against all the labels."""
    truth = read_yolo(images, labels, spec) if labels.is_dir() else read_coco(images, labels, spec.names)
    if all(label.crowd for objects in truth.objects.values() for label in objects):
        raise LabelError(f"{labels} labels no object in any image of {images}. Check both paths.")
    if truth.absent:
        log.warning(
            "%s has no image for %s, so the score leaves those labels out.", images, some_of(truth.absent)
        )
    return truth
