"""One network in every layout that exporters use must give the same faces, with no arguments."""

import itertools
import json

import numpy as np
import onnx
import pytest

from detsdk import Detector, inspect_model
from detsdk.errors import IdentificationError, OptionError, UnsupportedModelError
from tests.foreign import FACE_ANCHORS, Editor
from tests.matching import assert_same

SIZE = (416, 320)
FORMS = {
    "planes": lambda e: e.heads,
    "five axes": lambda e: e.five_axes(SIZE),
    "rows": lambda e: e.rows(),
    "channels last": lambda e: [e.op("Transpose", head, perm=[0, 2, 3, 1]) for head in e.heads],
    "sigmoid planes": lambda e: [e.op("Sigmoid", head) for head in e.heads],
    "stacked": lambda e: [e.stacked(e.rows())],
    "stacked sigmoids": lambda e: [e.op("Sigmoid", e.stacked(e.rows()))],
    "decoded": lambda e: [e.decoded(SIZE)],
    "decoded among raw": lambda e: [*e.five_axes(SIZE), e.decoded(SIZE)],
}


@pytest.fixture(scope="module")
def expected(face_detector, astronaut):
    found = face_detector.with_size(SIZE).detect(astronaut)
    assert len(found)
    return found


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_faces(starter, tmp_path, astronaut, expected, form):
    editor = Editor(starter)
    detector = Detector.from_file(editor.save(tmp_path / "m.onnx", FORMS[form](editor), SIZE), threads=1)
    assert (detector.spec.landmarks, detector.spec.strides, detector.size) == (5, (8, 16, 32), SIZE)
    assert_same(detector.detect(astronaut), expected, pixels=0.05)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_order_and_names_of_heads_play_no_part(starter, tmp_path, astronaut, expected, order):
    editor = Editor(starter)
    heads = editor.rows()
    path = editor.save(tmp_path / "m.onnx", [heads[index] for index in order])
    assert_same(Detector.from_file(path, size=SIZE, threads=1).detect(astronaut), expected, pixels=0.05)


def test_a_file_that_only_claims_any_size_runs_at_its_real_one(starter, tmp_path, face_detector, astronaut):
    editor = Editor(starter)
    detector = Detector.from_file(editor.save(tmp_path / "m.onnx", [editor.decoded((320, 320))]), threads=1)
    assert detector.spec.size == (320, 320)
    assert_same(detector.detect(astronaut[:300]), face_detector.with_size((320, 320)).detect(astronaut[:300]))


def test_an_uncommon_real_size_is_asked_for(starter, tmp_path):
    editor = Editor(starter)
    path = editor.save(tmp_path / "m.onnx", [editor.decoded((544, 160))])
    with pytest.raises(IdentificationError, match="size="):
        Detector.from_file(path, threads=1)
    assert Detector.from_file(path, size=(544, 160), threads=1).size == (544, 160)


def test_two_levels_need_their_anchors(starter, tmp_path, astronaut):
    editor = Editor(starter)
    path = editor.save(tmp_path / "m.onnx", editor.heads[1:])
    with pytest.raises(IdentificationError, match="anchors="):
        Detector.from_file(path, threads=1)
    detector = Detector.from_file(path, anchors=FACE_ANCHORS[1:], threads=1)
    assert detector.spec.strides == (16, 32) and len(detector.detect(astronaut))


def test_a_fourth_level_makes_the_canvas_a_multiple_of_64(starter, tmp_path, astronaut):
    editor = Editor(starter)
    coarse = editor.op("AveragePool", editor.heads[2], kernel_shape=[2, 2], strides=[2, 2])
    path = editor.save(tmp_path / "m.onnx", [*editor.heads, coarse])
    detector = Detector.from_file(path, anchors=[*FACE_ANCHORS, FACE_ANCHORS[2] * 2], size=96, threads=1)
    assert detector.preprocess(astronaut[:100])[1].canvas == (128, 64)
    assert detector.detect(astronaut).landmarks.shape[1:] == (5, 2)


