import cv2
import numpy as np
import pytest

from detsdk import Detections, Frame, anonymise, anonymise_image, anonymise_video, load_image, save_image
from detsdk.errors import ImageError, OptionError
from detsdk.tasks import hold
from detsdk.tasks.hold import covered_boxes

FACE = np.float32([178, 66, 270, 178])


def panned(astronaut, count, sighted, step=3):
    """At 10 frames a second, moving left, with the face found only in the `sighted` frames."""
    for index in range(count):
        boxes = (FACE - (step * index, 0, step * index, 0)).astype(np.float32)[None][: index in sighted]
        found = Detections(boxes, np.ones(len(boxes), np.float32), np.zeros(len(boxes), int), None, ("face",))
        yield Frame(index, index / 10, np.ascontiguousarray(astronaut[:256, step * index :][:, :300]), found)


def test_a_sighting_is_followed_both_ways(astronaut):
    covered = list(covered_boxes(panned(astronaut, 50, {20}), 0.5))
    assert [frame.index for frame, _ in covered] == list(range(50))
    for frame, boxes in covered[15:]:
        assert boxes == pytest.approx(FACE[None] - (3 * frame.index, 0, 3 * frame.index, 0), abs=3)


def test_a_hold_ends(astronaut):
    still = [len(boxes) for _, boxes in covered_boxes(panned(astronaut, 20, {0}, step=0), 0.1)]
    assert still == [1] * 11 + [0] * 9
    frames = list(panned(astronaut, 12, {0}))
    for frame in frames[1:]:  # a cut to another scene
        frame.image[:] = astronaut[256:, 200:500]
    assert [len(boxes) for _, boxes in covered_boxes(frames, 0.5)] == [1] * 6 + [0] * 6


def test_a_face_that_is_always_found_leaves_no_trail(astronaut):
    assert {len(boxes) for _, boxes in covered_boxes(panned(astronaut, 20, range(20)), 0.5)} == {1}


def test_waiting_frames_are_limited_and_survive_an_error(astronaut, monkeypatch):
    monkeypatch.setattr(hold, "_MOST_BYTES", 10**6)
    read, late = [], []

    def frames():
        for frame in panned(astronaut, 12, {3}):
            read.append(frame.index)
            yield frame
        raise ImageError("damaged")

    with pytest.raises(ImageError):
        late.extend(read[-1] - frame.index for frame, _ in covered_boxes(frames(), 5))
    assert len(late) == 12 and max(late) <= 4


def test_a_crowd_of_over_a_thousand_small_faces_is_all_blurred(face_detector, astronaut):
    head = cv2.resize(astronaut[20:220, 125:325], (48, 48), interpolation=cv2.INTER_AREA)
    crowd = np.tile(head, (30, 40, 1))
    blurred, found = anonymise_image(face_detector, crowd)
    changed = (blurred != crowd).any(axis=2).reshape(30, 48, 40, 48)[:, 16:34, :, 16:32].mean(axis=(1, 3))
    assert len(found) >= 1200 and changed.min() > 0.9


def test_frames_of_a_video_come_blurred(face_detector, clip):
    frames = list(anonymise_video(face_detector.with_size(128), clip))
    assert [frame.index for frame in frames] == list(range(40))
    assert all(
        cv2.Laplacian(each.image[90:160, 125 - 2 * each.index :][:, :70], cv2.CV_32F).std() < 4
        for each in frames
    )


def test_the_summary_accounts_for_every_file(face_detector, astronaut, tmp_path):
    save_image(tmp_path / "in/face.png", astronaut)
    save_image(tmp_path / "in/more/wall.png", np.full((200, 200, 3), 114, np.uint8))
    for name in ("broken.jpg", "notes.txt", "._face.png"):
        (tmp_path / "in" / name).write_text("text")
    summary = anonymise(face_detector, tmp_path / "in", tmp_path / "out")
    assert (summary.pictures, summary.saved, summary.skipped) == (2, 2, {".txt": 1, "hidden": 1})
    assert summary.without_faces == [tmp_path / "in/more/wall.png"] and "wall.png" in str(summary)
    assert ["broken.jpg" in str(error) for error in summary.errors] == [True]
    assert (load_image(tmp_path / "out/face.png") == anonymise_image(face_detector, astronaut)[0]).all()


@pytest.mark.parametrize(
    ("folder", "options"),
    [("out", {"hold": -1}), ("out", {"confidnce": 0.1}), ("out", {"tile": 1}), ("a.mp4", {})],
)
def test_a_mistake_is_refused_before_anything_is_written(face_detector, clip, tmp_path, folder, options):
    with pytest.raises(OptionError):
        anonymise(face_detector, clip, tmp_path / folder, **options)
    assert not any(tmp_path.iterdir())
