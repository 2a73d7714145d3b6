"""Cuts each object out of its picture: aligned if it has five landmarks, and otherwise as its box."""

import numpy as np

from detsdk.arrays import Array, Size
from detsdk.detections import Detections
from detsdk.media.libraries import cv2
from detsdk.tasks.faces import ARCFACE_SIDE, ARCFACE_TEMPLATE, align_faces, crop_sides


def is_aligned(landmarks: int) -> bool:
    return landmarks == len(ARCFACE_TEMPLATE)


def cut_out(image: Array, found: Detections, size: int | Size | None) -> list[Array]:
    """Without a `size`, a face is 112 pixels square, and a box keeps the pixels that it has."""
    if found.landmarks is not None and is_aligned(found.landmarks.shape[1]):
        return list(align_faces(image, found, size or ARCFACE_SIDE))
    last = np.array(image.shape[1::-1]) - 1
    starts = np.clip(np.floor(found.xyxy[:, :2]), 0, last).astype(int)
    ends = np.maximum(np.ceil(found.xyxy[:, 2:]).astype(int), starts + 1)
    crops = [image[top:bottom, left:right] for (left, top), (right, bottom) in zip(starts, ends, strict=True)]
    return crops if size is None else [_fitted(crop, crop_sides(size)) for crop in crops]


def _fitted(crop: Array, size: Size) -> Array:
    """Centred on black, so that it keeps its shape."""
    sides = np.array(crop.shape[1::-1])
    scale = (size / sides).min()
    width, height = np.maximum(np.rint(sides * scale), 1).astype(int).tolist()
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    canvas = np.zeros((size[1], size[0], 3), np.uint8)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    canvas[top : top + height, left : left + width] = cv2.resize(crop, (width, height), interpolation=method)
    return canvas
