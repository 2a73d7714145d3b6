"""Improves the labelled landmarks, which one pass of YuNet gets wrong by about a tenth of the eye distance.

Much of that averages out over many views of a face. Eyes and mouth corners are then drawn towards the
dark spots that they are.
"""

import random
from pathlib import Path

import cv2
import numpy as np

from .dataset import MIRRORED, POINTS, SCORE, TRUSTED, Photo

VIEWS = 16
SIDE = 160
SMALLEST_FACE = 30  # smaller ones are too blurred, once enlarged, to gain anything
DARK_POINTS = (0, 1, 3, 4)  # not the nose, which its nostrils would pull down
# As shares of the face's height: the size of a dark spot, of its surroundings, and how far to look for it.
SPOT, SURROUNDINGS, REACH = 0.01, 0.05, 0.025


def refine_landmarks(photos: list[Photo], yunet: Path) -> None:
    """Changes the faces in place. One that is missed in half of its views keeps its label."""
    labeller = cv2.FaceDetectorYN.create(str(yunet), "", (SIDE, SIDE), 0.6)
    views = random.Random(0)
    for photo in photos:
        image = cv2.cvtColor(photo.pyramid[0], cv2.COLOR_RGB2BGR)
        for face in photo.faces:
            if face[SCORE] >= TRUSTED and face[3] - face[1] >= SMALLEST_FACE:
                seen = (_ask(labeller, image, face, views, view % 2 == 1) for view in range(VIEWS))
                answers = [points for points in seen if points is not None]
                if len(answers) > VIEWS // 2:
                    face[POINTS] = np.mean(answers, axis=0).ravel()
                    _draw_to_dark_spots(image, face)


def _draw_to_dark_spots(image: np.ndarray, face: np.ndarray) -> None:
    """One step of mean shift on local darkness."""
    height = 100
    gain = height / (face[3] - face[1])
    shift = SIDE / 2 - gain * (face[:2] + face[2:4]) / 2
    matrix = np.column_stack([gain * np.eye(2), shift + gain / 2 - 0.5])
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32)
    grey = cv2.warpAffine(grey, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    spot, around = (cv2.GaussianBlur(grey, (0, 0), share * height) for share in (SPOT, SURROUNDINGS))
    pixels = np.dstack(np.mgrid[:SIDE, :SIDE][::-1]) + 0.5
    points = face[POINTS].reshape(5, 2) * gain + shift
    for index in DARK_POINTS:
        nearness = np.exp(-np.square(pixels - points[index]).sum(axis=2) / (2 * (REACH * height) ** 2))
        weights = (np.maximum(around - spot, 0) + 0.5) * nearness  # with no dark spot near, a point stays
        if weights.any():
            points[index] = np.average(pixels.reshape(-1, 2), axis=0, weights=weights.ravel())
    face[POINTS] = ((points - shift) / gain).ravel()


def _ask(
    labeller: cv2.FaceDetectorYN, image: np.ndarray, face: np.ndarray, views: random.Random, mirrored: bool
) -> np.ndarray | None:
    """The landmarks found on one view, in the photo's pixels."""
    height = views.uniform(65, 110)
    matrix = cv2.getRotationMatrix2D((0, 0), views.uniform(-6, 6), height / (face[3] - face[1]))
    matrix[:, 0] *= -1 if mirrored else 1
    centre = np.array([SIDE / 2 + views.uniform(-12, 12) for _ in range(2)])
    matrix[:, 2] = centre - matrix[:, :2] @ (face[:2] + face[2:4]) / 2
    # Labels measure from a pixel's corner and OpenCV from its middle.
    sampling = np.column_stack([matrix[:, :2], matrix[:, 2] + matrix[:, :2].sum(1) / 2 - 0.5])
    _, found = labeller.detect(cv2.warpAffine(image, sampling, (SIDE, SIDE)))
    if found is None:
        return None
    distances = np.linalg.norm(found[:, :2] + found[:, 2:4] / 2 - centre, axis=1)
    if distances.min() > height / 5:
        return None
    points = found[distances.argmin(), POINTS].reshape(1, 5, 2)
    points = cv2.transform(points, cv2.invertAffineTransform(matrix))[0]
    return points[MIRRORED] if mirrored else points
