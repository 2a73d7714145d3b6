"""What detsdk asks of CUDA, and how it feeds it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from detsdk import Detector, detect_many, verify
from detsdk.backends.base import RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.errors import DeviceError, InferenceError
from detsdk.runner import Runner
from tests.backends.ort.conftest import CUDA
from tests.export.targets.models import CANVAS
from tests.foreign import Editor
from tests.matching import assert_same


def test_cuda_takes_an_index_and_computes_in_float32(gpu, starter):
    assert Detector.from_file(starter, device="CUDA:1", threads=1).runtime.device == "cuda:1"
    assert gpu.asked == {
        CUDA: {
            "device_id": "1",
            "use_tf32": "0",
            "cudnn_conv_algo_search": "HEURISTIC",
            "arena_extend_strategy": "kSameAsRequested",
        }
    }


@pytest.mark.parametrize(("target", "tensor_cores"), [("tensorrt", "1"), ("onnx", "0")])
def test_cuda_keeps_its_tensor_cores_for_float16_arithmetic_only(
    exported, starter, request, target, tensor_cores
):
    path = exported(starter, target, size=CANVAS, precision="fp16")  # `onnx` only stores float16
    gpu = request.getfixturevalue("gpu")
    Detector.from_file(path, device="cuda", threads=1)
    assert gpu.asked[CUDA]["use_tf32"] == tensor_cores


@pytest.mark.parametrize("confidence", [0.25, 1e-6])  # at which far more cells pass than usually come down
def test_cuda_takes_bytes_and_finds_what_the_cpu_does(gpu, starter, face_detector, astronaut, confidence):
    detector = Detector.from_file(starter, device="cuda", threads=1, size=256)
    assert detector.preprocess(astronaut)[0].dtype == np.uint8
    found, expected = (
        each.with_size(256).detect(astronaut, confidence, iou=1) for each in (detector, face_detector)
    )
    assert len(found) == len(expected) > (0 if confidence > 0.1 else 1500)
    np.testing.assert_allclose(np.sort(found.xyxy, axis=0), np.sort(expected.xyxy, axis=0), atol=0.01)


def test_an_export_verifies_on_cuda(exported, starter, request):
    path = exported(starter, "onnx")
    request.getfixturevalue("gpu")
    assert verify(path, device="cuda").passed


@pytest.mark.parametrize("bound_to_one", [False, True])
def test_detect_many_fills_batches_and_keeps_order(
    gpu, starter, face_detector, astronaut, tmp_path, bound_to_one
):
    path = starter
    if bound_to_one:  # and without an error, so that a batch would be taken for one picture
        editor = Editor(starter)
        firsts = [editor.op("Slice", head, [0], [1], [0]) for head in editor.heads]
        path = editor.save(tmp_path / "m.onnx", firsts)
        spec = replace(face_detector.spec, outputs=tuple(firsts), check=None, checksum=None)
        (tmp_path / "m.onnx.spec.json").write_text(spec.to_json())
    pictures = [astronaut[: 300 if at % 5 else 512, at * 4 :][:, :400] for at in range(24)]
    pictures[7] = cv2.imencode(".jpg", pictures[7])[1].tobytes()[:3000]
    results = list(detect_many(Detector.from_file(path, device="cuda", threads=2, size=128), pictures))
    assert gpu.largest_batch == 8
    assert [at for at, result in enumerate(results) if result.error] == [7]
    for picture, result in zip(pictures, results, strict=True):
        if not result.error:
            assert len(result.detections)
            assert_same(result.detections, face_detector.with_size(128).detect(picture), pixels=0.01)


def test_cuda_stops_planning_for_shapes_that_recur(gpu, starter, astronaut):
    detector, plans = Detector.from_file(starter, device="cuda", threads=1, size=96), []
    for _ in range(5):
        for height in (100, 300, 500):
            detector.detect(astronaut[:height])
        plans.append(gpu.plans_made)
    assert plans[0] < plans[1] and plans[-2] == plans[-1]


def test_cuda_gives_its_further_sessions_up_if_memory_runs_out(gpu, starter, face_detector, astronaut):
    detector, gpu.most_sessions = Detector.from_file(starter, device="cuda", threads=1, size=96), 2
    for height in (100, 300, 500) * 5:
        assert_same(
            detector.detect(astronaut[:height]), face_detector.with_size(96).detect(astronaut[:height])
        )
    assert gpu.ran_out


def test_cuda_reports_nan(gpu, starter, face_detector, astronaut):
    spoilt = OrtBackend(starter, RunOptions(1, "cuda")).scaling_bytes(
        np.full(3, np.nan, "f"), np.zeros(3, "f")
    )
    with pytest.raises(InferenceError, match="NaN"):
        Runner(starter, spoilt, face_detector.spec, 128).detect(astronaut)


def test_missing_cuda_libraries_are_named_in_the_error_and_not_on_stdout(gpu, starter, capsys):
    gpu.libraries_installed = False
    with pytest.raises(DeviceError, match=r'libcublas.*pip install "onnxruntime-gpu\[cuda,cudnn\]"'):
        Detector.from_file(starter, device="cuda")
    assert capsys.readouterr().out == ""
