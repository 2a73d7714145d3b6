import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from detsdk import detect_many, load_image, save_image
from detsdk.errors import ImageError, OptionError
from tests.matching import assert_same
from tests.media.pictures import NOISE, encoded


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_a_rotated_photograph_comes_out_upright_by_every_route(tmp_path, form, orientation):
    stored = np.zeros((40, 100, 3), np.uint8)
    stored[:20, :30] = (255, 0, 0)
    bgr = stored[..., ::-1]
    upright = {
        2: bgr[:, ::-1],
        3: bgr[::-1, ::-1],
        5: bgr.swapaxes(0, 1),
        6: np.rot90(bgr, -1),
        8: np.rot90(bgr),
    }
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(stored), form, exif=exif)
    path = tmp_path / "模型 é" / f"PHOTO.{form}"
    path.parent.mkdir()
    path.write_bytes(data)
    for source in (path, str(path), data, Image.open(io.BytesIO(data))):
        assert np.abs(load_image(source).astype(int) - upright[orientation]).mean() < 4


def test_other_forms_of_an_array_give_the_same_faces(face_detector, astronaut):
    expected = face_detector.detect(astronaut)
    assert len(expected)
    forms = (
        cv2.cvtColor(astronaut, cv2.COLOR_BGR2BGRA),
        np.asfortranarray(astronaut),
        astronaut[..., ::-1].copy()[..., ::-1],
        np.pad(astronaut, ((3, 3), (5, 5), (0, 0)))[3:-3, 5:-5],
        astronaut.repeat(2, axis=1)[:, ::2],
        Image.fromarray(astronaut[..., ::-1]),
    )
    for image in forms:
        assert_same(face_detector.detect(image), expected, pixels=1e-3)
    grey = cv2.cvtColor(astronaut, cv2.COLOR_BGR2GRAY)
    for image in (grey, grey[..., None]):
        assert_same(face_detector.detect(image), face_detector.detect(np.dstack([grey] * 3)), pixels=1e-3)


@pytest.mark.parametrize("shape", [(1, 2000, 3), (2000, 1, 3), (1, 1, 3), (1, 1)])
def test_a_sliver_has_no_faces(face_detector, shape):
    assert len(face_detector.detect(np.full(shape, 90, np.uint8))) == 0


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + struct.pack(">I", 13)
        + chunk
        + struct.pack(">I", zlib.crc32(chunk))
        + b"\0\0\0\0IDAT"
    )


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "None"),
        ([[0]], "list"),
        (b"", "empty"),
        (b"not a picture at all, but text", "not an image"),
        (NOISE[: len(NOISE) // 2], "truncated"),
        (png_header(20_000, 20_000), "megapixels"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "megapixels"),
        (np.zeros((9, 9, 3), np.float32), "float32"),
        (np.zeros((3, 9, 9), np.uint8), "shape"),
        (np.zeros((0, 9, 3), np.uint8), "empty"),
        ("no such file.jpg", "no such file.jpg"),
        (".", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(face_detector, image, cause):
    with pytest.raises(ImageError, match=cause):
        face_detector.detect(image)


def test_a_lower_size_limit_holds_by_every_route_and_before_decoding():
    for image in (png_header(100, 21), Image.new("L", (100, 21)), np.zeros((21, 100), np.uint8)):
        with pytest.raises(ImageError, match=r"100x21, over the limit of 0\.002 megapixels"):
            load_image(image, max_pixels=2000)
    assert load_image(NOISE, max_pixels=200 * 200).shape == (200, 200, 3)
    with pytest.raises(OptionError, match="max_pixels"):
        load_image(NOISE, max_pixels=0)


def test_a_jpeg_has_the_pixels_that_opencv_and_pillow_give(astronaut):
    data = encoded(Image.fromarray(astronaut[..., ::-1]), "JPEG")
    assert (load_image(data) == cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)).all()
    assert (load_image(data) == load_image(Image.open(io.BytesIO(data)))).all()


def test_an_avif_with_a_large_profile_keeps_its_rotation(astronaut):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.fromarray(astronaut[:40, :100]), "AVIF", exif=exif, icc_profile=bytes(9000))
    assert load_image(data).shape == (100, 40, 3)


def test_an_avif_shows_only_its_clean_aperture(astronaut):
    """A profile of the same size makes room for the box, whose centre is 10 right of the picture's and 8 above."""
    data = encoded(Image.fromarray(astronaut[:96, :160]), "AVIF", icc_profile=bytes(28))
    cropped = bytearray(
        data.replace(b"colrprof" + bytes(28), struct.pack(">4s8i", b"clap", 100, 1, 60, 1, 10, 1, -8, 1))
    )
    count = cropped.index(b"ipma") + 14
    for place in range(count + 1, count + 1 + cropped[count]):
        cropped[place] |= 0x80  # marks each property as essential, which a crop must be
    np.testing.assert_array_equal(load_image(cropped), load_image(data)[10:70, 40:140])


def test_broken_exif_does_not_cost_the_picture(astronaut):
    data = encoded(Image.fromarray(astronaut[:40, :100]), "JPEG", exif=b"Exif\0\0not TIFF at all")
    assert load_image(data).shape == (40, 100, 3)


def test_a_file_object_serves_for_detect_and_then_draw(face_detector, astronaut, tmp_path):
    save_image(tmp_path / "a.png", astronaut)
    expected = face_detector.detect(astronaut)
    with (tmp_path / "a.png").open("rb") as file:
        assert_same(face_detector.detect(file), expected, pixels=1e-3)
        for image in (file, tmp_path / "a.png", (tmp_path / "a.png").read_bytes(), Image.open(file.name)):
            assert (expected.draw(image) == expected.draw(astronaut)).all()
        for workers in (1, 2):
            (result,) = detect_many(face_detector, file, workers=workers)
            assert result.source is file and len(result.detections) == len(expected)
    with pytest.raises(ImageError, match="closed"):
        load_image(file)
    with (tmp_path / "a.png").open() as text, pytest.raises(ImageError, match='"rb"'):
        load_image(text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "GIF"])
def test_pillow_s_own_size_limit_neither_applies_nor_changes(astronaut, monkeypatch, form):
    data = encoded(Image.fromarray(astronaut), form)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert load_image(data).shape == astronaut.shape and Image.MAX_IMAGE_PIXELS == 1000


@pytest.mark.parametrize(
    ("name", "faces"), [("10-bit.png", 1), ("grey.pgm", 1), ("rotated.avif", 1), ("phone.HEIC", 2)]
)
def test_real_files_show_their_faces(corpus, face_detector, name, faces):
    assert len(face_detector.detect(corpus / "inputs" / name)) == faces
    assert "HEIF" not in Image.OPEN


def test_arrays_need_neither_pillow_nor_pyav(clip):
    script = """
import sys
sys.modules.update(PIL=None, av=None, pi_heif=None)
import numpy, detsdk
detsdk.anonymise_image(detsdk.Detector.pretrained("face-starter"), numpy.zeros((64, 64, 3), numpy.uint8))
for read in (detsdk.load_image, detsdk.VideoSource):
    try:
        read(sys.argv[1])
    except detsdk.DetsdkError as error:
        print(str(error).split()[-1])
"""
    assert subprocess.check_output([sys.executable, "-c", script, clip], text=True).split() == [
        "pillow",
        "av",
    ]
