"""Saved pictures keep what shows, and nothing that does not."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageSequence

from detsdk import anonymise, blur_faces, load_image, save_image
from detsdk.errors import ImageError

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def portrait(astronaut):
    return Image.fromarray(astronaut[:256, 100:356, ::-1])


@pytest.fixture
def copy_of(face_detector, tmp_path):
    def copy(name, first, *others, **options):
        first.save(
            tmp_path / name, **options, **({"save_all": True, "append_images": others} if others else {})
        )
        summary = anonymise(face_detector.with_size(256), tmp_path / name, tmp_path / "out", confidence=0.4)
        assert not summary.errors and not summary.without_faces
        return tmp_path / "out" / name

    return copy


def erased(portrait):
    """White lies under its transparent corner."""
    pixels = np.array(portrait.convert("RGBA"))
    pixels[192:, 192:] = (255, 255, 255, 0)
    pixels[:8, :, 3] = 100
    return Image.fromarray(pixels)


def detail(image):
    """Of the face."""
    return cv2.Laplacian(np.asarray(image.convert("L"))[85:165, 90:160], cv2.CV_32F).std()


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif", ".avif", ".jp2"])
def test_alpha_is_kept_with_nothing_under_it(copy_of, portrait, suffix):
    saved = np.asarray(Image.open(copy_of(f"a{suffix}", erased(portrait), exact=True)).convert("RGBA"))
    assert saved[208:, 208:].max() <= 8 * (suffix in (".webp", ".avif"))
    assert saved[2, 100, 3] == pytest.approx(100, abs=4) and saved[100, 100, 3] >= 250


def test_what_was_erased_stays_hidden_by_every_route(face_detector, portrait, tmp_path):
    erased(portrait).save(tmp_path / "a.png")
    array, found = cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED), face_detector.detect(portrait)
    pictures = [load_image(tmp_path / "a.png"), blur_faces(array, found), found.draw(array)]
    for name in ("b.png", "b.webp", "b.jpg", "b.bmp", "b.gif"):
        save_image(tmp_path / name, array)
        pictures.append(np.asarray(Image.open(tmp_path / name).convert("RGBA"))[..., :3])
    assert not any(picture[208:, 208:].any() for picture in pictures)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
def test_the_profile_is_kept_and_other_metadata_is_not(copy_of, portrait, suffix):
    exif = Image.Exif()
    exif[0x013B] = "secret artist"
    if suffix != ".tif":
        exif.get_ifd(0x8825)[0x0012] = "secret place"
    path = copy_of(
        f"a{suffix}", portrait, icc_profile=PROFILE, exif=exif, comment=b"secret", xmp=b"<secret/>"
    )
    assert Image.open(path).info["icc_profile"] == PROFILE
    assert b"secret" in (path.parents[1] / path.name).read_bytes() and b"secret" not in path.read_bytes()


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"quality": 40}),
        ("a.jpg", "RGB", {"quality": 98, "subsampling": 0}),
        ("a.jpg", "L", {}),
        ("a.webp", "RGB", {"quality": 60}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.avif", "RGB", {"quality": 55}),
        ("a.png", "P", {}),
        ("a.png", "LA", {}),
        ("a.gif", "P", {}),
        ("a.tif", "RGB", {"compression": "jpeg"}),
        ("a.tif", "L", {"compression": "tiff_adobe_deflate"}),
        ("a.bmp", "L", {}),
        ("a.pgm", "L", {}),
    ],
)
def test_a_copy_is_blurred_and_about_the_size_of_its_source(copy_of, portrait, name, mode, options):
    path = copy_of(name, portrait.quantize() if mode == "P" else portrait.convert(mode), **options)
    source = path.parents[1] / name
    assert 0.6 < path.stat().st_size / source.stat().st_size < 1.3
    assert detail(Image.open(path)) < detail(Image.open(source)) / 2
    assert np.abs(load_image(path)[200:].astype(int) - load_image(source)[200:]).mean() < 4


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png", ".avif"])
def test_an_animation_keeps_its_frames_and_their_times(copy_of, portrait, suffix):
    frames = [portrait.rotate(0, translate=(shift, 0)) for shift in (0, 2, 4)]
    saved = Image.open(copy_of(f"a{suffix}", *frames, duration=[100, 300, 50], loop=0))
    facts = [
        (detail(frame) < detail(portrait) / 2, frame.info["duration"])
        for frame in ImageSequence.Iterator(saved)
    ]
    assert facts == [(True, 100), (True, 300), (True, 50)]


def test_a_transparent_gif_stays_so(copy_of, portrait):
    frames = [erased(portrait), erased(portrait).transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    saved = ImageSequence.Iterator(Image.open(copy_of("a.gif", *frames, duration=100, disposal=2)))
    corners = [np.asarray(frame.convert("RGBA"))[240, [16, 240], 3].tolist() for frame in saved]
    assert corners == [[255, 0], [0, 255]]


def test_pages_keep_their_own_sizes_and_kinds(copy_of, portrait):
    path = copy_of("a.tif", Image.new("1", (300, 100), 1), portrait, compression="tiff_lzw")
    pages = ImageSequence.all_frames(Image.open(path))
    assert [(page.size, page.mode) for page in pages] == [((300, 100), "1"), ((256, 256), "RGB")]
    assert detail(pages[1]) < detail(portrait) / 4


def test_a_jpeg_that_hardly_compresses_is_saved(copy_of, portrait):
    noisy = np.random.default_rng(0).integers(0, 256, (256, 512, 3), np.uint8)
    noisy[:192, :192] = np.asarray(portrait)[:192, :192]
    assert Image.open(copy_of("a.jpg", Image.fromarray(noisy), quality=100, subsampling=0)).size == (512, 256)


def test_the_preview_inside_a_jpeg_is_left_out(copy_of, portrait):
    assert Image.open(copy_of("a.jpg", portrait, portrait, format="MPO")).format == "JPEG"


def test_a_heic_is_saved_as_jpeg(corpus, face_detector, tmp_path):
    anonymise(face_detector, corpus / "inputs/phone.HEIC", tmp_path)
    assert Image.open(tmp_path / "phone.HEIC.jpg").size == (1280, 720)


@pytest.mark.parametrize("name", ["a.heic", "a.txt", "a"])
def test_a_format_that_cannot_be_written_is_named(astronaut, tmp_path, name):
    with pytest.raises(ImageError, match=f"Cannot encode {name}"):
        save_image(tmp_path / name, astronaut)
