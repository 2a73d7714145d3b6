"""Damage in the middle of a picture is an error, and a harmless oddity is not."""

import io
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from PIL import Image

from detsdk import load_image
from detsdk.errors import ImageError
from detsdk.media.image import open_image
from tests.media.pictures import NOISE, encoded


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    ("form", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "L", {"progressive": True}),
        ("JPEG", "RGB", {"restart_marker_rows": 1}),
        ("JPEG", "CMYK", {}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "RGB", {"compression": "tiff_adobe_deflate"}),
        ("PNG", "1", {}),
        ("AVIF", "RGB", {"speed": 10}),
    ],
)
def test_a_hole_in_the_middle_is_an_error(astronaut, form, mode, options):
    data = encoded(Image.fromarray(astronaut).convert(mode), form, **options)
    assert load_image(data).shape == astronaut.shape
    for filling in (bytes(4096), b"\xff" * 4096, np.random.default_rng(0).bytes(4096), b""):
        for start in (len(data) // 4, len(data) // 2):
            with pytest.raises(ImageError, match="damaged"):
                load_image(data[:start] + filling + data[start + 4096 :])


def test_a_hole_in_a_later_frame_of_an_avif_spares_its_main_picture(astronaut):
    first, second = (Image.fromarray(half) for half in (astronaut[:256], astronaut[256:]))
    data = encoded(first, "AVIF", save_all=True, append_images=[second], speed=10)
    damaged = data[:-2000] + np.random.default_rng(0).bytes(64) + data[-1936:]
    assert (load_image(damaged) == load_image(data)).all()
    with open_image(data) as sound, open_image(damaged) as file:
        assert len(list(sound)) == 2
        with pytest.raises(ImageError, match="does not end where it should"):
            list(file)


def test_a_zeroed_sector_is_found_wherever_it_lies(astronaut):
    data = encoded(Image.fromarray(astronaut), "JPEG")
    for start in range(1024, len(data) - 1024, 512):
        with pytest.raises(ImageError, match="damaged"):
            load_image(data[:start] + bytes(512) + data[start + 512 :])


@pytest.mark.parametrize("progressive", [False, True])
def test_the_zeros_that_code_a_flat_picture_are_not_damage(progressive):
    picture = np.full((600, 600), 128, np.uint8)
    picture[-8:, -8:] = 255
    data = encoded(Image.fromarray(picture), "JPEG", optimize=True, progressive=progressive)
    assert bytes(512) in data and (load_image(data)[..., 0] == picture).all()


def test_a_jpeg_whose_end_was_zeroed_is_an_error():
    with pytest.raises(ImageError, match="damaged"):
        load_image(NOISE[:-1000] + bytes(20_000) + NOISE[-2:])


def test_a_real_jpeg_with_a_hole_is_an_error(corpus):
    with pytest.raises(ImageError, match=r"hole\.jpg.*damaged"):
        load_image(corpus / "inputs/hole.jpg")


@pytest.mark.parametrize(
    "data",
    [
        NOISE + b"a motion photo's video",
        NOISE[:-2] + b"a webcam's leavings" + NOISE[-2:],
        NOISE[:-2] + bytes(5000) + NOISE[-2:],
        NOISE.replace(b"\xff\xdb", bytes(100) + b"\xff\xdb", 1),
        NOISE.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
        NOISE.replace(b"\xff\xda\0\x08\1\1\0\0\x3f", b"\xff\xda\0\x08\1\1\0\0\0", 1),
    ],
    ids=["trailer", "spare bytes", "padding", "gap in the header", "JFIF 3", "zeroed scan header"],
)
def test_a_camera_s_harmless_oddity_does_not_cost_the_picture(data):
    assert data != NOISE and (load_image(data) == load_image(NOISE)).all()


@pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {"planarconfig": "separate"}, {"rowsperstrip": 7}])
def test_a_sound_deflated_tiff_of_any_layout_passes_the_check(astronaut, layout):
    picture, stream = astronaut[:100, :90], io.BytesIO()
    stored = picture.transpose(2, 0, 1) if "planarconfig" in layout else picture
    tifffile.imwrite(stream, stored, photometric="rgb", compression="zlib", **layout)
    assert (load_image(stream) == picture[..., ::-1]).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "GIF", "WEBP", "AVIF", "BMP", "JPEG2000"])
def test_damage_gives_a_picture_or_an_image_error(astronaut, form):
    data, random = encoded(Image.fromarray(astronaut[:32, :32]), form), np.random.default_rng(0)
    with pytest.raises(ImageError):
        load_image(data[: len(data) // 2])
    for _ in range(40):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(0, min(len(data), 300), 2)] = random.integers(0, 256, 2)
        with suppress(ImageError):
            assert load_image(damaged.tobytes()).ndim == 3
