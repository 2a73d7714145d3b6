import shlex
import shutil

import cv2
import numpy as np
import onnx
import pytest

from detsdk import Detector, export_model
from detsdk.errors import ExportError, ModelFileError
from detsdk.graph.builder import GraphBuilder
from detsdk.nnie.caffe.net import read_prototxt
from detsdk.nnie.report import describe
from tests.matching import assert_matches_reference, assert_same
from tests.nnie.networks import assert_close, run, run_with_mnn

STOCK = {"Convolution", "Deconvolution", "Pooling", "Concat", "Eltwise", "Sigmoid", "ReLU", "Scale"}
RED_FINDER = {"anchors": [8, 8], "landmarks": 0}


def settings_of(cfg):
    return dict(line[1:].split("] ") for line in cfg.read_bytes().decode("ascii").splitlines())


def red_finder(path):
    """A detector of one head, whose objectness follows its input's first channel alone."""
    kernel, graph = np.zeros((6, 3, 8, 8), np.float32), GraphBuilder()
    kernel[4, 0] = 12 / 64
    graph.op("Conv", "images", kernel, np.float32([0, 0, 0, 0, -9, 5]), strides=[8, 8], output="head")
    onnx.save(graph.model({"images": (1, 3, 64, 96)}, {"head": None}), path)
    return path


def test_the_caffe_files_find_what_the_source_does(float_detector, face_detector, astronaut):
    expected = face_detector.with_size(float_detector.size).detect(astronaut)
    assert len(expected)
    assert_same(float_detector.detect(astronaut), expected, pixels=0.01, score=1e-4)
    assert str(float_detector.runtime).startswith("nnie emulated by onnxruntime")


def test_another_caffe_reader_gives_the_heads_of_the_source(face_export, face_detector, astronaut, tmp_path):
    source = face_detector.with_size(face_export.spec.size)
    rgb, _ = source.preprocess(astronaut)
    heads = dict(zip(face_export.spec.outputs, source.forward(rgb), strict=True))
    assert_close(run_with_mnn(face_export.path, rgb[:, ::-1], heads, tmp_path), heads, 5e-3)


def test_only_stock_layers_and_the_heads_are_written(face_export):
    net = read_prototxt(face_export.path)
    assert {layer.kind for layer in net.layers} <= STOCK
    heads = [(layer.kind, layer.name) for layer in net.layers if layer.tops[0] in net.outputs]
    assert heads == [("Convolution", name) for name in face_export.spec.outputs]
    assert describe(face_export.path)["rejected"] == []


def test_the_printed_command_finds_every_file(face_export):
    folder = face_export.path.parent
    command = face_export.to_dict()["mapper_command"]
    assert shlex.split(command) == ["cd", str(folder), "&&", "nnie_mapper_12", "face-starter.cfg"]
    assert face_export.notes[-1] == command
    settings = settings_of(folder / "face-starter.cfg")
    assert all(
        (folder / settings[key]).is_file() for key in ("prototxt_file", "caffemodel_file", "image_list")
    )
    assert (folder / f"{settings['instruction_name']}.wk.spec.json").is_file()
    assert (settings["compile_mode"], settings["batch_num"], settings["is_simulation"]) == ("0", "1", "0")


def test_calibration_images_are_letterboxed(face_export, astronaut):
    folder = face_export.path.parent
    names = (folder / "face-starter.calibration.txt").read_text().splitlines()
    expected = np.pad(cv2.resize(astronaut, (224, 224)), [(0, 0), (32, 32), (0, 0)], constant_values=114)
    assert len(names) == 3
    np.testing.assert_array_equal(cv2.imread(str(folder / names[0])), expected)


