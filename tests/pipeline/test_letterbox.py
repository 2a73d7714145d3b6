import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detsdk.pipeline.letterbox import Letterbox
from detsdk.pipeline.tensor import TensorWriter
from detsdk.spec import Preprocess

sides = st.integers(1, 5000)
sizes = st.one_of(st.sampled_from([320, 640, 1280]), st.sampled_from([(640, 384), (96, 64), (64, 96)]))


@pytest.mark.parametrize(
    ("source", "stride", "inner", "canvas"),
    [
        ((1280, 720), 32, (640, 360), (640, 384)),
        ((640, 480), 64, (640, 480), (640, 512)),
        ((810, 1080), 32, (480, 640), (480, 640)),
        ((1024, 683), 32, (640, 427), (640, 448)),
        ((2000, 1), 32, (640, 1), (640, 32)),
    ],
)
def test_sizes_follow_upstreams_rules(source, stride, inner, canvas):
    letterbox = Letterbox.fit(source, 640, stride)
    assert (letterbox.inner, letterbox.canvas) == (inner, canvas)


def test_an_odd_pixel_of_padding_goes_below():
    assert Letterbox.fit((1024, 683), (640, 640), 32).offset == (0, 106)


@given(sides, sides, sizes)
def test_the_corners_of_the_window_map_to_the_corners_of_the_image(width, height, size):
    letterbox = Letterbox.fit((width, height), size, 32)
    rows, columns = letterbox.window
    assert rows.stop <= letterbox.canvas[1] and columns.stop <= letterbox.canvas[0]
    assert letterbox.canvas[0] % 32 == letterbox.canvas[1] % 32 == 0
    corners = np.float32([[columns.start, rows.start], [columns.stop, rows.stop]])
    np.testing.assert_allclose(letterbox.to_source(corners), [[0, 0], [width, height]], atol=0.01)


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(1, 200)), min_size=1, max_size=4))
def test_a_reused_tensor_equals_one_made_the_plain_way(shapes):
    writer = TensorWriter(Preprocess())
    for width, height in shapes:
        image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
        letterbox = Letterbox.fit((width, height), (96, 64), 32)
        across, down = 96 - letterbox.inner[0], 64 - letterbox.inner[1]
        margins = (down // 2, down - down // 2, across // 2, across - across // 2)
        padded = cv2.copyMakeBorder(
            cv2.resize(image, letterbox.inner), *margins, cv2.BORDER_CONSTANT, value=(114,) * 3
        )
        expected = cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True)
        np.testing.assert_allclose(writer.write(image, letterbox), expected, atol=1e-6)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("placement", "inner"), [("corner", (96, 32)), ("stretch", (96, 64))])
def test_mean_deviation_fill_and_placement(channels_last, placement, inner):
    feed = Preprocess(channel_order="bgr", pixel_max=255, mean=(104, 117, 123), deviation=(2, 4, 8), fill=7)
    image = np.random.default_rng(0).integers(0, 256, (50, 150, 3), np.uint8)
    letterbox = Letterbox.fit((150, 50), (96, 64), 32, placement)
    canvas = np.full((64, 96, 3), 7)
    canvas[: inner[1]] = cv2.resize(image, inner)
    tensor = TensorWriter(feed, channels_last).write(image, letterbox)[0]
    expected = (canvas - [104, 117, 123]) / [2, 4, 8]
    np.testing.assert_allclose(tensor if channels_last else tensor.transpose(1, 2, 0), expected, atol=1e-4)
    np.testing.assert_allclose(letterbox.to_source(np.float32([inner])), [[150, 50]])
