import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from detsdk import load_image
from detsdk.errors import ImageError
from tests.matching import assert_same


def encoded(image, form, **options):
    stream = io.BytesIO()
    image.save(stream, form, **options)
    return stream.getvalue()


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
    return b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + chunk + struct.pack(">I", zlib.crc32(chunk))


NOISE = encoded(Image.effect_noise((200, 200), 60), "JPEG")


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
