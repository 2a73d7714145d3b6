"""Reads a folder of labelled images into memory.

A face is a row of 15 numbers: x1, y1, x2, y2, five (x, y) landmarks and the labeller's score.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

BOX = slice(0, 4)
POINTS = slice(4, 14)
SCORE = 14
MIRRORED = [1, 0, 2, 4, 3]  # the landmarks of a face seen in a mirror
TRUSTED = 0.75  # a face that scores less is taught neither as a face nor as background


@dataclass(frozen=True)
class Photo:
    """An RGB image at full, half and quarter size, and its faces in full-size pixels."""

    pyramid: list[np.ndarray]
    faces: np.ndarray


def load(folder: Path) -> list[Photo]:
    """Loads ``labels.json`` and the files under ``images/`` that it names."""
    photos = []
    for name, labels in sorted(json.loads((folder / "labels.json").read_text(encoding="utf-8")).items()):
        path = folder / "images" / name
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
        if image is None:
            raise ValueError(f"{path} is not an image")
        pyramid = [cv2.cvtColor(image, cv2.COLOR_BGR2RGB)]
        for _ in range(2):
            pyramid.append(cv2.resize(pyramid[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        rows = [[*face["xyxy"], *np.ravel(face["landmarks"]), face.get("score", 1.0)] for face in labels]
        photos.append(Photo(pyramid, np.array(rows, np.float64).reshape(-1, SCORE + 1)))
    if not any((photo.faces[:, SCORE] >= TRUSTED).any() for photo in photos):
        raise ValueError(f"{folder} has no face with a score of {TRUSTED} or more")
    return photos
