"""Compares two loaded models on the same canvas: every head value, then the detections."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from detsdk.arrays import Array, Floats
from detsdk.detections import Detections
from detsdk.errors import OptionError
from detsdk.formats import format_of
from detsdk.media.image import load_image
from detsdk.pipeline.generated import generated_scene
from detsdk.pipeline.letterbox import Letterbox, round_up
from detsdk.pipeline.nms import box_iou
from detsdk.runner import Runner
from detsdk.verification.agreement import Agreement
from detsdk.verification.head_table import compare_heads, head_table
from detsdk.verification.tolerances import HALF_SUMS, TOLERANCES, Tolerance, loosest

_USUAL_CONFIDENCE = 0.25
_FEWEST_CANDIDATES = 10
_SAME_OBJECT_IOU = 0.5
_RARE = 0.1
_FIRST_SEED = 100  # away from the pictures that identified the model


def compare(
    reference: Runner, other: Runner, images: Sequence[Path] = (), precision: str | None = None
) -> Agreement:
    """With no `images`, generated ones are used. The tolerance is that of `precision`, or of the coarser model."""
    precision = precision or loosest(held_to(reference), held_to(other))
    reference, other = _on_one_canvas(reference, other)
    if reference.size != other.size:
        raise OptionError(
            f"{reference.path.name} is fixed at {reference.size} and {other.path.name} at {other.size}. They see "
            "different pixels, so no tolerance could tell a fault from that. Compare each with its source instead."
        )
    tolerance = TOLERANCES[precision]
    agreement = Agreement(str(other.runtime), reference.path.name, precision, generated_images=not images)
    counts, other_counts = ((len(item.spec.names), item.spec.landmarks) for item in (reference, other))
    if counts != other_counts:
        agreement.failures.append(
            f"The models' numbers of classes and landmarks differ: {counts} and {other_counts}."
        )
        return agreement

    averages = []
    straying: list[int] = []
    for image in map(load_image, images) if images else _generated(reference):
        agreement.images += 1
        (tensor, letterbox), (other_tensor, other_letterbox) = (
            reference.preprocess(image),
            other.preprocess(image),
        )
        expected, scores = head_table(reference.forward(tensor), reference.spec, letterbox.canvas)
        found, _ = head_table(other.forward(other_tensor), other.spec, other_letterbox.canvas)
        if expected and [level.shape for level in expected] == [level.shape for level in found]:
            tables, alone = (expected, found), replace(agreement, failures=[])
            compare_heads(*tables, reference.spec, replace(tolerance, size=np.inf), alone)
            agreement.record("head_error", alone.head_error or 0)
            agreement.failures = agreement.failures or alone.failures
            straying += [agreement.images - 1] * (not alone.passed)
            averages.append([[level.mean(axis=1, keepdims=True) for level in table] for table in tables])
        _compare_detections(reference, other, image, _confidence(scores), tolerance, agreement)

    if straying:
        agreement.failures.insert(0, _straying_summary(straying, agreement.images, images, precision))
    if len(straying) < len(averages):
        # Sizes are judged over all images: at 8 bits, an anchor that sees nothing in one can drift far there.
        first, second = (
            [np.mean(level, axis=0) for level in zip(*model, strict=True)]
            for model in zip(*averages, strict=True)
        )
        overall = replace(agreement, failures=[])
        compare_heads(first, second, reference.spec, tolerance, overall)
        agreement.failures += [
            f"{failure} That is its average over all images." for failure in overall.failures
        ]
    if not agreement.detections:
        agreement.failures.append("Neither model reacts to the images, which proves nothing. Give real ones.")
    elif agreement.matched < tolerance.matched * agreement.detections:
        missing = agreement.detections - agreement.matched
        agreement.failures.append(
            f"{missing} of {agreement.detections} detections have no match within tolerance."
        )
    return agreement


def _straying_summary(straying: Sequence[int], count: int, images: Sequence[Path], precision: str) -> str:
    """A fault shows on nearly all images, and a value beyond the calibrated range on a few."""
    summary = f"The heads stray on {len(straying)} of {count} images"
    if not images:
        return f"{summary}."
    is_rare = precision == "int8" and len(straying) <= _RARE * count
    advice = " One is enough to fail. Calibrate on more pictures like it, or use `detsdk eval` to see what it costs."
    return f"{summary}, first on {images[straying[0]].name}.{advice * is_rare}"


def precision_of(detector: Runner) -> str:
    """Files that a later tool quantises run at the precision asked of them, whatever they are meant for."""
    asked = detector.runtime.precision
    return asked if format_of(detector.path).stores_float else loosest(asked, detector.spec.precision)


def held_to(detector: Runner) -> str:
    """The name of its tolerance. Sums in float16 stray several times as far as weights in float16 do."""
    return loosest(precision_of(detector), HALF_SUMS if detector.backend.sums_in_half else "fp32")


def _on_one_canvas(reference: Runner, other: Runner) -> tuple[Runner, Runner]:
    size = other.spec.size or reference.spec.size or other.size
    first, second = (item if item.spec.size else item.with_size(size) for item in (reference, other))
    return first, second


def _generated(detector: Runner) -> Iterator[Array]:
    size = detector.size
    if isinstance(size, int):
        short = round_up(size * 9 // 16, detector.spec.alignment)
        sizes = [(size, size), (size, short), (short, size)]
    else:
        sizes = [size] * 3
    return (generated_scene(canvas, seed) for seed, canvas in enumerate(sizes, _FIRST_SEED))


def _confidence(scores: Floats) -> float:
    """The usual threshold, lowered until something passes it: two empty results prove nothing."""
    best = np.sort(np.nan_to_num(scores))[-_FEWEST_CANDIDATES:]
    return float(np.clip(best[0] * 0.99, 0, _USUAL_CONFIDENCE))


def _compare_detections(
    reference: Runner,
    other: Runner,
    image: Array,
    confidence: float,
    tolerance: Tolerance,
    agreement: Agreement,
) -> None:
    """Each model's detections are looked for among the other's candidates before NMS.

    A difference of one rounding error can change which of two near-equal boxes NMS keeps.
    """
    letterbox = Letterbox.for_image(image, reference.size, reference.spec)
    gain = max(letterbox.inner) / max(letterbox.source)
    for asked, searched in ((reference, other), (other, reference)):
        candidates = searched.detect(
            image, confidence / 2, iou=1, max_detections=sys.maxsize, multi_label=True
        )
        for detection in asked.detect(image, confidence, max_detections=100):
            # Overlap says nothing about a box that is thinner than a pixel, or lies in the padding.
            if (gain * (detection.xyxy[0, 2:] - detection.xyxy[0, :2]) >= 1).all():
                agreement.detections += 1
                agreement.matched += _is_matched(detection, candidates, gain, tolerance, agreement)


def _is_matched(
    detection: Detections, candidates: Detections, gain: float, tolerance: Tolerance, agreement: Agreement
) -> bool:
    overlapping = box_iou(detection.xyxy, candidates.xyxy)[0] >= _SAME_OBJECT_IOU
    near = candidates[overlapping & (candidates.class_id == detection.class_id)]
    if not len(near):
        return False
    errors = {
        "box_error": gain * np.abs(near.xyxy - detection.xyxy).max(axis=1),
        "score_error": np.abs(near.confidence - detection.confidence),
    }
    if near.landmarks is not None and detection.landmarks is not None:
        errors["landmark_error"] = gain * np.abs(near.landmarks - detection.landmarks).max(axis=(1, 2))
    # A score difference of 0.01 weighs as much as a pixel.
    closest = np.argmin(sum(error * (100 if name == "score_error" else 1) for name, error in errors.items()))
    side = gain * (detection.xyxy[0, 2:] - detection.xyxy[0, :2]).max()
    within = True
    for name, error in errors.items():
        agreement.record(name, error[closest])
        limit = tolerance.score if name == "score_error" else tolerance.pixels + tolerance.size_share * side
        within &= bool(error[closest] <= limit)
    return within
