"""What `--to litert` writes, under detsdk and on stock LiteRT."""

import json

import cv2
import numpy as np
import pytest

from detsdk import Detector, evaluate_coco, export_model, load_image, verify
from detsdk.errors import OptionError, VerificationError
from detsdk.formats.litert.editing import with_delegated_attention
from detsdk.formats.litert.model import read_litert
from detsdk.formats.litert.stem import with_paired_pixels
from detsdk.quantise import float_fallback
from detsdk.quantise.litert import LitertQuantiser
from tests.export.targets.litert.stock import is_all_delegated, run_stock, unpacked
from tests.matching import assert_among, assert_matches_reference, assert_same


@pytest.fixture(scope="module", params=["fp32", "fp16", "int8"])
def path(request, exported, starter, portraits):
    calibration = portraits if request.param == "int8" else None
    return exported(starter, "litert", precision=request.param, calibration=calibration, size=320)


def assert_sparse_is_exact(detector, image, confidences):
    """On stock LiteRT, which runs the file as it is, with no part left out and no pixels paired."""
    tensor, _ = detector.preprocess(image)
    _, whole = run_stock(detector.path.read_bytes(), tensor)
    as_loaded = with_delegated_attention(read_litert(detector.path)).data
    assert is_all_delegated(run_stock(as_loaded, tensor)[0])
    counts = []
    for confidence in confidences:
        sparse = dict(zip(detector.spec.outputs, detector.forward(tensor, confidence), strict=True))
        counts.append(sum(len(cells.places) for cells in sparse.values()))
        for name, cells in sparse.items():
            rows = whole[name].reshape(-1, whole[name].shape[3])
            np.testing.assert_allclose(cells.values, rows[cells.places], atol=1e-3)
            if name.startswith("objectness" if "objectness" in detector.spec.parts else "classes"):
                passing = np.flatnonzero(1 / (1 + np.exp(-rows.max(axis=1))) > confidence)
                assert set(passing) <= set(cells.places) and len(cells.places) <= 1.05 * len(passing) + 3
    assert counts == sorted(set(counts), reverse=True)


def test_it_finds_the_face_on_the_small_canvas(path, starter, face_detector, astronaut):
    detector, image = Detector.from_file(path, threads=1), astronaut[:288]
    assert detector.preprocess(image)[0].shape == (1, 192, 320, 3)
    limits = {"fp32": (0.05, 0.001), "fp16": (1.5, 0.02), "int8": (8, 0.1)}[detector.spec.precision]
    expected = face_detector.with_size(320).detect(image)
    assert len(expected)
    assert_among(expected, detector, image, *limits)
    assert verify(detector).passed
    assert (
        path.stat().st_size
        < {"fp32": 1.1, "fp16": 0.6, "int8": 0.45}[detector.spec.precision] * starter.stat().st_size
    )


def test_a_tensor_means_the_same_however_it_lies_in_memory(path, astronaut):
    detector = Detector.from_file(path, threads=1)
    tensor, _ = detector.preprocess(astronaut[:320, :320])
    np.testing.assert_allclose(tensor[0] / tensor.max(), astronaut[:320, :320, ::-1] / 255, atol=1e-6)
    for viewed, copied in zip(detector.forward(tensor), detector.forward(tensor.copy()), strict=True):
        np.testing.assert_array_equal(viewed, copied)


def test_skipping_work_changes_no_value(path, astronaut):
    assert_sparse_is_exact(Detector.from_file(path, threads=1), astronaut[40:300, 150:], (0, 0.001, 0.25, 1))


def test_an_app_needs_nothing_but_the_file(exported, starter, portraits, astronaut):
    path = exported(starter, "litert", precision="int8", calibration=portraits, size=320)
    rgb = cv2.resize(astronaut, (320, 320))[None, ..., ::-1]
    interpreter, outputs = run_stock(path.read_bytes(), rgb)
    (image,) = interpreter.get_input_details()
    assert (image["dtype"], image["quantization"]) == (np.uint8, (np.float32(1 / 255), 0))
    assert set(interpreter.get_signature_list()["serving_default"]["outputs"]) == outputs.keys()
    grids = {
        output["name"]: (output["dtype"], *output["quantization"])
        for output in interpreter.get_output_details()
    }
    assert grids["box_stride_8"] != grids["classes_stride_8"] and grids["box_stride_8"][0] is np.int8

    model = unpacked(path)
    spec = json.loads(model.buffers[model.metadata[0].buffer].data.tobytes())
    assert model.metadata[0].name == b"detsdk" and spec["outputs"] == list(outputs)
    # The surest prediction, decoded as docs/litert.md says.
    stride = max(spec["strides"], key=lambda stride: outputs[f"objectness_stride_{stride}"].max())
    scores = outputs[f"objectness_stride_{stride}"][0]
    y, x, anchor = np.unravel_index(scores.argmax(), scores.shape)
    box = 1 / (1 + np.exp(-outputs[f"box_stride_{stride}"][0, y, x].reshape(-1, 4)[anchor]))
    centre = (2 * box[:2] - 0.5 + (x, y)) * stride * 512 / 320
    found = Detector.from_file(path).detect(astronaut)
    assert np.abs(centre - found.xyxy[0].reshape(2, 2).mean(axis=0)).max() < 4


