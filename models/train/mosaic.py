"""Builds batches: one canvas of square panels, cut into tiles, most of which are framed round one face."""

import math
import random
from collections.abc import Iterator

import cv2
import numpy as np

from . import effects
from .dataset import BOX, MIRRORED, POINTS, SCORE, TRUSTED, Photo
from .effects import log_uniform

PANEL = 416
ROWS, COLUMNS = 2, 3
# One panel for each entry: the longest side of a tile, then the least and greatest face height as a share
# of the tile's shorter side. Every batch so holds every face size, which keeps batch norm steady.
LAYOUTS = (
    (416, 0.55, 1.15),
    (416, 0.42, 0.9),
    (280, 0.4, 0.95),
    (220, 0.25, 0.8),
    (170, 0.2, 0.7),
    (125, 0.12, 0.55),
)
GENERATED_SHARE = 0.04
BACKGROUND_SHARE = 0.21
MOST_ENLARGEMENT = 2.5
SMALLEST_FACE = 7.0


class Mosaics:
    """An endless source of augmented batches."""

    def __init__(self, photos: list[Photo]) -> None:
        self._photos = photos
        faces = [(photo, face) for photo in photos for face in photo.faces if face[SCORE] >= TRUSTED]
        self._faces = sorted(faces, key=lambda pair: pair[1][3] - pair[1][1])
        self._heights = np.array([face[3] - face[1] for _, face in self._faces])

    def batch(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns uint8 images ``[1, H, W, 3]`` and the faces on each.

        The panels share a canvas so that large faces are not always beside the convolutions' zero
        padding, which the network would learn to measure them by.
        """
        image = np.empty((ROWS * PANEL, COLUMNS * PANEL, 3), np.uint8)
        faces = []
        for index, (limit, least, greatest) in enumerate(random.sample(LAYOUTS, len(LAYOUTS))):
            row, column = divmod(index, COLUMNS)
            for x, y, width, height in _split(column * PANEL, row * PANEL, PANEL, PANEL, limit):
                face_height = max(10.0, min(width, height) * log_uniform(least, greatest))
                tile, found = self._tile(width, height, face_height)
                image[y : y + height, x : x + width] = effects.recolour(effects.degrade(tile, face_height))
                found[:, :SCORE] += (x, y) * 7
                faces.append(found)
        return image[None], [np.concatenate(faces)]

    def _tile(self, width: int, height: int, face_height: float) -> tuple[np.ndarray, np.ndarray]:
        draw = random.random()
        if draw < GENERATED_SHARE:
            return effects.background(width, height), np.empty((0, SCORE + 1))

        photo, face = self._pick(face_height)
        scale = face_height / (face[3] - face[1])
        extent = np.array([width, height])

        if draw < GENERATED_SHARE + BACKGROUND_SHARE:
            # Backgrounds are enlarged as much as faces are; otherwise blur alone would mean "face".
            return self._background(width, height, scale if random.random() < 0.4 else log_uniform(0.5, 2.5))

        target = _random_position(extent, (face[2:4] - face[:2]) * scale * 0.8)
        tile, faces = _warp(photo, (face[:2] + face[2:4]) / 2, target, scale, _tilt(), width, height)
        if face_height > 50 and random.random() < 0.8:
            tile = _bend(tile, faces, face_height)
        if face_height > 20 and random.random() < 0.2:
            effects.occlude(tile, target, face_height, self._scrap())
        return tile, faces

    def _pick(self, face_height: float) -> tuple[Photo, np.ndarray]:
        """A face with enough detail for this height. The largest fifth are always eligible."""
        count = len(self._faces)
        first = min(int(np.searchsorted(self._heights, face_height / MOST_ENLARGEMENT)), count * 4 // 5)
        # The largest faces are there to teach landmarks, so they are the best labelled of a few.
        draws = [self._faces[random.randrange(first, count)] for _ in range(2 if face_height > 170 else 1)]
        return max(draws, key=lambda pair: pair[1][SCORE])

    def _background(self, width: int, height: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Any part of any photo, often turned right round or out of focus to make more of few photos."""
        photo = random.choice(self._photos)
        extent = np.array([width, height])
        source = _random_position(np.array(photo.pyramid[0].shape[1::-1]), extent / scale)
        turned, blurred = random.random() < 0.5, random.random() < 0.25
        angle = random.uniform(0, 360) if turned else _tilt()
        tile, faces = _warp(photo, source, extent / 2, scale, angle, width, height)
        if blurred:
            tile = effects.defocus(tile, round(log_uniform(3, 25)))
        if turned or blurred:
            faces[:, SCORE] = 0
        return tile, faces

    def _scrap(self) -> np.ndarray:
        """A small piece from the bottom of some photo, where faces are rare."""
        image = random.choice(self._photos).pyramid[0]
        x = random.randrange(max(1, image.shape[1] - 40))
        return image[-40:, x : x + 40]


def _split(x: int, y: int, width: int, height: int, limit: int) -> Iterator[tuple[int, int, int, int]]:
    if max(width, height) <= limit:
        yield x, y, width, height
    elif width > height or (width == height and random.random() < 0.5):
        cut = round(width * random.uniform(0.35, 0.65))
        yield from _split(x, y, cut, height, limit)
        yield from _split(x + cut, y, width - cut, height, limit)
    else:
        cut = round(height * random.uniform(0.35, 0.65))
        yield from _split(x, y, width, cut, limit)
        yield from _split(x, y + cut, width, height - cut, limit)


def _random_position(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The centre of a rectangle of size ``inner`` placed anywhere inside one of size ``outer``."""
    return outer / 2 + np.maximum(outer - inner, 0) * np.random.uniform(-0.5, 0.5, 2)


def _tilt() -> float:
    return random.gauss(0, 25 if random.random() < 0.2 else 9)


def _warp(
    photo: Photo,
    source: np.ndarray,
    target: np.ndarray,
    scale: float,
    degrees: float,
    width: int,
    height: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Scales, turns, stretches and perhaps mirrors a photo so that ``source`` lands on ``target``."""
    angle = math.radians(degrees)
    cos, sin = math.cos(angle), math.sin(angle)
    stretch = log_uniform(0.85, 1.18) * random.choice([-1, 1])
    linear = scale * np.array([[cos, -sin], [sin, cos]]) @ [[stretch, random.gauss(0, 0.05)], [0, 1]]
    shift = target - linear @ source

    level = min(max(0, math.floor(0.3 - math.log2(scale))), len(photo.pyramid) - 1)
    sampled = linear * 2**level
    # Labels measure from a pixel's corner and OpenCV from its middle.
    matrix = np.column_stack([sampled, shift + sampled.sum(1) / 2 - 0.5])
    fill = random.choice([[114] * 3, [0] * 3, effects.random_colour()])
    tile = cv2.warpAffine(photo.pyramid[level], matrix, (width, height), borderValue=fill)
    return tile, _move_faces(photo.faces, linear, shift, (width, height))


def _bend(tile: np.ndarray, faces: np.ndarray, face_height: float) -> np.ndarray:
    """Distorts a tile smoothly, and its landmarks in place, so that few faces give many proportions."""
    height, width = tile.shape[:2]
    knots = [2 + round(side / (0.35 * face_height)) for side in (height, width)]
    coarse = np.random.normal(0, 0.032 * face_height, (*knots, 2)).astype(np.float32)
    flow = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    # The flow says where each new pixel comes from, so a landmark's new place is found by iteration.
    moved = points = faces[:, POINTS].reshape(-1, 2)
    for _ in range(3):
        x, y = np.clip(moved, 0, (width - 1, height - 1)).astype(int).T
        moved = points - flow[y, x]
    faces[:, POINTS] = moved.reshape(-1, 10)
    flow[..., 0] += np.arange(width, dtype=np.float32)
    flow[..., 1] += np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(tile, flow[..., 0], flow[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _move_faces(
    faces: np.ndarray, linear: np.ndarray, shift: np.ndarray, extent: tuple[int, int]
) -> np.ndarray:
    """Transforms labels. Faces that end up tiny or mostly outside the tile lose their score."""
    centres = (faces[:, :2] + faces[:, 2:4]) / 2 @ linear.T + shift
    # The box of the turned ellipse: that of the turned corners would grow too much.
    sizes = np.sqrt((faces[:, 2:4] - faces[:, :2]) ** 2 @ (linear**2).T)
    low, high = np.maximum(centres - sizes / 2, 0), np.minimum(centres + sizes / 2, extent)
    visible = np.maximum(high - low, 0).prod(1) / np.maximum(sizes.prod(1), 1e-6)
    points = faces[:, POINTS].reshape(-1, 5, 2) @ linear.T + shift
    if np.linalg.det(linear) < 0:
        points = points[:, MIRRORED]

    moved = np.empty_like(faces)
    moved[:, BOX] = np.hstack([low, high])
    moved[:, POINTS] = points.reshape(-1, 10)
    moved[:, SCORE] = faces[:, SCORE] * ((visible > 0.6) & (sizes[:, 1] >= SMALLEST_FACE))
    return moved[visible > 0.25]
