import json

import numpy as np
import pytest

from detsdk import Detections


@pytest.fixture
def found():
    boxes = np.float32([[10, 40, 90, 120], [100, 50, 180, 150], [0, 0, 20, 20]])
    points = np.float32([[[50, 80]], [[140, 100]], [[-5, 10]]])
    return Detections(boxes, np.float32([0.9, 0.6, 0.3]), np.array([1, 0, 1]), points, ("人脸", "cat"))


def test_indexing_keeps_the_arrays_in_step(found):
    assert found[found.confidence > 0.5].class_name.tolist() == ["cat", "人脸"]
    assert found[-1].landmarks.tolist() == [[[-5, 10]]]
    assert [item.xyxy[0, 0] for item in found] == [10, 100, 0]
    assert found[found.confidence > 1].xyxy.shape == (0, 4)


def test_it_reads_well_and_goes_into_json(found):
    assert repr(found).splitlines()[:2] == [
        "Detections(3 found, 1 landmarks each)",
        "  cat 0.90 [10, 40, 90, 120]",
    ]
    assert json.loads(json.dumps(found[1].to_dict())) == {
        "xyxy": [[100, 50, 180, 150]], "confidence": [0.6], "class_id": [0], "class_name": ["人脸"],
        "landmarks": [[[140, 100]]], "landmark_confidence": None,
    }  # fmt: skip


@pytest.mark.parametrize("shape", [(200, 200), (200, 200, 3), (200, 200, 4)])
def test_drawing_marks_edges_and_landmarks_on_a_copy(found, shape):
    image = np.zeros(shape, np.uint8)
    picture = found.draw(image)
    assert picture.shape == (200, 200, 3) and not image.any()
    assert picture[100, 10].any() and picture[80, 50].any()
    assert not picture[100, 30].any()


@pytest.mark.filterwarnings("ignore")
def test_supervision_filters_counts_and_annotates_them(found):
    supervision = pytest.importorskip("supervision")
    converted = found.to_supervision()
    assert converted.area.tolist() == [6400, 8000, 400]
    assert converted[converted.class_id == 0]["landmarks"].tolist() == [[[140, 100]]]
    assert supervision.LabelAnnotator().annotate(np.zeros((200, 200, 3), np.uint8), converted).any()
    zone = supervision.PolygonZone(np.array([[95, 0], [199, 0], [199, 199], [95, 199]]))
    assert zone.trigger(converted).tolist() == [False, True, False]
    assert len(found[:0].to_supervision()) == 0


def person(scores):
    """Its joints lie on a diagonal, but for the left wrist, which is far to the right of the left elbow."""
    joints = np.repeat(np.arange(20, 190, 10, dtype=np.float32), 2).reshape(1, 17, 2)
    joints[0, 9] = (180, 90)
    box, scores = np.float32([[5, 5, 195, 195]]), np.float32([scores])
    return Detections(box, np.float32([0.9]), np.array([0]), joints, ("person",), scores)


@pytest.mark.parametrize("wrist", [0.9, 0.2])
def test_a_hidden_joint_and_its_bones_are_not_drawn(wrist):
    picture = person([*[0.9] * 9, wrist, *[0.9] * 7]).draw(np.zeros((200, 200, 3), np.uint8))
    assert picture[90, 180].any() == picture[90, 140].any() == (wrist > 0.5)


def test_landmark_scores_travel_with_their_rows():
    scores = np.arange(17) / 16
    found = person(scores)[[0, 0]]
    assert found.to_dict()["landmark_confidence"] == [scores.tolist()] * 2
    assert found.to_supervision().data["landmark_confidence"].tolist() == [scores.tolist()] * 2