def test_the_kernels_without_the_delegate_agree(path, astronaut):
    tensor, _ = Detector.from_file(path, threads=1, size=96).preprocess(astronaut)
    delegated, plain = (run_stock(path.read_bytes(), tensor, reference)[1] for reference in (False, True))
    for name, values in delegated.items():
        assert np.abs(values - plain[name]).mean() < (0.3 if tensor.dtype == np.uint8 else 1e-4)


@pytest.mark.parametrize("layout", ["cells", "decoded"])
def test_a_fixed_canvas(exported, starter, face_detector, astronaut, layout):
    path = exported(starter, "litert", layout=layout, size=(320, 224))
    detector = Detector.from_file(path, threads=1)
    assert detector.backend.input.shape == (1, 224, 320, 3)
    assert is_all_delegated(run_stock(path.read_bytes(), detector.preprocess(astronaut)[0])[0])
    assert_same(
        detector.detect(astronaut), face_detector.with_size((320, 224)).detect(astronaut), pixels=0.05
    )


def test_an_int8_export_that_fails_its_check_keeps_its_start_in_float(
    starter, portraits, tmp_path, monkeypatch
):
    def deafened(quantiser, float_operators):
        graph = quantise(quantiser, float_operators)
        stem = next(item for item in graph.operators if item.kind == "CONV_2D")
        if not stem.needs_float:
            stem.inputs[1].data //= 8
        return graph

    quantise = LitertQuantiser.quantise
    monkeypatch.setattr(LitertQuantiser, "quantise", deafened)
    result = export_model(starter, "litert", tmp_path, precision="int8", calibration=portraits, size=128)
    assert any("convolutions are all in float32" in note for note in result.notes)
    interpreter, _ = run_stock(result.path.read_bytes(), np.zeros((1, 64, 64, 3), np.uint8))
    assert is_all_delegated(interpreter)

    monkeypatch.setattr(float_fallback, "FLOAT_SHARES", (0,))
    with pytest.raises(VerificationError):
        export_model(starter, "litert", tmp_path / "a", precision="int8", calibration=portraits, size=128)


def test_a_decoded_table_is_not_offered_at_int8(starter, portraits, tmp_path):
    with pytest.raises(OptionError, match="one 8-bit scale"):
        export_model(
            starter, "litert", tmp_path / "out", layout="decoded", precision="int8", calibration=portraits
        )


@pytest.mark.parametrize(
    "name",
    ["checkpoints/yolov5n", "checkpoints/yolov5n-0.5", "ultralytics/yolo11n", "ultralytics/yolo11n-pose"],
)
def test_float32_matches_upstream(corpus, exported, name):
    detector = Detector.from_file(exported(corpus / f"models/{name}.pt", "litert"), threads=1)
    assert_matches_reference(detector, corpus, detector.path.stem, most_images=12)
    assert_sparse_is_exact(detector, load_image(corpus / "frame-720p.jpg"), (0.002, 0.25))


@pytest.mark.parametrize("size", [None, (640, 384)])
def test_a_6x6_stem_reads_pixels_in_pairs(corpus, exported, size):
    """In the file if its canvas is fixed, and otherwise once detsdk has loaded it."""
    path = exported(corpus / "models/checkpoints/yolov5n.pt", "litert", precision="fp16", size=size)
    model = read_litert(path)
    assert (
        ((16, 6, 3, 6) in [tensor.shape for tensor in model.tensors])
        == bool(size)
        != bool(with_paired_pixels(model))
    )
    assert_sparse_is_exact(
        Detector.from_file(path, threads=1), load_image(corpus / "frame-720p.jpg"), (0.25,)
    )


def test_int8_keeps_its_accuracy(corpus, exported):
    source = corpus / "models/checkpoints/yolov5n.pt"
    detector = Detector.from_file(
        exported(source, "litert", precision="int8", calibration=corpus / "coco-yolo-txt"), threads=1
    )
    assert_sparse_is_exact(detector, load_image(corpus / "frame-720p.jpg"), (0.002, 0.25))
    upstream = 30.63
    assert (
        evaluate_coco(detector, corpus / "coco/images", corpus / "coco/instances.json").points["map"]
        > upstream - 1
    )
