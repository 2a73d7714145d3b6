"""Heads with one chosen cell, against values worked out from YOLOv5's formulas."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detsdk import DetsdkError, ModelSpec
from detsdk.families.yolov5.head import describe
from detsdk.pipeline.decode import decode
from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.select import Selection, select

ANCHORS = (((10, 13), (16, 30)), ((30.5, 61.25), (62, 45)))
STRIDES = (8, 16)
# From (anchor, y, x, value) to each layout's axis order.
AXES = {"rows": (0, 1, 2, 3), "planes": (0, 3, 1, 2), "cells": (1, 2, 0, 3)}


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def found_in(cells, canvas=(96, 64), landmarks=0, count=3, layout="planes", activation="logits", **options):
    """`cells` maps (level, anchor, y, x) to a row of logits."""
    heads = [
        np.full((2, canvas[1] // s, canvas[0] // s, 5 + 2 * landmarks + count), -20, np.float32)
        for s in STRIDES
    ]
    for (level, *place), row in cells.items():
        heads[level][tuple(place)] = row
    if activation == "sigmoid":
        heads = [1 / (1 + np.exp(-head)) for head in heads]
    if layout == "stacked":
        outputs = [np.concatenate([head.reshape(-1, head.shape[-1]) for head in heads])[None]]
    else:
        outputs = [np.ascontiguousarray(head.transpose(AXES[layout]))[None] for head in heads]
    spec = ModelSpec(
        names=tuple(f"c{index}" for index in range(count)), family="yolov5", strides=STRIDES, anchors=ANCHORS,
        outputs=("a", "b"), **describe(count, landmarks, layout, activation),
    )  # fmt: skip
    selection = Selection(**options)
    rows = decode(outputs, spec, canvas, selection.confidence)
    return select(rows, spec, Letterbox(canvas, canvas, canvas), selection)


@given(
    st.sampled_from([*AXES, "stacked"]), st.sampled_from(["logits", "sigmoid"]), st.sampled_from([(96, 64), (64, 96)]),
    st.integers(0, 1), st.integers(0, 1), st.integers(0, 5), st.lists(st.floats(-2, 2), min_size=14, max_size=14),
)  # fmt: skip
def test_a_cell_near_the_bottom_right_decodes_by_the_formula(
    layout, activation, canvas, level, anchor, points, raw
):
    stride, (width, height) = STRIDES[level], ANCHORS[level][anchor]
    x, y = canvas[0] // stride - 1, canvas[1] // stride - 2
    row = [*raw[:4], 3, *raw[4 : 4 + 2 * points], -5, -5, 2]
    found = found_in({(level, anchor, y, x): row}, canvas, points, layout=layout, activation=activation)

    centre = np.array([2 * sigmoid(raw[0]) - 0.5 + x, 2 * sigmoid(raw[1]) - 0.5 + y]) * stride
    half = np.array([(2 * sigmoid(raw[2])) ** 2 * width, (2 * sigmoid(raw[3])) ** 2 * height]) / 2
    np.testing.assert_allclose(
        found.xyxy, [np.clip([*centre - half, *centre + half], 0, canvas * 2)], atol=1e-3
    )
    assert found.confidence[0] == pytest.approx(sigmoid(3) * sigmoid(2))
    assert found.class_id.tolist() == [2]
    if points:
        expected = np.reshape(raw[4 : 4 + 2 * points], (-1, 2)) * (width, height) + (x * stride, y * stride)
        np.testing.assert_allclose(found.landmarks, [expected], atol=1e-3)
    else:
        assert found.landmarks is None


@pytest.mark.parametrize("activation", ["logits", "sigmoid"])
def test_a_lone_class_gets_one_sigmoid_and_no_softmax(activation):
    found = found_in({(0, 0, 2, 2): [0, 0, 0, 0, 4, -4]}, count=1, activation=activation, confidence=0.01)
    assert found.confidence.tolist() == [pytest.approx(0.01766, abs=1e-5)]


RIVALS = {(1, 0, 2, 2): [0, 0, 0, 0, 9, 3, 1, -9], (1, 0, 2, 3): [-9, 0, 0, 0, 9, -9, 2, -9]}


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({"iou": 0.05}, [0, 1]),
        ({"iou": 0.05, "agnostic": True}, [0]),
        ({"iou": 1, "multi_label": True}, [0, 1, 1]),
        ({"classes": ["c1"]}, [1]),
        ({"classes": 0}, [0]),
        ({"classes": []}, []),
        ({"max_detections": 1}, [0]),
        ({"confidence": 0.9}, [0]),
        ({"confidence": 1}, []),
    ],
)
def test_options_choose_among_rivals(options, classes):
    assert found_in(RIVALS, **options).class_id.tolist() == classes


@pytest.mark.parametrize(
    "options",
    [{"confidence": 25}, {"iou": float("nan")}, {"max_detections": 0}, {"classes": [3]}, {"classes": "dog"}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(DetsdkError, match=next(iter(options))[:5]):
        found_in({}, **options)


def test_nothing_found_gives_empty_arrays_of_the_right_shape():
    found = found_in({}, landmarks=4)
    assert (found.xyxy.shape, found.landmarks.shape, found.class_name.shape) == ((0, 4), (0, 4, 2), (0,))


def test_a_large_float16_box_of_the_last_class_survives():
    table = np.zeros((1, 400, 85), np.float16)
    table[0, :2, :5], table[0, :2, -1] = [[320, 320, 300, 300, 1], [322, 320, 300, 300, 0.9]], 1
    spec = ModelSpec(
        names=("c",) * 80, family="yolov5", strides=(32,), outputs=("a",), **describe(80, 0, "decoded")
    )
    canvas = (640, 640)
    found = select(decode([table], spec, canvas, 0.25), spec, Letterbox(canvas, canvas, canvas), Selection())
    assert (found.xyxy.tolist(), found.class_id.tolist()) == ([[170, 170, 470, 470]], [79])
    assert found.xyxy.dtype == found.confidence.dtype == np.float32
