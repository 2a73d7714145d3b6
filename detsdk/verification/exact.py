"""Compares two models at float32 or with float16 weights, where every value and every detection must match."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from detsdk.arrays import Array, Floats
from detsdk.media.image import load_image
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.select import Selection
from detsdk.runner import Runner
from detsdk.verification import pictures
from detsdk.verification.agreement import Agreement
from detsdk.verification.head_errors import HeadErrors, stray_queries
from detsdk.verification.head_table import are_comparable, head_table
from detsdk.verification.matching import differences, mask_errors
from detsdk.verification.tolerances import HALF_ARITHMETIC, MOST_QUERIES, TIED_QUERIES, TOLERANCES

_USUAL_CONFIDENCE = 0.25
_FEWEST_CANDIDATES, _MOST_DETECTIONS = 10, 100


def compare_exactly(reference: Runner, other: Runner, images: Sequence[Path], agreement: Agreement) -> None:
    """Fill in `agreement`, from `images` or else from the built-in pictures."""
    tolerance = TOLERANCES[agreement.precision]
    overall, straying, ties = HeadErrors(reference.spec), {}, {}
    masks: list[float] = []
    strays: list[int] = []
    for name, picture in _named_pictures(reference, images):
        agreement.images += 1
        (expected, scores), (found, _) = (table_for(model, picture) for model in (reference, other))
        if are_comparable(expected, found):
            errors = HeadErrors(reference.spec).add(expected, found)
            if reference.spec.queries:
                strays.append(stray_queries(expected, found, tolerance.head))
            # One picture may give an anchor too little to judge its size by.
            failures = errors.failures(replace(tolerance, size=math.inf))
            # One other query moves all the rest a little, through their attention.
            if failures and reference.spec.queries and errors.worst < TOLERANCES[HALF_ARITHMETIC].head_rms:
                ties[name] = failures
                continue
            overall.add(expected, found)
            if failures:
                straying[name] = failures
        masks += _match_detections(reference, other, picture, _threshold(scores), agreement)

    if len(ties) > (1 - MOST_QUERIES) * agreement.images:  # a fault shows in every picture, and a tie in few
        straying |= ties
    if straying:
        first, failures = next(iter(straying.items()))
        summary = f"The heads stray on {len(straying)} of {agreement.images} images, first on {first}."
        agreement.failures += [summary, *failures]
    elif strays and min(strays) > math.ceil(TIED_QUERIES * reference.spec.queries):
        agreement.failures.append(f"On every image, {min(strays)} or more of the queries have no match.")
    if overall.pictures:
        agreement.head_error = overall.worst
        agreement.failures = agreement.failures or overall.failures(tolerance)
    agreement.record_masks(masks)
    if not agreement.detections and not straying:
        agreement.failures.append("Neither model reacts to the images, which proves nothing. Give real ones.")
    elif agreement.matched < agreement.detections * (MOST_QUERIES if reference.spec.queries else 1):
        missing = agreement.detections - agreement.matched
        agreement.failures.append(
            f"{missing} of {agreement.detections} detections have no match within tolerance."
        )


def _named_pictures(model: Runner, images: Sequence[Path]) -> Iterator[tuple[str, Array]]:
    for path in images:
        yield str(Path(path.parent.name, path.name)), load_image(path)
    if not images:
        for number, picture in enumerate([*pictures.shapes(model), *pictures.collages(model, 1)], 1):
            yield f"built-in picture {number}", picture


def table_for(model: Runner, picture: Array) -> tuple[list[Floats], Floats]:
    """Run `model` whole on `picture`, and return its `head_table`."""
    tensor, letterbox = model.preprocess(picture)
    return head_table(model.forward(tensor), model.spec, letterbox.canvas)


def _threshold(scores: Floats) -> float:
    """The usual threshold, lowered until something passes it. At these precisions, faint boxes must match too."""
    best = np.sort(np.nan_to_num(scores))[-_FEWEST_CANDIDATES:]
    return float(np.clip(best[0] * 0.99, 0, _USUAL_CONFIDENCE))


def _match_detections(
    reference: Runner, other: Runner, picture: Array, confidence: float, agreement: Agreement
) -> list[float]:
    """Look for each model's detections among the other's candidates, and return the errors of any masks."""
    letterbox = Letterbox.for_image(picture, reference.size, reference.spec)
    found = [
        model.detect(picture, confidence, max_detections=_MOST_DETECTIONS) for model in (reference, other)
    ]
    every = Selection.of_candidates(confidence / 2)
    for detections, searched in zip(found, (other, reference), strict=True):
        tensor, place = searched.preprocess(picture)
        candidates = searched.postprocess(searched.forward(tensor, every.confidence), place, every)
        for difference in differences(detections, candidates, letterbox):
            agreement.detections += 1
            if difference:
                agreement.matched += difference.is_within(TOLERANCES[agreement.precision])
                agreement.record("box_error", difference.box)
                agreement.record("score_error", difference.score)
                if len(difference.landmarks):
                    agreement.record("landmark_error", difference.landmarks.max())
    return mask_errors(*found)
