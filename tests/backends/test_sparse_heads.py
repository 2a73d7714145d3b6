"""Computing a wide head only where objectness passes must change nothing."""

import numpy as np
import pytest

from detsdk import Detector
from detsdk.arrays import Cells
from detsdk.pipeline.select import Selection
from tests.foreign import FACE_ANCHORS, Editor
from tests.matching import assert_same


def with_30_classes(rows):
    extra = np.random.default_rng(0).normal(0, 0.2, (3, 29, rows.shape[2]))
    return np.concatenate([rows[:, :15], extra, rows[:, 15:]], axis=1)


@pytest.fixture(scope="module")
def wide(starter, tmp_path_factory):
    path = Editor(starter).edit_heads(with_30_classes).save(tmp_path_factory.mktemp("wide") / "wide.onnx")
    Detector.from_file(path, anchors=FACE_ANCHORS, landmarks=5, threads=1).save_spec()
    return path


@pytest.mark.parametrize(
    ("target", "precision"), [("onnx", "fp32"), ("onnx", "fp16"), ("ncnn", "fp32"), ("ncnn", "fp16")]
)
@pytest.mark.parametrize("confidence", [0, 0.001, 0.25, 1])
def test_it_finds_what_the_whole_head_finds(exported, wide, astronaut, target, precision, confidence):
    detector = Detector.from_file(exported(wide, target, precision=precision), threads=1, size=320)
    tensor, letterbox = detector.preprocess(astronaut[:350])
    sparse = detector.forward(tensor, confidence)
    assert all(isinstance(head, Cells) for head in sparse)
    assert (sum(len(head.places) for head in sparse) == 40 * 28 + 20 * 14 + 10 * 7) == (confidence == 0)
    selection = Selection(confidence, max_detections=20, multi_label=True)
    found, expected = (
        detector.postprocess(heads, letterbox, selection) for heads in (sparse, detector.forward(tensor))
    )
    assert bool(len(expected)) == (confidence < 1)
    assert_same(found, expected, pixels=0.01, score=1e-4, threshold=confidence)


def test_a_head_that_does_not_end_in_its_convolution_runs_whole(starter, tmp_path, astronaut):
    editor = Editor(starter).edit_heads(with_30_classes)
    path = editor.save(
        tmp_path / "m.onnx", [editor.op("Mul", head, np.float32(1.01)) for head in editor.heads]
    )
    detector = Detector.from_file(path, anchors=FACE_ANCHORS, landmarks=5, threads=1)
    assert not isinstance(detector.forward(detector.preprocess(astronaut)[0], 0.25)[0], Cells)
    assert len(detector.detect(astronaut))
