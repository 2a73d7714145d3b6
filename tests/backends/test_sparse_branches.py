"""Running the box and keypoint branches only around cells that score must change nothing."""

import numpy as np
import pytest

from detsdk import Detector
from detsdk.arrays import Cells
from detsdk.pipeline.activations import cutoff
from tests.split_heads import CANVAS, PIXELS, Ends, network


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return network(tmp_path_factory.mktemp("pose") / "pose.onnx")


@pytest.mark.parametrize("target", ["onnx", "ncnn", "mnn"])
def test_every_cell_has_the_values_of_the_whole_head(exported, source, target):
    detector = Detector.from_file(exported(source, target, size=160), threads=1)
    counts = set()
    for seed, confidence in enumerate([0, 0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 1]):
        pixels = np.roll(PIXELS, 40 * seed, axis=(2, 3))[..., : CANVAS[0] - seed % 2 * 64]
        whole, sparse = detector.forward(pixels), detector.forward(pixels, confidence)
        for index, (head, cells) in enumerate(zip(whole, sparse, strict=True)):
            best = whole[index // 3 * 3 + 1].max(axis=(0, 1))
            assert cells.places.tolist() == np.flatnonzero(best > cutoff("sigmoid", confidence)).tolist()
            expected = head.reshape(head.shape[1], -1)[:, cells.places].T
            np.testing.assert_allclose(cells.values, expected, atol=2e-3, rtol=1e-3)
        counts.add(len(sparse[0].places))
    assert {0, 320} < counts and any(0 < count < 10 for count in counts)


@pytest.mark.parametrize("kind", ["pooled", "placed"])
def test_a_branch_that_sees_more_than_its_window_runs_whole(source, tmp_path, kind):
    ends = Ends(source)
    for (box, *_), cells in zip(ends.levels, [(16, 20), (8, 10), (4, 5)], strict=True):
        term = ends.op("GlobalAveragePool", box) if kind == "pooled" else np.ones(cells, np.float32)
        ends.heads[ends.heads.index(box)] = ends.op("Add", box, term)
    for level in ends.levels:
        ends.heads.remove(level[2])
    detector = Detector.from_file(ends.save(tmp_path / "m.onnx", size=CANVAS), threads=1)
    assert not isinstance(detector.forward(PIXELS, 0.25)[0], Cells)
