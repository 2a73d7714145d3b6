"""The two evaluations, as table cells."""

from typing import Any

from bench.workspace import Workspace
from detsdk import Detector, evaluate_coco, evaluate_wider

COCO_HEADINGS, WIDER_HEADINGS = ("COCO mAP", "mAP50"), ("WIDER easy", "medium", "hard")


def coco(workspace: Workspace, detector: Detector, **options: Any) -> list[str]:
    folder = workspace.corpus / "coco"
    score = evaluate_coco(detector, folder / "images", folder / "instances.json", **options)
    return [f"{points:.2f}" for points in score.points.values()]


def wider(workspace: Workspace, detector: Detector, **options: Any) -> list[str]:
    folder = workspace.corpus / "widerface"
    score = evaluate_wider(detector, folder / "images", folder / "ground_truth", **options)
    return [f"{points:.1f}" for points in score.points.values()]
