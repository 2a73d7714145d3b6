"""Each limit, with a layer that breaks it and one that only just keeps it."""

import pytest

from detsdk.nnie.caffe.net import read_prototxt
from detsdk.nnie.limits import find_problems
from tests.nnie.networks import convolution, layer, write_text

SHAPE = (1, 3, 16, 2048)


def cases(words, template, breaks, keeps):
    return pytest.param(
        words, template.replace("?", str(breaks)), template.replace("?", str(keeps)), id=words
    )


def problems(tmp_path, *layers, shape=SHAPE):
    return find_problems(read_prototxt(write_text(tmp_path / "a.prototxt", shape, *layers)))


@pytest.mark.parametrize(
    ("words", "breaking", "keeping"),
    [
        cases("kernel is 256", convolution("x", "data", 1, "kernel_h: 1 kernel_w: ?"), 256, 255),
        cases("pad is 256", convolution("x", "data", 1, "kernel_size: 1 pad: ?"), 256, 255),
        cases(
            "2049 groups",
            convolution("a", "data", "?") + convolution("x", "a", "?", "kernel_size: 1 group: ?"),
            2049,
            2048,
        ),
        cases("6144 wide", layer("x", "Upsample", "data", "upsample_param { scale: ? }"), 3, 2),
        cases(
            "pooling buffer",
            layer("x", "Pooling", "data", "pooling_param { kernel_h: 1 kernel_w: ? }"),
            16,
            15,
        ),
        cases(
            "no ceil_mode",
            layer("x", "Pooling", "data", "pooling_param { kernel_size: 2 ? }"),
            "ceil_mode: false",
            "",
        ),
        cases("batch axis", layer("x", "Concat", "data data", "concat_param { axis: ? }"), 0, 1),
        cases(
            "its order",
            layer("x", "Permute", "data", "permute_param { order: [0, ?] }"),
            "1, 3, 2",
            "2, 3, 1",
        ),
        cases(
            "first dim",
            layer("x", "Reshape", "data", "reshape_param { shape { dim: [?, 3, 32, -1] } }"),
            1,
            0,
        ),
        cases(
            "four axes",
            layer("x", "Reshape", "data", "reshape_param { shape { dim: [0, ?, 32, -1] } }"),
            "1, 3",
            3,
        ),
        cases("its power", layer("x", "Power", "data", "power_param { power: ? }"), 4, 3),
        cases("no Swish", layer("x", "?", "data"), "Swish", "Sigmoid"),
        cases("several layers", layer("?", "ReLU", "data", tops="y") + layer("x", "ReLU", "y"), "x", "w"),
    ],
)
def test_a_limit_names_its_layer(tmp_path, words, breaking, keeping):
    (problem,) = problems(tmp_path, breaking)
    assert problem.certain and problem.layer == "x" and words in problem.reason
    assert not any(problem.certain for problem in problems(tmp_path, keeping))


def test_tops_that_nothing_reads_count_as_outputs(tmp_path):
    def cut(pieces):
        tops = " ".join(f"piece{index}" for index in range(pieces))
        return problems(tmp_path, convolution("a", "data", pieces), layer("x", "Slice", "a", tops=tops))

    assert cut(16) == []
    assert "17 outputs" in cut(17)[0].reason


@pytest.mark.parametrize(("side", "allowed"), [(7, False), (8, True), (4096, True), (4097, False)])
def test_the_sides_of_the_image(tmp_path, side, allowed):
    found = problems(tmp_path, layer("x", "ReLU", "data"), shape=(1, 3, side, 64))
    assert [problem.layer for problem in found if problem.certain] == ([] if allowed else ["data"])


@pytest.mark.parametrize(
    "text",
    [
        layer("x" * 32, "ReLU", "data"),
        layer("x_cpu", "ReLU", "data"),
        layer("x", "Normalize", "data"),
        layer("x", "Pooling", "data", "pooling_param { kernel_size: 2 }", tops="x mask"),
        convolution("x", "data", 1, "kernel_size: 4 stride: 4"),
    ],
    ids=["long name", "host layer", "unknown layer", "unpooling", "small map"],
)
def test_what_is_not_known_to_fail_is_only_doubted(tmp_path, text):
    assert [problem.certain for problem in problems(tmp_path, text)] == [False]
