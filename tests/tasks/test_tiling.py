import cv2
import numpy as np
import pytest

from detsdk import detect_tiled
from detsdk.errors import OptionError
from tests.matching import assert_same


def test_each_small_face_is_found_once_even_across_a_cut(face_detector, astronaut):
    detector = face_detector.with_size(256)
    head = cv2.resize(astronaut[20:220, 125:325], (60, 60), interpolation=cv2.INTER_AREA)
    corners = [(x, y) for x in range(10, 1500, 113) for y in (5, 228, 400)]
    picture = np.full((470, 1600, 3), 114, np.uint8)
    for x, y in corners:
        picture[y : y + 60, x : x + 60] = head
    assert len(detector.detect(picture, confidence=0.5)) < len(corners) / 2
    found = detect_tiled(detector, picture, confidence=0.5)
    noses = np.array(corners) + (np.array([224, 127]) - (125, 20)) * 0.3
    distance = np.linalg.norm(found.landmarks[:, None, 2] - noses, axis=2)
    assert sorted(distance.argmin(axis=1)) == list(range(len(corners)))
    assert distance.min(axis=1).max() < 5


def test_an_image_within_one_tile_is_detected_as_usual(face_detector, astronaut):
    assert_same(detect_tiled(face_detector, astronaut), face_detector.detect(astronaut), pixels=1e-3)


@pytest.mark.parametrize("options", [{"tile": 8}, {"overlap": 1}])
def test_tiles_that_would_never_end_are_refused(face_detector, astronaut, options):
    with pytest.raises(OptionError, match="tile must be"):
        detect_tiled(face_detector, astronaut, **options)