@pytest.mark.parametrize("shifts", [(0.3, -0.3, 0.3), (-0.25, 0, 0.25), (0, 0.5, 0)])
def test_a_model_with_anchors_of_its_own_is_refused(starter, tmp_path, shifts):
    def retrained(rows):
        rows[:, 2:4, -1] += np.array(shifts)[:, None]
        return rows

    path = Editor(starter).edit_heads(retrained).save(tmp_path / "m.onnx")
    with pytest.raises(IdentificationError, match=r"anchors of its own.*anchors="):
        Detector.from_file(path, threads=1)
    assert Detector.from_file(path, anchors=FACE_ANCHORS + 1, threads=1).spec.anchors[0][0] == (5, 6)


@pytest.mark.parametrize("factors", [(1.4, 1.4, 1.4), (0.7, 0.7, 0.7), (2, 1, 1), (1, 1.3, 1), (1, 1, 1.5)])
def test_anchors_with_known_ratios_but_other_sizes_are_refused(starter, tmp_path, factors):
    """Each stride's sizes are restated for anchors that many times the stock ones."""
    editor, heads = Editor(starter), []
    for head, factor in zip(editor.heads, factors, strict=True):
        gain = np.ones((3, 16), np.float32)
        gain[:, 2:4] = factor**-0.5
        heads.append(
            editor.op(
                "Min", editor.op("Mul", editor.op("Sigmoid", head), gain.reshape(-1, 1, 1)), np.float32(1)
            )
        )
    with pytest.raises(IdentificationError, match="anchors="):
        Detector.from_file(editor.save(tmp_path / "m.onnx", heads), threads=1)


def test_a_quantised_decoding_is_cut_off_or_refused(starter, face_detector, astronaut, tmp_path):
    editor, grid = Editor(starter), (np.float32(2.5), np.uint8(0))
    crushed = editor.op("DequantizeLinear", editor.op("QuantizeLinear", editor.decoded(SIZE), *grid), *grid)
    path = editor.save(tmp_path / "m.onnx", [crushed], SIZE)
    expected = face_detector.with_size(SIZE).detect(astronaut)
    assert_same(Detector.from_file(path, threads=1).detect(astronaut), expected, 0.05)

    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data")  # which is never cut
    with pytest.raises(UnsupportedModelError, match="--precision int8"):
        Detector.from_file(path, threads=1)


def test_a_classifier_is_of_another_family(starter, tmp_path):
    editor = Editor(starter)
    path = editor.save(
        tmp_path / "m.onnx", [editor.op("Flatten", editor.op("GlobalAveragePool", editor.heads[0]))]
    )
    with pytest.raises(UnsupportedModelError, match="unsupported family"):
        Detector.from_file(path, threads=1)


@pytest.mark.parametrize("names", ["{0: '人脸'}", "['人脸']"])
def test_names_come_from_metadata_unless_given(starter, tmp_path, names):
    path = Editor(starter).save(tmp_path / "m.onnx", names=names)
    assert Detector.from_file(path, threads=1).spec.names == ("人脸",)
    assert Detector.from_file(path, threads=1, names=["head"]).spec.names == ("head",)


def test_metadata_is_never_evaluated(starter, tmp_path):
    path = Editor(starter).save(tmp_path / "m.onnx", names=f"[open({str(tmp_path / 'ran')!r}, 'w').name]")
    assert Detector.from_file(path, threads=1).spec.names == ("0",)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "options", [{"anchors": [1, 2, 3]}, {"anchors": [[1, 2]] * 4}, {"landmarks": 4}, {"names": ["a", "b"]},
                {"size": 0}, {"size": 10**6}, {"threads": 0}],
)  # fmt: skip
def test_an_argument_that_cannot_be_right_is_named(starter, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        Detector.from_file(starter, **options)


def test_a_saved_spec_replaces_the_probe(starter, tmp_path):
    path = Editor(starter).save(tmp_path / "m.onnx")
    first = inspect_model(path, save=True, threads=1, size=416)
    assert first["sources"]["anchors"].startswith("probe run: the face set fits")
    assert json.loads((tmp_path / "m.onnx.spec.json").read_text())["anchors"] == FACE_ANCHORS.tolist()
    assert set(inspect_model(path, threads=1)["sources"].values()) == {"spec file m.onnx.spec.json"}
    assert Detector.from_file(path).size == 416
