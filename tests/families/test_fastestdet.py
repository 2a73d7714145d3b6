import numpy as np
import onnx
import pytest

from detsdk import Detector, evaluate_coco, export_model
from detsdk.graph.builder import GraphBuilder
from tests.matching import assert_same


def test_a_known_cell_decodes_by_the_authors_formula(tmp_path):
    values = np.zeros((1, 7, 4, 6), np.float32)
    values[0, 1:5], values[0, 5:] = -1, 0.5
    values[0, :, 2, 3] = (0.9, 0.5, -0.5, 0, -1, 0.2, 0.8)
    graph = GraphBuilder()
    nothing = graph.op("Mul", graph.op("ReduceMean", "images"), np.zeros(1, np.float32))
    graph.op("Add", values, nothing, output="758")
    onnx.save(graph.model({"images": (1, 3, 64, 96)}, {"758": None}), tmp_path / "m.onnx")
    found = Detector.from_file(tmp_path / "m.onnx").detect(np.zeros((1000, 500, 3), np.uint8))
    centre = np.array([(3 + np.tanh(0.5)) / 6 * 500, (2 - np.tanh(0.5)) / 4 * 1000])
    half = np.array([0.5 * 500, 1000 / (1 + np.e)]) / 2
    np.testing.assert_allclose(found.xyxy, [[*centre - half, *centre + half]], atol=0.01)
    assert (found.class_id[0], found.confidence[0]) == (1, pytest.approx(0.9**0.6 * 0.8**0.4))


def test_it_scores_as_its_authors_decoder_does(corpus):
    detector = Detector.from_file(corpus / "models/wild/fastestdet.onnx", threads=1)
    options = {"confidence": 0.02, "iou": 0.45, "multi_label": False}
    score = evaluate_coco(detector, corpus / "coco/images", corpus / "coco/instances.json", **options)
    assert score.points["map50"] == pytest.approx(30.1, abs=1)


@pytest.mark.parametrize("target", ["onnx", "ncnn", "mnn"])
def test_it_exports(corpus, tmp_path, target):
    source, frame = corpus / "models/wild/fastestdet.onnx", corpus / "frame-720p.jpg"
    expected = Detector.from_file(source, threads=1).detect(frame)
    assert len(expected)
    assert_same(Detector.from_file(export_model(source, target, tmp_path).path).detect(frame), expected, 0.05)
