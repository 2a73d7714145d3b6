"""`detect_tiled`: small objects in large images."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from detsdk.arrays import Size
from detsdk.detections import Detections
from detsdk.detector import Detector
from detsdk.errors import OptionError
from detsdk.media.image import ImageLike, load_image
from detsdk.pipeline.nms import suppress
from detsdk.pipeline.select import Selection

_SMALLEST_TILE = 64
_MOST_OVERLAP = 0.75
_GROWTH = 4  # an object too large for the overlap is still large enough in a tile four times the size
_EDGE_SHARE = 0.005


def detect_function(
    detector: Detector, tile: int | None = None, **options: Any
) -> Callable[[Any], Detections]:
    """`detect`, or `detect_tiled` if `tile` is given, with options that have been checked."""
    known = asdict(Selection())
    if unknown := options.keys() - known.keys():
        raise OptionError(f"There is no option {min(unknown)!r}. Choose among: {', '.join(known)}, tile.")
    selection = Selection(**options)
    selection.class_ids(detector.spec.names)
    if tile is None:
        return partial(detector.detect, **asdict(selection))
    return partial(detect_tiled, detector, tile=tile, **asdict(selection))


def detect_tiled(
    detector: Detector, image: ImageLike, tile: int | None = None, overlap: float = 0.2, **options: Any
) -> Detections:
    """Detect on overlapping tiles, on ever larger ones and on the whole image, and merge the results.

    `tile` is a side in image pixels: by default the model's, so that nothing is shrunk, and a smaller one
    enlarges. A box that touches a cut is dropped, because another tile holds that object whole.
    `options` are those of `detect`.
    """
    if tile is None:
        tile = detector.size if isinstance(detector.size, int) else max(detector.size)
    if not isinstance(tile, Integral) or tile < _SMALLEST_TILE or not 0 < overlap <= _MOST_OVERLAP:
        raise OptionError(
            f"tile must be {_SMALLEST_TILE} pixels or more and overlap above 0 and up to {_MOST_OVERLAP}, "
            f"not {tile!r} and {overlap!r}."
        )
    selection, pixels = Selection(**options), load_image(image)
    height, width = pixels.shape[:2]
    parts = []
    for (left, top, right, bottom), smallest in _windows((width, height), int(tile), overlap):
        found = detector.detect(pixels[top:bottom, left:right], **asdict(selection))
        corner = np.array([left, top], np.float32)
        boxes = found.xyxy + np.tile(corner, 2)
        landmarks = None if found.landmarks is None else found.landmarks + corner
        is_cut = np.array([left > 0, top > 0, right < width, bottom < height])
        touches = np.abs(boxes - (left, top, right, bottom)) < _EDGE_SHARE * max(right - left, bottom - top)
        wanted = ~(touches & is_cut).any(axis=1) & ((boxes[:, 2:] - boxes[:, :2]).max(axis=1) >= smallest)
        parts.append(replace(found, xyxy=boxes, landmarks=landmarks)[wanted])

    columns = ("xyxy", "confidence", "class_id", *(["landmarks"] if detector.spec.landmarks else []))
    merged = replace(
        parts[0], **{name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    )
    groups = None if selection.agnostic else merged.class_id
    return merged[suppress(merged.xyxy, merged.confidence, groups, selection.iou, selection.max_detections)]


def _windows(size: Size, tile: int, overlap: float) -> Iterator[tuple[tuple[int, int, int, int], float]]:
    """Each with the least box to take from it: a finer tile holds smaller objects whole, and sees them better."""
    smallest = 0.0
    while tile < max(size):
        for top in _starts(size[1], tile, overlap):
            for left in _starts(size[0], tile, overlap):
                yield (left, top, min(left + tile, size[0]), min(top + tile, size[1])), smallest
        smallest = tile * (overlap - 2 * _EDGE_SHARE)
        tile *= _GROWTH
    yield (0, 0, *size), smallest


def _starts(side: int, tile: int, overlap: float) -> list[int]:
    """Evenly spread, so that the last tile is a whole one."""
    spare = max(0, side - tile)
    return np.linspace(0, spare, math.ceil(spare / (tile * (1 - overlap))) + 1).round().astype(int).tolist()
