"""What an ncnn graph's layers show of the one size that it takes."""

import pytest

from detsdk.errors import ModelFileError, UnsupportedModelError
from detsdk.formats.metadata import stated_size
from detsdk.formats.ncnn_param import read_param
from detsdk.formats.ncnn_shapes import baked_size

FINE = "Convolution fine 1 1 in a 0=4 1=1 3=8 6=12"
COARSE = "Convolution coarse 1 1 in b 0=4 1=1 3=64 6=12"


def param(tmp_path, *layers, size=""):
    lines = [f"Input in 0 1 in {size}", *layers]
    (tmp_path / "m.param").write_text("\n".join(["7767517", f"{len(lines)} 9", *lines]))
    return read_param(tmp_path / "m.param")


def added(blob, width, height):
    return (
        f"MemoryData {blob}m 0 1 {blob}m 0={width} 1={height} 2=4",
        f"BinaryOp {blob}s 2 1 {blob}m {blob} {blob}s",
    )


def test_constant_maps_show_the_size(tmp_path):
    assert baked_size(param(tmp_path, FINE, COARSE, *added("a", 64, 36), *added("b", 8, 5)), None) == (
        512,
        288,
    )
    with pytest.raises(ModelFileError, match="different input sizes"):
        baked_size(param(tmp_path, FINE, COARSE, *added("a", 64, 36), *added("b", 8, 8)), None)


def test_a_coarse_grid_may_overhang_the_canvas(tmp_path):
    layers = FINE, COARSE, "Reshape ar 1 1 a ar 0=1200 1=4", "Reshape br 1 1 b br 0=20 1=4"
    assert baked_size(param(tmp_path, *layers), None) == (320, 240)


def test_a_size_that_nothing_shows_can_be_written_on_the_input(tmp_path):
    layers = FINE, "InnerProduct all 1 1 a c 0=2 2=512"
    with pytest.raises(UnsupportedModelError, match="0=WIDTH 1=HEIGHT"):
        baked_size(param(tmp_path, *layers), None)
    mended = param(tmp_path, *layers, size="0=128 1=32")
    assert baked_size(mended, stated_size(mended.metadata)) == (128, 32)


def test_only_the_convolution_of_a_pooled_vector_becomes_an_inner_product(tmp_path):
    gate = "Pooling mean 1 1 a p 0=1 4=1", "Convolution gate 1 1 p g 0=2 1=1 5=1 6=8 9=1"
    layers = param(tmp_path, FINE, *gate, "Convolution plain 1 1 a h 0=2 1=1 6=8").layers
    assert [layer.kind for layer in layers[3:]] == ["InnerProduct", "Convolution"]
    assert layers[3].parameters == {0: "2", 1: "1", 2: "8", 9: "1"}
