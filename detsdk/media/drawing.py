"""Draws boxes, labels and landmarks, with strokes and text scaled to the picture."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from detsdk.arrays import Array, Floats, Indices
from detsdk.errors import ImageError

Colour = tuple[int, int, int]
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_RATIO = 0.618034  # hue steps of this size keep neighbouring classes far apart
_LANDMARK_COLOURS = ((255, 200, 0), (80, 80, 255), (0, 230, 255), (255, 100, 220), (120, 255, 120))
_SUBPIXEL_BITS = 4


def annotate(
    image: Array, boxes: Floats, class_ids: Indices, labels: Sequence[str], landmarks: Floats | None
) -> Array:
    picture = _bgr_copy(image)
    unit = max(1.0, float(np.sqrt(picture.shape[0] * picture.shape[1])) / 500)
    # Worst first, so that the best detections end up on top.
    for row in reversed(range(len(boxes))):
        left, top, right, bottom = (round(float(side)) for side in boxes[row])
        extent = max(right - left, bottom - top)
        stroke = max(1, round(min(2 * unit, extent / 20)))
        colour = _class_colour(int(class_ids[row]))
        cv2.rectangle(picture, (left, top), (right, bottom), colour, stroke, cv2.LINE_AA)
        if landmarks is not None:
            _draw_points(picture, landmarks[row], radius=min(3 * unit, max(0.8, extent / 45)))
        # In a crowd of tiny boxes, labels would hide the picture.
        if extent >= 24 * unit or len(boxes) <= 10:
            _draw_label(picture, labels[row], (left - stroke // 2, top), colour, unit)
    return picture


def _bgr_copy(image: Array) -> Array:
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.ndim not in (2, 3):
        raise ImageError("Drawing needs a uint8 array. Read the picture with detsdk.load_image first.")
    planes = np.atleast_3d(image)
    return np.array(planes[..., :3] if planes.shape[2] >= 3 else planes[..., :1].repeat(3, 2), order="C")


def _class_colour(class_id: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.42 + class_id * _GOLDEN_RATIO) % 1, 0.7, 0.95)
    return round(blue * 255), round(green * 255), round(red * 255)


def _draw_points(picture: Array, points: Floats, radius: float) -> None:
    scale = 1 << _SUBPIXEL_BITS
    height, width = picture.shape[:2]
    for index, (x, y) in enumerate(points.tolist()):
        if 0 <= x < width and 0 <= y < height:
            colour = _LANDMARK_COLOURS[index % len(_LANDMARK_COLOURS)]
            centre = (round(x * scale), round(y * scale))
            cv2.circle(picture, centre, round(radius * scale), colour, -1, cv2.LINE_AA, _SUBPIXEL_BITS)


def _draw_label(picture: Array, text: str, corner: tuple[int, int], colour: Colour, unit: float) -> None:
    text = text.encode(errors="replace").decode()  # OpenCV crashes on lone surrogates
    scale, weight, margin = 0.45 * unit, max(1, round(unit * 0.8)), round(3 * unit)
    (text_width, text_height), _ = cv2.getTextSize(text, _FONT, scale, weight)
    width, height = text_width + 2 * margin, text_height + 2 * margin
    left = max(0, min(corner[0], picture.shape[1] - width))
    top = corner[1] - height if corner[1] >= height else corner[1]
    cv2.rectangle(picture, (left, top), (left + width, top + height), colour, -1)
    origin = (left + margin, top + height - margin - weight)
    cv2.putText(picture, text, origin, _FONT, scale, (20, 20, 20), weight, cv2.LINE_AA)
