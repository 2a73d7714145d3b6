"""The edits that make a LiteRT export faster as it loads, each against the unedited file on stock LiteRT."""

from itertools import pairwise

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from detsdk.backends.litert import interpreters
from detsdk.backends.litert.interpreters import InterpreterPool, tensor_shapes
from detsdk.formats.litert.editing import extract_subgraph
from detsdk.formats.litert.joins import with_joins_by_rows
from detsdk.formats.litert.model import CONCATENATION, LitertModel
from detsdk.formats.litert.stem import with_paired_pixels, with_reversed_channels
from detsdk.graph.builder import GraphBuilder
from detsdk.graph.edit import set_size
from detsdk.graph.litert.file import serialised
from detsdk.graph.litert.graph import halve_weights
from detsdk.graph.litert.translation import translate
from detsdk.graph.lowering import lower
from detsdk.quantise.litert import LitertQuantiser
from detsdk.spec import Head, pack
from tests.export.targets.litert.stock import is_all_delegated, run_stock
from tests.export.targets.models import noise

HEAD = Head(layout="cells", outputs=("result",), strides=(1,), parts=pack(box=(4, "none")), box_code="pixels")
PRECISIONS = ("fp32", "fp16", "int8")


def pixels(height, width, precision="fp32"):
    values = np.random.default_rng(width).integers(0, 256, (1, height, width, 3), np.uint8)
    return values if precision == "int8" else values / np.float32(255)


def written(build, precision, any_canvas=True):
    """The file of a graph that states a canvas of 16x16."""
    builder = GraphBuilder()
    builder.op("Mul", build(builder), np.float32(2), output="result")
    model = ir.from_proto(builder.model({"images": (1, 3, 16, 16)}, {"result": None}))
    set_size(model, (16, 16))
    graph = translate(lower(model, "test"), any_canvas, canvas_multiple=4)
    if precision == "fp16":
        halve_weights(graph)
    elif precision == "int8":
        graph = LitertQuantiser(graph, HEAD, lambda: [pixels(16, 16)]).quantise(0)
    return serialised(graph)


def assert_same_result(data, image, edited, fed):
    interpreter, found = run_stock(edited, fed)
    expected = run_stock(data, image)[1]["result"]
    assert is_all_delegated(interpreter) and expected.std() > 0.1
    np.testing.assert_allclose(found["result"], expected, atol=1e-3 * (image.dtype != np.uint8), strict=True)


def stem(kernel, stride, padding):
    weights, bias = noise(4, 3, kernel, kernel), noise(4)
    return lambda g: g.op("Conv", "images", weights, bias, strides=[stride] * 2, pads=[padding] * 4)


@pytest.mark.parametrize(
    ("window", "precision", "any_canvas"),
    [
        ((3, 2, 1), "int8", True),
        ((3, 2, 1), "int8", False),
        *(((6, 2, 2), each, True) for each in PRECISIONS),
    ],
)
def test_the_usual_stems_read_pairs(window, precision, any_canvas):
    data = written(stem(*window), precision, any_canvas)
    image = pixels(*((8, 28) if any_canvas else (16, 16)), precision)
    assert_same_result(
        data, image, with_paired_pixels(LitertModel(data)), image.reshape(*image.shape[:2], -1, 6)
    )


@settings(max_examples=40)
@example(3, 2, 2, "int8")
@given(st.integers(1, 7), st.sampled_from([1, 2, 4]), st.integers(0, 3), st.sampled_from(PRECISIONS))
def test_any_stem_is_left_alone_or_gives_the_same(kernel, stride, padding, precision):
    data, image = written(stem(kernel, stride, padding), precision), pixels(12, 20, precision)
    paired = with_paired_pixels(LitertModel(data))
    assert_same_result(data, image, paired or data, image.reshape(1, 12, 10, 6) if paired else image)


@pytest.mark.parametrize("window", [(3, 2, 1), (6, 2, 2), (5, 1, 2)])
def test_an_int8_stem_takes_bgr(window):
    data, image = written(stem(*window), "int8"), pixels(12, 20, "int8")
    model = LitertModel(data)
    paired = with_paired_pixels(model)
    fed = image[..., ::-1].reshape(1, 12, -1, 6 if paired else 3)
    assert_same_result(data, image, with_reversed_channels(model, paired or data), fed)


