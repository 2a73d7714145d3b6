"""TensorRT's profiles of shapes, and its cache of engines."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from detsdk import Detector
from detsdk.backends.base import RunOptions
from detsdk.backends.ort import OrtBackend, onnxruntime
from detsdk.errors import DeviceError, InferenceError
from tests.backends.ort.conftest import CUDA, TENSORRT, TF32
from tests.export.targets.models import CANVAS
from tests.matching import assert_same


def reshaping(target, name="images"):
    """A graph that claims any size, and takes those that reshape to `target`."""
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Reshape", [name, "target"], ["out"])],
        "graph",
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3, "height", "width"])],
        [onnx.helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.int64(target), "target")],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    return OrtBackend(model.SerializeToString(), RunOptions(1, "tensorrt"))


def run_at(backend, height, width):
    return backend.run(np.zeros((1, 3, height, width), np.float32), ["out"])[0]


@pytest.mark.parametrize("size", [320, 1344])
def test_tensorrt_builds_no_engine_after_a_jobs_first_picture(gpu, starter, astronaut, size):
    detector = Detector.from_file(starter, device="tensorrt", threads=1, size=size)
    detector.detect(astronaut[:100])
    built = gpu.engines_built
    for picture in (astronaut[:, :100], astronaut[:2], astronaut[:, :2], astronaut[:200]):
        detector.detect(picture)
    assert gpu.engines_built == built == (1 if size <= 1280 else 2)


def test_tensorrts_range_starts_at_a_size_that_the_graph_takes(gpu):
    assert run_at(reshaping([-1, 3, 64, 64]), 64, 640).shape == (10, 3, 64, 64)
    assert gpu.asked[TENSORRT]["trt_profile_min_shapes"] == "images:1x3x64x64"
    assert gpu.engines_built == 1


@pytest.mark.parametrize("side", [128, 320])
def test_tensorrt_builds_only_for_the_one_size_of_a_graph_that_claims_any(gpu, side):
    backend = reshaping([3, side, side])
    with pytest.raises(InferenceError):
        run_at(backend, 448, 704)
    for _ in range(2):
        assert run_at(backend, side, side).shape == (3, side, side)
    assert gpu.engines_built == 1


def test_an_input_name_that_a_profile_cannot_hold_still_runs(gpu):
    assert run_at(reshaping([-1], name="input:0"), 32, 32).shape == (3 * 32 * 32,)


def test_a_graph_that_tensorrt_splits_needs_a_fixed_canvas(
    face_detector, exported, starter, astronaut, request
):
    fixed, face = (
        exported(starter, "tensorrt", size=CANVAS),
        face_detector.with_size(CANVAS).detect(astronaut),
    )
    request.getfixturevalue("gpu").splits_graph = True
    with pytest.raises(DeviceError, match="--to tensorrt"):
        Detector.from_file(starter, device="tensorrt")
    assert_same(Detector.from_file(fixed, device="tensorrt", threads=1).detect(astronaut), face)


def test_an_engine_belongs_to_its_libraries_and_arithmetic(gpu, starter, monkeypatch):
    def folder():
        Detector.from_file(starter, device="tensorrt", threads=1)
        return gpu.asked[TENSORRT]["trt_engine_cache_path"]

    folders = {folder()}
    assert (os.environ[TF32], gpu.asked[CUDA]["use_tf32"]) == ("0", "0")
    monkeypatch.setenv(TF32, "1")
    folders.add(folder())
    monkeypatch.setattr(onnxruntime, "__version__", "99")
    folders.add(folder())
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="99"))
    assert len(folders | {folder()}) == 4


def test_tensorrt_comes_first_and_caches_its_engine(
    face_detector, exported, starter, astronaut, tmp_path, request
):
    path, face = exported(starter, "tensorrt", size=CANVAS), face_detector.with_size(CANVAS).detect(astronaut)
    gpu = request.getfixturevalue("gpu")  # only now, as the export needs the real runtime
    assert_same(Detector.from_file(path, device="tensorrt", threads=1).detect(astronaut), face)
    assert list(gpu.asked) == [TENSORRT, CUDA]
    assert gpu.asked[TENSORRT]["trt_engine_cache_enable"] == "True"
    folder = Path(gpu.asked[TENSORRT]["trt_engine_cache_path"])
    assert folder.is_dir() and folder.is_relative_to(tmp_path / "cache")


def test_a_retrained_model_of_the_same_name_gets_another_engine(gpu, starter, tmp_path):
    def cache_of(path):
        Detector.from_file(path, device="tensorrt", threads=1)
        return gpu.asked[TENSORRT]["trt_engine_cache_path"]

    path = shutil.copy(starter, tmp_path / "best.onnx")
    before = cache_of(path)
    assert cache_of(path) == before
    model = onnx.load(path)
    kernel = next(item for item in model.graph.initializer if len(item.dims) == 4)
    kernel.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(kernel), kernel.name))
    onnx.save(model, path)
    assert cache_of(path) != before


def test_a_cache_that_cannot_be_made_is_named(gpu, starter, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    with pytest.raises(DeviceError, match="DETSDK_CACHE"):
        Detector.from_file(starter, device="tensorrt")


def test_new_external_weights_of_any_name_get_another_engine(gpu, starter, tmp_path):
    onnx.save(onnx.load(starter), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    for first_byte in (b"\0", b"\1"):
        (tmp_path / "weights").write_bytes(first_byte + (tmp_path / "weights").read_bytes()[1:])
        Detector.from_file(tmp_path / "m.onnx", device="tensorrt", threads=1)
    assert len(list((tmp_path / "cache/tensorrt").iterdir())) == 2
