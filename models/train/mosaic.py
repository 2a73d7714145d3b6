"""Builds batches: square canvases cut into tiles, most of which are framed round one face."""

import math
import random
from collections.abc import Iterator

import cv2
import numpy as np

from . import effects
from .dataset import BOX, POINTS, SCORE, TRUSTED, Photo
from .effects import log_uniform

CANVAS = 480
# One canvas for each row: the longest side of a tile, then the least and greatest face height as a share
# of the tile's shorter side. Every batch so holds every face size, which keeps batch norm steady.
LAYOUTS = ((480, 0.42, 1.0), (330, 0.35, 0.95), (200, 0.22, 0.8), (130, 0.12, 0.7))
GENERATED_SHARE = 0.03
BACKGROUND_SHARE = 0.22
MOST_ENLARGEMENT = 4.0
SMALLEST_FACE = 7.0
_MIRRORED = [1, 0, 2, 4, 3]


class Mosaics:
    """An endless source of augmented batches."""

    def __init__(self, photos: list[Photo]) -> None:
        self._photos = photos
        faces = [(photo, face) for photo in photos for face in photo.faces if face[SCORE] >= TRUSTED]
        self._faces = sorted(faces, key=lambda pair: pair[1][3] - pair[1][1])
        self._heights = np.array([face[3] - face[1] for _, face in self._faces])

    def batch(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns uint8 images ``[N, H, W, 3]`` and the faces on each."""
        images = np.empty((len(LAYOUTS), CANVAS, CANVAS, 3), np.uint8)
        labels = []
        for image, (limit, least, greatest) in zip(images, LAYOUTS, strict=True):
            faces = []
            for x, y, width, height in _split(0, 0, CANVAS, CANVAS, limit):
                face_height = max(10.0, min(width, height) * log_uniform(least, greatest))
                tile, found = self._tile(width, height, face_height)
                image[y : y + height, x : x + width] = effects.recolour(effects.degrade(tile, face_height))
                found[:, :SCORE] += (x, y) * 7
                faces.append(found)
            labels.append(np.concatenate(faces))
        return images, labels

    def _tile(self, width: int, height: int, face_height: float) -> tuple[np.ndarray, np.ndarray]:
        draw = random.random()
        if draw < GENERATED_SHARE:
            return effects.background(width, height), np.empty((0, SCORE + 1))

        # However large the target, the largest tenth of the faces stay eligible.
        first = int(np.searchsorted(self._heights, face_height / MOST_ENLARGEMENT))
        photo, face = self._faces[random.randrange(min(first, len(self._faces) * 9 // 10), len(self._faces))]
        scale = face_height / (face[3] - face[1])
        extent = np.array([width, height])

        if draw < GENERATED_SHARE + BACKGROUND_SHARE:
            # Backgrounds are enlarged as much as faces are; otherwise blur alone would mean "face".
            photo = random.choice(self._photos)
            scale = scale if random.random() < 0.5 else log_uniform(0.5, 2.0)
            source = _random_position(np.array(photo.pyramid[0].shape[1::-1]), extent / scale)
            return _warp(photo, source, extent / 2, scale, width, height)

        target = _random_position(extent, (face[2:4] - face[:2]) * scale * 0.8)
        tile, faces = _warp(photo, (face[:2] + face[2:4]) / 2, target, scale, width, height)
        if face_height > 20 and random.random() < 0.3:
            effects.occlude(tile, target, face_height, self._scrap())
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


def _warp(
    photo: Photo, source: np.ndarray, target: np.ndarray, scale: float, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """Scales, turns, stretches and perhaps mirrors a photo so that ``source`` lands on ``target``."""
    angle = math.radians(random.gauss(0, 25 if random.random() < 0.2 else 9))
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
        points = points[:, _MIRRORED]

    moved = np.empty_like(faces)
    moved[:, BOX] = np.hstack([low, high])
    moved[:, POINTS] = points.reshape(-1, 10)
    moved[:, SCORE] = faces[:, SCORE] * ((visible > 0.6) & (sizes[:, 1] >= SMALLEST_FACE))
    return moved[visible > 0.25]
