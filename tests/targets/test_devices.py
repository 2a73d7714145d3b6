"""What detsdk asks of ONNX Runtime's GPU providers. A stand-in records that, and computes on the CPU."""

import shutil
from pathlib import Path

import onnx
import pytest

from detsdk import Detector
from detsdk.backends.ort import onnxruntime
from detsdk.errors import DeviceError, ModelFileError
from tests.matching import assert_same
from tests.targets.models import CANVAS

TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    class Session(onnxruntime.InferenceSession):
        asked = None
        broken = ()

        def __init__(self, model, settings, providers, **options):
            Session.asked = dict(providers)
            super().__init__(model, settings, [CPU], **options)

        def get_providers(self):
            return [name for name in (*self.asked, CPU) if name not in self.broken]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setenv("DETSDK_CACHE", str(tmp_path / "cache"))
    return Session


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


def test_cuda_takes_an_index(gpu, starter):
    assert Detector.from_file(starter, device="CUDA:1", threads=1).runtime.device == "cuda:1"
    assert gpu.asked == {CUDA: {"device_id": "1"}}


def test_tensorrt_comes_first_and_caches_its_engine(face, exported, starter, astronaut, tmp_path, request):
    path = exported(starter, "tensorrt", size=CANVAS)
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


def test_a_truncated_file_is_named_on_tensorrt_too(gpu, starter, tmp_path):
    (tmp_path / "m.onnx").write_bytes(starter.read_bytes()[:9000])
    with pytest.raises(ModelFileError, match="truncated"):
        Detector.from_file(tmp_path / "m.onnx", device="tensorrt")
