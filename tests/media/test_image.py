import io
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from detsdk import Detector, detect_many, load_image, save_image
from detsdk.errors import ImageError, OptionError
from detsdk.media.image import open_image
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
    return (
        b"\x89PNG\r\n\x1a\n"
        + struct.pack(">I", 13)
        + chunk
        + struct.pack(">I", zlib.crc32(chunk))
        + b"\0\0\0\0IDAT"
    )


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
