"""DETRs in each form, against the list that the graph itself gives when it is run as its authors run it."""

import pickle

import cv2
import numpy as np
import onnx
import pytest

from detsdk import Detector, export_model, verify
from detsdk.backends import open_backend
from detsdk.backends.base import RunOptions
from detsdk.backends.ort.providers import onnxruntime
from detsdk.errors import ExportError, OptionError
from detsdk.formats.model_file import read_model
from detsdk.pipeline.activations import softmax
from detsdk.pipeline.generated import generated_scene
from tests.families.tiny_detr import QUERIES, SIDE, save
from tests.matching import assert_same

PICTURE = cv2.GaussianBlur(generated_scene((300, 120), 7), (0, 0), 5)


def run(path, normalised=False, **more):
    pixels = cv2.resize(PICTURE, SIDE)[..., ::-1] / 255
    pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) if normalised else pixels
    images = np.float32(pixels).transpose(2, 0, 1)[None]
    return [output[0] for output in onnxruntime.InferenceSession(path).run(None, {"images": images, **more})]


def own_list(tmp_path, kernel=3):
    labels, boxes, scores = run(save(tmp_path / "own.onnx", "list", kernel), kernel > 3, sizes=[[300, 120]])
    return {"xyxy": boxes.clip(0, [300, 120] * 2).tolist(), "confidence": scores, "class_id": labels}


def assert_lists(detector, expected):
    found = detector.detect(PICTURE, 0, max_detections=QUERIES)
    assert_same(found, expected, 0.05, 1e-3, threshold=0)


@pytest.mark.parametrize(("form", "kernel"), [("raw", 3), ("table", 3), ("list", 3), ("raw", 8), ("list", 8)])
def test_every_form_is_fed_as_its_backbone_wants(tmp_path, form, kernel, caplog):
    detector = Detector.from_file(save(tmp_path / "m.onnx", form, kernel), threads=1)
    assert (detector.spec.family, detector.spec.queries, len(detector.spec.names)) == ("detr", QUERIES, 3)
    assert_lists(detector, own_list(tmp_path, kernel))
    assert not caplog.text


def test_a_list_with_weights_beside_it_loads_again_from_a_spec_and_a_pickle(tmp_path):
    path = save(tmp_path / "m.onnx", "list")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data", size_threshold=200)
    Detector.from_file(path, threads=1).save_spec()
    assert_lists(pickle.loads(pickle.dumps(Detector.from_file(path, threads=1))), own_list(tmp_path))


def test_the_first_detrs_last_class_is_the_background(tmp_path):
    path = save(tmp_path / "m.onnx", "raw", background=True)
    found = Detector.from_file(path, threads=1).detect(PICTURE, 0)
    expected = np.sort(softmax(run(path)[0])[:, :-1], axis=None)[::-1]
    np.testing.assert_allclose(found.confidence, expected, atol=1e-3)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save(tmp_path_factory.mktemp("detr") / "m.onnx", "list", 8)


@pytest.mark.parametrize(
    ("to", "layout"),
    [("onnx", None), ("onnx", "boxes"), ("mnn", None), ("openvino", None), ("tensorrt", None)],
)
def test_an_export_gives_the_sources_own_list(source, tmp_path, to, layout):
    export = export_model(source, to, tmp_path / "out", layout=layout)
    assert export.agreement.head_error is not None and verify(export.path).passed
    assert_lists(Detector.from_file(export.path, threads=1), own_list(tmp_path, 8))


@pytest.mark.parametrize(("opset", "oldest"), [(17, "TensorRT 8.6"), (18, "TensorRT 10.0")])
def test_the_oldest_tensorrt_follows_the_opset(source, tmp_path, opset, oldest):
    onnx.save(onnx.version_converter.convert_version(onnx.load(source), opset), tmp_path / "m.onnx")
    export = export_model(tmp_path / "m.onnx", "tensorrt", tmp_path / "out")
    assert Detector.from_file(export.path, threads=1).spec.oldest_runtime == oldest


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"to": "litert"}, ExportError, "needs TopK"),
        ({"to": "onnx", "layout": "rows"}, OptionError, "no feature maps"),
    ],
)
def test_what_cannot_be_exported_is_named(source, tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        export_model(source, out=tmp_path, **options)


def test_verification_ignores_the_order_of_queries(tmp_path):
    first, model = save(tmp_path / "a.onnx", "raw"), onnx.load(tmp_path / "a.onnx")
    tile = next(node for node in model.graph.node if node.op_type == "Tile")
    tile.input[0] = "shuffled"
    order = np.random.default_rng(0).permutation(QUERIES)
    model.graph.initializer.append(onnx.numpy_helper.from_array(order, "order"))
    model.graph.node.insert(5, onnx.helper.make_node("Gather", ["chosen", "order"], ["shuffled"], axis=1))
    onnx.save(model, tmp_path / "b.onnx")
    agreement = verify(first, tmp_path / "b.onnx")
    assert agreement.passed and agreement.head_error < 1e-5


@pytest.mark.parametrize(("faulty", "passes"), [(1, True), (4, False)])
def test_a_fault_in_the_last_queries_is_more_than_a_tie(tmp_path, faulty, passes):
    first, model = save(tmp_path / "a.onnx", "raw"), onnx.load(tmp_path / "a.onnx")
    next(node for node in model.graph.node if node.output == ["logits"]).input[1] = "uneven"
    bias = np.full((QUERIES, 3), -1, np.float32)
    bias[-faulty:] = -2
    model.graph.initializer.append(onnx.numpy_helper.from_array(bias, "uneven"))
    onnx.save(model, tmp_path / "b.onnx")
    agreement = verify(first, tmp_path / "b.onnx")
    assert agreement.passed == passes
    assert passes or "of the queries have no match" in agreement.failures[0]


@pytest.mark.parametrize("weights", ["to_boxes", "to_classes", "w5", "pick"])
def test_verification_and_the_stored_check_see_changed_weights(tmp_path, weights):
    change = {weights: {"pick": -1, "w5": 1.5}.get(weights, 1.05)}
    export = export_model(save(tmp_path / "a.onnx", "raw"), "onnx", tmp_path / "a")
    other = export_model(save(tmp_path / "b.onnx", "raw", **change), "onnx", tmp_path / "b")
    assert not verify(export.path, other.path).passed
    changed = Detector.from_file(other.path, threads=1)
    changed.spec = export.spec
    assert "table of queries is wrong" in verify(changed).failures[0]


def test_openvinos_own_conversion_takes_a_size_too(tmp_path):
    from detsdk.backends.openvino.library import core, openvino

    path = save(tmp_path / "m.onnx", "list", to_boxes=0.3)
    openvino.save_model(core().read_model(path), tmp_path / "m.xml", compress_to_fp16=False)
    backend = open_backend(read_model(tmp_path / "m.xml"), RunOptions(1))
    pixels = np.random.default_rng(0).random((1, 3, *SIDE[::-1]), np.float32)
    expected = onnxruntime.InferenceSession(path).run(["boxes"], {"images": pixels, "sizes": [[1, 1]]})
    np.testing.assert_allclose(backend.run(pixels, ["boxes"]), expected, atol=1e-4)
