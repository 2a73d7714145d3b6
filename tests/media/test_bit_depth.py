"""How pictures of more than 8 bits are brought to 8."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from detsdk import Detector, load_image
from detsdk.media.image import open_image
from tests.media.pictures import encoded


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("grey", [False, True])
def test_a_sensor_s_bits_in_a_16_bit_file_fill_the_range(astronaut, suffix, bits, grey):
    picture = astronaut[::4, ::4, 1:2] if grey else astronaut[::4, ::4]
    data = cv2.imencode(suffix, picture.astype(np.uint16) << (bits - 8))[1].tobytes()
    assert (load_image(data) == picture).all()


def deep_png(samples):
    return cv2.imencode(".png", samples.astype(np.uint16))[1].tobytes()


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("share", [0.08, 0.2, 0.4])
def test_a_dark_16_bit_picture_stays_dark(astronaut, share, grey):
    picture = share * (astronaut[::4, ::4, 1:2] if grey else astronaut[::4, ::4])
    assert np.abs(load_image(deep_png(picture * 257)) - picture).max() < 1


@pytest.mark.parametrize("darkening", [4, 20])
def test_a_16_bit_picture_that_shows_its_range_is_never_brightened(astronaut, darkening):
    """Without their evidence, these would pass for a sensor's 14 and 12 bits."""
    picture = astronaut[::4, ::4, 1].astype(np.uint16)
    dark = picture // darkening
    forms = (
        deep_png(dark * 257),
        deep_png(dark * 256),
        encoded(Image.fromarray(picture * 256 // darkening), "PNG", icc_profile=b"any"),
        b"P5 128 128 1023\n" + (picture * 4 // darkening).astype(">u2").tobytes(),
    )
    for data in forms:
        assert np.abs(load_image(data)[..., 0] - dark.astype(int)).max() <= 1


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize(("coldest", "warmest"), [(29_300, 30_800), (7_400, 8_300), (2_930, 3_440)])
def test_a_thermal_camera_s_counts_fill_the_range_despite_dead_pixels(astronaut, suffix, coldest, warmest):
    picture = astronaut[::4, ::4, 1]
    counts = np.interp(picture, (0, 255), (coldest, warmest)).round().astype(np.uint16)
    counts[0, :2] = 0, 65_535
    found = load_image(cv2.imencode(suffix, counts)[1].tobytes())[..., 0]
    assert np.abs(found.astype(int) - picture)[1:].max() <= 1 and found[0, :2].tolist() == [0, 255]


def test_a_white_page_is_not_taken_for_a_thermal_picture():
    page = np.random.default_rng(0).integers(60_000, 62_000, (40, 40))
    assert (load_image(deep_png(page))[..., 0] == page >> 8).all()


def test_the_two_people_of_a_thermal_picture_are_found(corpus):
    detector = Detector.from_file(corpus / "models/ultralytics/yolo11n.pt", threads=1)
    assert len(detector.detect(corpus / "inputs/thermal.png", classes=["person"])) == 2


def test_each_page_of_a_deep_tiff_is_read_and_turned(astronaut, tmp_path):
    stored = astronaut[:40, :60]
    for page in (stored // 2, stored):
        turned = [(0x0112, "H", 1, 6, False)]
        tifffile.imwrite(
            tmp_path / "a.tif", page[..., ::-1].astype(np.uint16) << 8, append=True, extratags=turned
        )
    with open_image(tmp_path / "a.tif") as file:
        assert (file.page(1).image == np.rot90(stored, -1)).all()
