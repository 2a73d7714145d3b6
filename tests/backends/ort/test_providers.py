"""Starting any GPU provider, and the demands of DirectML and Core ML."""

from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from detsdk import Detector
from detsdk.backends.ort import onnxruntime
from detsdk.errors import DeviceError, ModelFileError
from tests.backends.ort.conftest import COREML, CPU, CUDA, TENSORRT
from tests.matching import assert_same


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_missing_provider_is_an_error(device, starter, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.raises(DeviceError, match="onnxruntime-gpu"):
        Detector.from_file(starter, device=device)


@pytest.mark.parametrize(("device", "broken"), [("cuda", CUDA), ("tensorrt", TENSORRT)])
def test_a_provider_that_does_not_start_is_an_error(device, broken, gpu, starter):
    gpu.broken = (broken,)
    with pytest.raises(DeviceError, match="did not start"):
        Detector.from_file(starter, device=device, threads=1)


def test_directml_runs_take_turns_across_threads_and_models(gpu, starter, face_detector, astronaut):
    detectors = [Detector.from_file(starter, device="directml", threads=1, size=128) for _ in range(2)]
    with ThreadPoolExecutor(6) as pool:
        for found in pool.map(lambda detector: detector.detect(astronaut), detectors * 6):
            assert_same(found, face_detector.with_size(128).detect(astronaut))


def test_core_ml_is_given_the_format_that_takes_float16(gpu, starter, caplog):
    Detector.from_file(starter, device="coreml")
    assert gpu.asked == {COREML: {"ModelFormat": "MLProgram"}}
    assert not caplog.text


def test_convolutions_that_a_device_leaves_to_the_cpu_are_reported(gpu, starter, caplog):
    gpu.takes_nodes = False
    Detector.from_file(starter, device="coreml")
    count = sum(node.op_type == "Conv" for node in onnx.load(starter).graph.node)
    assert f"cannot take {count} of the model's {count} convolutions" in caplog.text


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_truncated_file_is_named_on_a_gpu_too(gpu, starter, tmp_path, device):
    (tmp_path / "m.onnx").write_bytes(starter.read_bytes()[:9000])
    with pytest.raises(ModelFileError, match="truncated"):
        Detector.from_file(tmp_path / "m.onnx", device=device)