def joined(data, width):
    return with_joins_by_rows(data, tensor_shapes(data, (1, 12, width, 3)))


def block(depths=(4, 4, 4), padding=1, kernel=1, **reader):
    def build(g):
        parts = [g.op("Conv", "images", noise(depths[0], 3, 3, 3), strides=[2, 2], pads=[padding] * 4)]
        for before, depth in pairwise(depths):
            parts.append(g.silu(g.op("Conv", parts[-1], noise(depth, before, 1, 1))))
        weights = noise(6, sum(depths) // reader.get("group", 1), kernel, kernel)
        return g.op("Relu", g.op("Conv", g.op("Concat", *parts, axis=1), weights, noise(6), **reader))

    return build


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(("width", "padding"), [(4, 1), (16, 1), (28, 1), (28, 0)])
def test_equal_parts_are_joined_by_rows(precision, width, padding):
    data, image = written(block(padding=padding), precision), pixels(12, width, precision)
    edited = joined(data, width)
    assert (6, 1, 3, 4) in [tensor.shape for tensor in LitertModel(edited).tensors]
    assert_same_result(data, image, edited, image)


@pytest.mark.parametrize(
    "near_miss",
    [{"depths": (4, 8)}, {"kernel": 3}, {"strides": [2, 2]}, {"group": 2}],
    ids=str,
)
def test_other_joins_are_left_alone(near_miss):
    data = written(block(**near_miss), "fp32")
    assert joined(data, 28) == data


def test_a_pooled_map_is_one_cell_wide_on_any_canvas():
    def build(g):
        maps = [g.op("Conv", "images", noise(4, 3, side, side), pads=[side // 2] * 4) for side in (1, 3)]
        for kernel in ((16, 1), (1, 16)):  # a mean, as `means_to_convolutions` spells it
            maps = [
                g.op("Conv", each, np.full((4, 1, *kernel), 1 / 16, np.float32), group=4) for each in maps
            ]
        return g.op("Mul", "images", g.op("Conv", g.op("Concat", *maps, axis=1), noise(3, 8, 1, 1)))

    data, image = written(build, "fp32"), pixels(12, 32)
    assert joined(data, 32) != data
    assert_same_result(data, image, joined(data, 32), image)


def test_a_join_that_a_branch_reads_is_left_alone():
    data = written(block(), "fp32")
    model = LitertModel(data)
    position, join = next(item for item in enumerate(model.operators) if item[1].code == CONCATENATION)
    trunk = extract_subgraph(model, data, range(position + 1), model.inputs[0].index, join.outputs)
    assert joined(trunk, 28) == trunk


@pytest.fixture
def resized(monkeypatch):
    """Lists the width of each input that an interpreter is made ready for, and whether it has its rows joined."""
    log, resize = [], interpreters._SizedInterpreter.resize

    def logged(ready, shape):
        log.append((shape[2], not ready.is_resizable))
        resize(ready, shape)

    monkeypatch.setattr(interpreters._SizedInterpreter, "resize", logged)
    return log


def run_widths(data, widths):
    pool = InterpreterPool(data, 1, joins_rows=True)
    for width in widths:
        image = pixels(12, width)
        np.testing.assert_allclose(
            pool.run(image)[0], run_stock(data, image)[1]["result"], atol=1e-3, strict=True
        )


def test_a_pool_joins_rows_for_its_first_width_and_gives_that_up_for_another(resized):
    run_widths(written(block(), "fp32"), [28, 16, 16, 8, 28])
    assert resized == [(28, True), (16, False), (8, False), (28, False)]


def test_a_pool_runs_the_file_as_it_is_if_the_edit_fails(resized, monkeypatch):
    monkeypatch.setattr(interpreters, "with_joins_by_rows", lambda data, shapes: data[:200])
    run_widths(written(block(), "fp32"), [28, 28])
    assert resized == [(28, False)]


@pytest.mark.parametrize("room", [0, 10**9])
def test_new_shapes_soon_take_the_place_of_old_favourites(resized, monkeypatch, room):
    monkeypatch.setattr(interpreters, "_MOST_IDLE_WEIGHTS", room)
    run_widths(written(block(), "fp32"), [4, 8] * 30 + [12, 16] * 30)
    assert len(resized) <= 2 + 2 * 6
