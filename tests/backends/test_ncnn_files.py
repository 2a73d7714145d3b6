"""ncnn accepts nearly anything, so detsdk must not."""

import shutil

import numpy as np
import pytest

from detsdk import Detector
from detsdk.backends import open_backend
from detsdk.backends.base import RunOptions
from detsdk.errors import ModelFileError, UnsupportedModelError
from detsdk.formats.model_file import read_model
from detsdk.spec import spec_path
from tests.matching import assert_same


@pytest.fixture
def param(exported, starter, tmp_path):
    """In the rows layout, and without its spec."""
    source = exported(starter, "ncnn", layout="rows")
    path = shutil.copytree(source.parent, tmp_path / "m") / source.name
    spec_path(path).unlink()
    return path


def edit(path, *pairs):
    text = path.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1 if old.startswith("0=") else -1)
    path.write_bytes(text.encode())


@pytest.mark.parametrize(
    "pairs",
    [
        [("images", "in0")],
        [("images", "data"), ("det_stride_8", "781"), ("det_stride_16", "367"), ("det_stride_32", "353")],
        [("7767517", "\ufeff7767517"), ("\n", "\r\n\r\n")],
    ],
)
def test_blob_names_and_line_endings_do_not_matter(param, pairs, face_detector, astronaut):
    edit(param, *pairs)
    assert_same(Detector.from_file(param, threads=1).detect(astronaut), face_detector.detect(astronaut))


def test_cell_counts_baked_into_a_reshape_fix_the_canvas(param, face_detector, astronaut):
    edit(param, ("0=-1 ", "0=6400 "), ("0=-1 ", "0=1600 "), ("0=-1 ", "0=400 "))
    found = Detector.from_file(param, threads=1, size=(640, 384)).detect(astronaut[:288])
    assert len(found)
    assert_same(found, face_detector.with_size((640, 640)).detect(astronaut[:288]))


@pytest.mark.parametrize("change", [lambda data: data[:-4], lambda data: data + bytes(400)])
def test_weights_of_another_length_are_refused(param, change):
    weights = param.with_suffix(".bin")
    weights.write_bytes(change(weights.read_bytes()))
    with pytest.raises(ModelFileError, match="does not match"):
        Detector.from_file(param)


@pytest.mark.parametrize("target", ["ncnn", "mnn"])
def test_altered_weights_of_the_right_length_fail_the_checksum(exported, starter, tmp_path, target):
    folder = shutil.copytree(exported(starter, target).parent, tmp_path / "m")
    weights = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    data = weights.read_bytes()
    weights.write_bytes(data[:500_000] + bytes(20_000) + data[520_000:])
    with pytest.raises(ModelFileError, match="checksum"):
        Detector.from_file(folder)


def test_a_custom_layer_is_named(param):
    edit(param, ("Pooling ", "MyPooling "))
    with pytest.raises(UnsupportedModelError, match="MyPooling"):
        Detector.from_file(param)


def test_the_samples_focus_layer_runs_on_stock_ncnn(tmp_path):
    layers = ["Input in 0 1 x", "YoloV5Focus focus 1 1 x y", "Dropout keep 1 1 y z"]
    (tmp_path / "m.param").write_text("\n".join(["7767517", "4 4", *layers, "Bias b 1 1 z out 0=12"]))
    (tmp_path / "m.bin").write_bytes(bytes(48))
    x = np.arange(3 * 64, dtype=np.float32).reshape(1, 3, 8, 8)
    (found,) = open_backend(read_model(tmp_path / "m.param"), RunOptions(1)).run(x, ["out"])
    quarters = [x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]]
    np.testing.assert_array_equal(found, np.concatenate(quarters, axis=1))


@pytest.mark.parametrize("size", ["0=640x384", "0=640, 1=384", "0=nan"])
def test_a_mistyped_size_on_the_input_layer_is_named(tmp_path, size):
    (tmp_path / "m.param").write_text(f"7767517\n2 2\nInput in 0 1 in {size}\nReLU out 1 1 in out\n")
    (tmp_path / "m.bin").write_bytes(bytes(4))
    with pytest.raises(ModelFileError, match="Layer in is damaged: it has the setting '0="):
        Detector.from_file(tmp_path / "m.param")
