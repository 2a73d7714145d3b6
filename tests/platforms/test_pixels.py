"""The NumPy forms of preprocessing, against OpenCV itself."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from detsdk.media import pixels

SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))


@pytest.fixture(autouse=True, scope="module")
def without_opencv():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pixels, "HAS_OPENCV", False)
        patch.setattr(pixels, "cv2", None)
        yield


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@given(SIZES, SIZES)
@example((1280, 720), (640, 360))
@example((1920, 1080), (416, 234))
def test_resizing_is_within_one_level(old, new):
    image = noise(*old[::-1], 3)
    assert np.abs(pixels.resized(image, new).astype(int) - cv2.resize(image, new)).max() <= 1


def test_results_go_into_a_window_of_a_canvas():
    image, canvas = noise(20, 30, 3), np.zeros((16, 16, 3), np.uint8)
    window = canvas[3:13, :15]
    pixels.resize_into(image, window, to_rgb=True)
    expected = np.pad(cv2.resize(image, (15, 10))[..., ::-1], ((3, 3), (0, 1), (0, 0)))
    assert np.abs(canvas.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("convert", "channels", "code"),
    [
        (pixels.as_bgr, (), cv2.COLOR_GRAY2BGR),
        (pixels.as_bgr, (1,), cv2.COLOR_GRAY2BGR),
        (pixels.as_bgr, (4,), cv2.COLOR_BGRA2BGR),
        (pixels.as_rgb, (3,), cv2.COLOR_BGR2RGB),
        (pixels.as_grey, (3,), cv2.COLOR_BGR2GRAY),
    ],
)
def test_colours_are_equal(convert, channels, code):
    image = noise(100, 70, *channels)
    np.testing.assert_array_equal(convert(image), cv2.cvtColor(image, code), strict=True)