def test_the_mapper_settings_let_the_model_see_red(tmp_path):
    """In wllkk/yolov5-nnie's report 1, the colour order was lost between the model and the cfg."""
    result = export_model(
        red_finder(tmp_path / "red.onnx"),
        "nnie",
        tmp_path / "out",
        size=(96, 64),
        precision="int16",
        **RED_FINDER,
    )
    picture = np.full((64, 96, 3), (255, 0, 0), np.uint8)
    picture[16:24, 72:80] = (0, 0, 255)
    np.testing.assert_allclose(Detector.from_file(result.path).detect(picture).xyxy, [[72, 16, 80, 24]])

    settings = settings_of(tmp_path / "out/red.cfg")
    assert [settings[key] for key in ("RGB_order", "image_type", "norm_type", "compile_mode")] == [
        "BGR",
        "1",
        "3",
        "1",
    ]
    on_the_chip = picture.transpose(2, 0, 1)[None] * np.float32(settings["data_scale"])
    expected = np.full((8, 12), -9.0)
    expected[2, 9] = 3
    np.testing.assert_allclose(run(result.path, on_the_chip)["det_stride_8"][0, 4], expected, atol=1e-4)


def test_names_stay_text(tmp_path):
    paths = [
        export_model(red_finder(tmp_path / f"{stem}.onnx"), "nnie", tmp_path / "out", **RED_FINDER).path
        for stem in ("人脸 [a] $(b)", "车牌 [a] $(b)")
    ]
    assert paths[0] != paths[1]
    for path in paths:
        assert shlex.quote(path.name) == path.name
        assert settings_of(path.with_suffix(".cfg"))["prototxt_file"] == f"./{path.name}"


def test_a_broken_limit_is_named_and_nothing_is_written(tmp_path):
    with pytest.raises(ExportError, match=r"images_bgr breaks a limit of NNIE.*4096"):
        export_model(
            red_finder(tmp_path / "red.onnx"), "nnie", tmp_path / "out", size=(4104, 64), **RED_FINDER
        )
    assert not (tmp_path / "out").exists()


def test_a_layer_that_breaks_a_limit_is_traced_to_its_node(tmp_path):
    graph = GraphBuilder()
    graph.scope = "neck"
    x = graph.op("Conv", "images", np.ones((1, 3, 8, 8), np.float32), strides=[8, 8])
    x = graph.op("MaxPool", x, kernel_shape=[1, 257], pads=[0, 128, 0, 128])
    graph.op("Conv", x, np.full((6, 1, 1, 1), -0.01, np.float32), output="head")
    onnx.save(graph.model({"images": (1, 3, 64, 64)}, {"head": None}), tmp_path / "a.onnx")
    with pytest.raises(
        ExportError, match="from node neck/MaxPool_1, breaks a limit of NNIE: its kernel is 257"
    ):
        export_model(tmp_path / "a.onnx", "nnie", tmp_path / "out", **RED_FINDER)


def test_exporting_again_warns_of_a_stale_wk_and_leaves_it(tmp_path):
    source, out = red_finder(tmp_path / "red.onnx"), tmp_path / "out"
    export_model(source, "nnie", out, **RED_FINDER)
    (out / "red.wk").write_bytes(b"compiled")
    assert any(
        "red.wk in that folder" in note for note in export_model(source, "nnie", out, **RED_FINDER).notes
    )
    assert (out / "red.wk").read_bytes() == b"compiled"


def test_altered_weights_are_refused(face_export, tmp_path):
    weights = shutil.copytree(face_export.path.parent, tmp_path / "copy") / "face-starter.caffemodel"
    weights.write_bytes(weights.read_bytes()[:-200] + bytes(20) + weights.read_bytes()[-180:])
    with pytest.raises(ModelFileError, match="checksum"):
        Detector.from_file(tmp_path / "copy")


@pytest.mark.parametrize(
    ("source", "reference"),
    [
        ("checkpoints/yolov5n.pt", "yolov5n"),
        ("onnx/yolov5n-focus.onnx", "yolov5n"),
        ("checkpoints/yolov5n-0.5.pt", "yolov5n-0.5"),
    ],
)
def test_real_models_match_pytorch_and_another_caffe_reader(corpus, exported, tmp_path, source, reference):
    path = exported(corpus / "models" / source, "nnie")
    detector = Detector.from_file(path, threads=1)
    assert_matches_reference(detector, corpus, reference)
    assert {layer.kind for layer in read_prototxt(path).layers} <= STOCK
    tensor, _ = detector.preprocess(corpus / "frame-720p.jpg")
    heads = dict(zip(detector.spec.outputs, detector.forward(tensor), strict=True))
    assert_close(run_with_mnn(path, tensor, heads, tmp_path), heads, 5e-3)
