"""What a 32-bit ARM board must do, with NumPy, ncnn and no other large package. It needs no pytest.

python -m tests.platforms.arrays_only EXPORTS SDK

EXPORTS is made by exports.py, and SDK holds the test double of HiSilicon's libraries.
"""

import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import detsdk
from detsdk import Detector
from detsdk.errors import MissingDependencyError
from detsdk.nnie.board import library
from tests.nnie.board import Board, forged_wk

ABSENT = ("cv2", "onnx", "onnxruntime", "PIL", "av", "pi_heif", "yaml", "MNN", "ai_edge_litert")
RELEASED = Path(__file__).parents[1] / "released/format-1"


def assert_finds(found, expected, pixels):
    np.testing.assert_allclose(found.xyxy, expected["xyxy"], atol=pixels)
    np.testing.assert_allclose(found.landmarks, expected["landmarks"], atol=pixels)
    np.testing.assert_allclose(found.confidence, expected["confidence"], atol=pixels / 50)


def check_ncnn(exports, picture, expected):
    for name in sorted(name for name in expected if name.startswith("ncnn")):
        with Detector.from_file(exports / name, threads=1) as detector:
            agreement = detsdk.verify(detector)
            assert agreement.passed, f"{name}: {agreement}"
            assert_finds(detector.detect(picture), expected[name], 4 if name[5:] in ("int8", "bf16") else 0.1)
    detector = pickle.loads(pickle.dumps(Detector.from_file(exports / "ncnn-fp32", threads=1)))
    images = [picture[..., 1], np.dstack([picture, picture[..., 0]])]
    assert [len(result.detections) for result in detsdk.detect_many(detector, images)] == [1, 1]
    assert detsdk.verify(RELEASED / "ncnn", threads=1).passed


def check_ncnn_without_a_spec(exports, picture, expected, scratch):
    shutil.copytree(exports / "ncnn-fp32", scratch / "bare", ignore=shutil.ignore_patterns("*.json"))
    spec = Detector.from_file(exports / "ncnn-fp32").spec
    bare = Detector.from_file(scratch / "bare", size=spec.size, anchors=spec.anchors, landmarks=5, threads=1)
    assert_finds(bare.detect(picture), expected["ncnn-fp32"], 0.1)


def check_wk(exports, sdk, picture, expected, scratch):
    """ncnn does the pretend chip's arithmetic."""
    engine = Detector.from_file(exports / "ncnn-fp32", threads=1)
    stored = Path(shutil.copy(exports / "nnie-int8/face-starter.wk.spec.json", scratch))
    width, height = engine.size
    shapes = [output.shape[1:] for output in engine.forward(engine.preprocess(picture)[0])]
    outputs = list(zip(json.loads(stored.read_text())["outputs"], shapes, strict=True))
    (scratch / "face-starter.wk").write_bytes(forged_wk((3, height, width), outputs))
    library.MPI, library.NNIE = str(sdk / "libmpi.so"), str(sdk / "libnnie.so")
    board = Board(sdk)
    board.compute_with((3, height, width), lambda pixels: engine.forward(pixels[:, ::-1] / 255))
    with Detector.from_file(scratch / "face-starter.wk") as detector:
        assert detsdk.verify(detector).passed
        assert_finds(detector.detect(picture), expected["nnie-int8"], 0.1)
    assert detsdk.inspect_model(scratch / "face-starter.wk")
    assert (board.objections, board.held) == ([], 0)


def check_the_rest_names_what_it_lacks(exports, picture, scratch):
    detector = Detector.from_file(exports / "ncnn-fp32", threads=1)
    (scratch / "names.yaml").write_text("names: [face]")
    attempts = [
        ("onnx", lambda: Detector.pretrained("face-starter")),
        ("onnx", lambda: Detector.from_file(RELEASED / "tiny.pt")),
        ("onnx", lambda: Detector.from_file(RELEASED / "nnie")),
        ("onnx", lambda: Detector.from_file(RELEASED / "tnn")),
        ("MNN", lambda: Detector.from_file(RELEASED / "mnn")),
        ("onnx", lambda: detsdk.export_model(RELEASED / "tiny.pt", "ncnn", scratch / "out")),
        ("pyyaml", lambda: Detector.from_file(exports / "ncnn-fp32", names=scratch / "names.yaml")),
        ("pillow", lambda: detector.detect(exports / "photos/0.png")),
        ("opencv", lambda: detsdk.align_faces(picture, detector.detect(picture))),
        ("av", lambda: detsdk.VideoWriter(scratch / "a.mp4", 10).write(picture)),
    ]
    for package, attempt in attempts:
        try:
            attempt()
        except MissingDependencyError as error:
            assert package in str(error), error
        else:
            raise AssertionError(f"It worked without {package}.")


def main(exports, sdk):
    assert not any(map(find_spec, ABSENT))
    picture = np.load(exports / "pictures.npz")["picture"]
    expected = {
        name: each["picture"] for name, each in json.loads((exports / "found.json").read_text()).items()
    }
    with tempfile.TemporaryDirectory() as name:
        check_ncnn(exports, picture, expected)
        check_ncnn_without_a_spec(exports, picture, expected, Path(name))
        check_wk(exports, sdk, picture, expected, Path(name))
        check_the_rest_names_what_it_lacks(exports, picture, Path(name))
    subprocess.run([sys.executable, "-m", "detsdk", "verify", exports / "ncnn-fp32"], check=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
