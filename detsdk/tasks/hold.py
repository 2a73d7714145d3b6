"""Keeps a face covered in the frames around each sighting, where the model may have missed it."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from numbers import Real

import numpy as np

from detsdk.arrays import Array, Floats
from detsdk.errors import ImageError, OptionError
from detsdk.media.libraries import cv2
from detsdk.pipeline.nms import box_area
from detsdk.tasks.faces import blur_boxes, blurred_regions
from detsdk.tasks.video import Frame

USUAL_HOLD = 0.5
_LONGEST_HOLD = 10
_FOLLOWED_FOR = 10
"""A place that still looks as it did stays covered for this many holds."""
_MOST_BYTES = 10**9
_TRACKING_SIDE = 1280
_REPLACED_SHARE = 0.99
_LEAST_LIKENESS = 0.7
_POINTS = np.array([(0.5, 0.5), (0.3, 0.3), (0.7, 0.3), (0.3, 0.7), (0.7, 0.7)], np.float32)
_SAMPLES = np.stack(np.meshgrid(*[np.linspace(0.05, 0.95, 12, dtype=np.float32)] * 2), -1).reshape(-1, 2)
"""Both are places in a box, as shares of its sides: those that are tracked, and those that give its look."""


def check_hold(seconds: float) -> None:
    if not isinstance(seconds, Real) or not 0 <= seconds <= _LONGEST_HOLD:
        raise OptionError(f"hold must be from 0 to {_LONGEST_HOLD} seconds, not {seconds!r}.")


def blur_frames(frames: Iterable[Frame], hold: float) -> Generator[Frame, None, None]:
    """Each frame with its image blurred, where it has detections and where its neighbours' are held."""
    for frame, boxes in covered_boxes(frames, hold):
        yield replace(frame, image=blur_boxes(frame.image, boxes))


def covered_boxes(frames: Iterable[Frame], hold: float) -> Iterator[tuple[Frame, Floats]]:
    """Each frame with all the boxes to blur in it. Frames come out up to twice `hold` seconds late."""
    if not hold:
        yield from ((frame, frame.detections.xyxy) for frame in frames)
        return
    forwards = _Follower(hold)
    waiting: list[tuple[Frame, Array, Floats]] = []

    def release(count: int) -> Iterator[tuple[Frame, Floats]]:
        backwards = _Follower(hold)
        from_later = [backwards.step(frame, grey) for frame, grey, _ in reversed(waiting)][::-1]
        for later in from_later[:count]:
            frame, _, earlier = waiting.pop(0)
            yield frame, np.concatenate([frame.detections.xyxy, earlier, later])

    try:
        for frame in frames:
            grey = _small_grey(frame.image)
            waiting.append((frame, grey, forwards.step(frame, grey)))
            if len(waiting) * frame.image.nbytes > _MOST_BYTES:
                yield from release(len(waiting) // 2)
            elif frame.time - waiting[0][0].time >= 2 * hold:
                yield from release(sum(frame.time - each.time >= hold for each, _, _ in waiting))
    except (ImageError, KeyboardInterrupt):  # what has been read is still wanted
        yield from release(len(waiting))
        raise
    yield from release(len(waiting))


class _Follower:
    """Moves past sightings along with the picture. Time may run either way."""

    _boxes: Floats
    _seen_at: Array
    _looks: Array

    def __init__(self, hold: float) -> None:
        self._hold = hold
        self._grey: Array | None = None
        self._time = 0.0
        self._forget()

    def step(self, frame: Frame, grey: Array) -> Floats:
        """The boxes that are held in `frame`, besides its own."""
        scale, sightings = grey.shape[1] / frame.image.shape[1], frame.detections.xyxy
        if self._grey is None or self._grey.shape != grey.shape:
            self._forget()
        elif len(self._boxes):
            self._boxes = self._boxes + np.tile(_motion(self._grey, grey, self._boxes * scale) / scale, 2)
            age = np.abs(frame.time - self._seen_at)
            # However slow the frame rate, a sighting covers the next frame.
            is_recent = (age <= self._hold + 1e-6) | (self._seen_at == self._time)
            is_alike = _likeness(self._looks, _looks(grey, self._boxes * scale)) > _LEAST_LIKENESS
            is_held = is_recent | (is_alike & (age <= _FOLLOWED_FOR * self._hold))
            kept = np.flatnonzero(is_held)
            kept = kept[~_are_replaced(self._boxes[kept] * scale, sightings * scale, grey.shape)]
            self._boxes, self._seen_at, self._looks = (
                self._boxes[kept],
                self._seen_at[kept],
                self._looks[kept],
            )
        held = self._boxes
        self._boxes = np.concatenate([held, sightings])
        self._seen_at = np.append(self._seen_at, np.full(len(sightings), frame.time))
        self._looks = np.concatenate([self._looks, _looks(grey, sightings * scale)])
        self._grey, self._time = grey, frame.time
        return held

    def _forget(self) -> None:
        self._boxes = np.empty((0, 4), np.float32)
        self._seen_at = np.empty(0)
        self._looks = np.empty((0, len(_SAMPLES)), np.float32)


def _small_grey(image: Array) -> Array:
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    while max(grey.shape) > _TRACKING_SIDE:
        grey = cv2.pyrDown(grey)
    return cv2.blur(grey, (3, 3))


def _places(boxes: Array, shares: Array) -> Array:
    return boxes[:, None, :2] + shares * (boxes[:, None, 2:] - boxes[:, None, :2])


def _motion(before: Array, after: Array, boxes: Array) -> Floats:
    """(N, 2): the median optical flow of a few points in each box. A point that is lost counts as still."""
    corner = np.array(before.shape[::-1]) - 1
    points = np.clip(_places(boxes, _POINTS), 0, corner).astype(np.float32).reshape(-1, 1, 2)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, points, points.copy(), winSize=(15, 15), maxLevel=4
    )
    shifts = np.where(found[..., None] == 1, moved - points, 0)
    return np.median(shifts.reshape(len(boxes), -1, 2), axis=1).astype(np.float32)


def _looks(grey: Array, boxes: Array) -> Array:
    """A coarse grid of each box's brightness, with NaN outside the picture."""
    x, y = np.floor(_places(boxes, _SAMPLES)).astype(int).transpose(2, 0, 1)
    inside = (x >= 0) & (y >= 0) & (x < grey.shape[1]) & (y < grey.shape[0])
    return np.where(inside, grey[y * inside, x * inside], np.float32("nan"))


def _likeness(first: Array, second: Array) -> Array:
    """The correlation of each pair of rows, over the part that both have."""
    shared = ~np.isnan(first + second)
    count = np.maximum(shared.sum(axis=1, keepdims=True), 1)
    first, second = (np.where(shared, looks, 0) for looks in (first, second))
    first, second = ((looks - looks.sum(axis=1, keepdims=True) / count) * shared for looks in (first, second))
    spread = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) / np.maximum(spread, 1e-6)


def _are_replaced(held: Floats, sightings: Floats, shape: tuple[int, ...]) -> Array:
    """Whether newer boxes blur nearly all that each held one would, in a picture of `shape`. `held` is oldest first."""
    regions = blurred_regions(np.concatenate([held, sightings]))
    newest = np.zeros(shape, np.int32)
    for number, (left, top, right, bottom) in enumerate(regions.tolist(), 1):
        newest[top:bottom, left:right] = number
    own = np.bincount(newest[newest > 0], minlength=len(held) + 1)[1 : len(held) + 1]
    return own <= (1 - _REPLACED_SHARE) * box_area(regions[: len(held)].astype(np.float32))
