"""Each rewrite keeps the function, and leaves a near miss alone."""

import numpy as np
import onnx_ir as ir
import pytest

from detsdk.backends.base import RunOptions
from detsdk.backends.ort import OrtBackend
from detsdk.errors import ExportError
from detsdk.graph.builder import GraphBuilder
from detsdk.graph.edit import set_size, to_proto
from detsdk.graph.rewrites.floats import store_weights_as_float16
from detsdk.graph.rewrites.focus import fold_focus_slices
from detsdk.graph.rewrites.pixels import reverse_input_channels
from detsdk.graph.rewrites.plain_forms import hard_swish_as_product, resize_by_scales
from detsdk.graph.rewrites.shortcuts import fold_shortcuts
from detsdk.graph.rewrites.shuffle import gathers_to_transposes, shuffles_to_gathers
from detsdk.graph.rewrites.stem import stem_as_space_to_depth
from detsdk.graph.rewrites.upsample import convolve_before_upsampling

RAMP = np.arange(3 * 8 * 12, dtype=np.float32).reshape(1, 3, 8, 12) / 100 - 1


def ints(*values):
    return np.array(values, np.int64)


def conv(graph, x, inputs, outputs=6, kernel=1, **settings):
    random = np.random.default_rng(inputs)
    weights = random.normal(size=(outputs, inputs, kernel, kernel)).astype(np.float32)
    return graph.op("Conv", x, weights, random.normal(size=outputs).astype(np.float32), **settings)


def built(build, *arguments):
    graph = GraphBuilder()
    graph.op("Neg", build(graph, *arguments), output="out")
    model = ir.from_proto(graph.model({"x": RAMP.shape}, {"out": None}))
    set_size(model, (12, 8))
    return model


def run(model, x=RAMP):
    return OrtBackend(to_proto(model).SerializeToString(), RunOptions(1)).run(x, ["out"])[0]


def focus(graph, phases):
    parts = [graph.op("Slice", "x", ints(*phase), ints(99, 99), ints(2, 3), ints(2, 2)) for phase in phases]
    return conv(graph, graph.op("Concat", *parts, axis=1), 12, kernel=3, pads=[1] * 4)


def shuffle(graph, order):
    apart = graph.op("Reshape", conv(graph, "x", 3), ints(1, 2, 3, 8, 12))
    return graph.op("Reshape", graph.op("Transpose", apart, perm=order), ints(1, 6, 8, 12))


def gather(graph, order):
    return graph.op("Gather", conv(graph, "x", 3), ints(*order), axis=1)


def resize(graph, height):
    return graph.op("Resize", "x", "", "", ints(1, 3, height, 24), mode="nearest")


def hard_swish(graph, divisor):
    clipped = graph.clip(graph.op("Add", "x", np.array(3, np.float32)), 0, 6)
    return graph.op("Div", graph.op("Mul", "x", clipped), np.array(divisor, np.float32))


def stem(graph, padding):
    return conv(graph, "x", 3, kernel=6, strides=[2, 2], pads=[padding] * 4)


def neck(graph, kernel):
    joined = graph.op(
        "Concat", graph.upsample_nearest(conv(graph, "x", 3, strides=[2, 2]), 2, 2), "x", axis=1
    )
    return conv(graph, joined, 9, kernel=kernel)


def c2f(graph, kind):
    parts = [conv(graph, "x", 3, outputs=4), graph.op("Tanh", conv(graph, "x", 3))]
    for _ in range(2 if kind == "two stages" else 1):
        branch = graph.op("Tanh", conv(graph, parts[-1], 6))
        terms = [parts[-1], graph.op("GlobalAveragePool", branch) if kind == "broadcast" else branch]
        parts.append(graph.op("Add", *(terms[::-1] if kind == "terms swapped" else terms)))
    if kind == "no term joined":
        parts[1] = graph.op("Relu", parts[1])
    joined, depth = graph.op("Concat", *parts, axis=1), 6 * len(parts) - 2
    result = conv(graph, joined, depth // 2, group=2) if kind == "grouped" else conv(graph, joined, depth)
    if kind == "two readers":
        return graph.op("Mul", result, graph.op("Tanh", conv(graph, joined, depth, kernel=3, pads=[1] * 4)))
    return graph.op("Mul", result, parts[-1]) if kind == "sum read again" else result


@pytest.mark.parametrize(
    ("rewrite", "build", "match", "near_miss"),
    [
        (fold_focus_slices, focus, [(0, 0), (1, 0), (0, 1), (1, 1)], [(0, 0), (1, 0), (0, 1), (0, 1)]),
        (fold_focus_slices, focus, [(1, 1), (0, 1), (0, 0), (1, 0)], [(0, 0)] * 4),
        (shuffles_to_gathers, shuffle, [0, 2, 1, 3, 4], [0, 2, 1, 4, 3]),
        (gathers_to_transposes, gather, (0, 3, 1, 4, 2, 5), (0, 3, 1, 4, 5, 2)),
        (resize_by_scales, resize, 16, 12),
        (hard_swish_as_product, hard_swish, 6, 5),
        (stem_as_space_to_depth, stem, 2, 3),
        (convolve_before_upsampling, neck, 1, 3),
        (fold_shortcuts, c2f, "one stage", "broadcast"),
        (fold_shortcuts, c2f, "terms swapped", "grouped"),
        (fold_shortcuts, c2f, "two stages", "sum read again"),
        (fold_shortcuts, c2f, "two readers", "no term joined"),
    ],
)
def test_a_rewrite_keeps_the_function(rewrite, build, match, near_miss):
    for setting in (match, near_miss):
        model = built(build, setting)
        expected, before = run(model), [(node.op_type, len(node.inputs)) for node in model.graph]
        rewrite(model)
        np.testing.assert_allclose(run(model), expected, atol=1e-4)
        assert ([(node.op_type, len(node.inputs)) for node in model.graph] != before) == (setting == match)


def test_the_colour_order_folds_into_the_first_convolution():
    model = built(stem, 2)
    expected = run(model)
    reverse_input_channels(model)
    np.testing.assert_allclose(run(model, RAMP[:, ::-1]), expected, atol=1e-4)
    with pytest.raises(ExportError, match="Resize"):
        reverse_input_channels(built(resize, 16))


def test_weights_that_overflow_float16_are_refused():
    model = built(lambda graph: graph.op("Conv", "x", np.full((1, 3, 1, 1), 1e5, np.float32)))
    with pytest.raises(ExportError, match="overflow"):
        store_weights_as_float16(model)
