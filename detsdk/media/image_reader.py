"""Reads image files with Pillow. Importing this module imports Pillow."""

import importlib
import io
import math
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from detsdk.arrays import Array, Size
from detsdk.errors import ImageError
from detsdk.extras import importing
from detsdk.media.bit_depth import to_8_bits
from detsdk.media.image_damage import check_avif, check_png, check_tiff
from detsdk.media.jpeg import decode_jpeg, least_decoded_size
from detsdk.media.libraries import cv2
from detsdk.media.orientation import Orientation
from detsdk.media.page import MAX_PIXELS, Page, check_size, split_alpha
from detsdk.media.picture import Picture
from detsdk.media.pixels import turned

# Only these are tried: some of Pillow's other plugins start outside programs.
_PLUGINS = {
    "JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP", "TIFF": "Tiff", "GIF": "Gif", "BMP": "Bmp", "PPM": "Ppm",
    "JPEG2000": "Jpeg2K", "AVIF": "Avif",
}  # fmt: skip
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, struct.error)
"""What Pillow's plugins raise on a damaged file."""
_TIFF_COMPRESSIONS = ("raw", "packbits", "tiff_lzw", "jpeg", "group4")
# Up to this, a file gives exactly the boxes of its array, which is worth more than the few milliseconds.
_MOST_PIXELS_DECODED_WHOLE = 2_100_000
_limit_lock = threading.RLock()


class ImageFile:
    """An open file, whose pages are decoded when they are asked for."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name, self._stream = name, stream
        self.byte_count = stream.seek(0, io.SEEK_END)
        if not self.byte_count:
            raise ImageError(f"{name} is empty. Copy the image again.")
        with _decoding(name):
            self._image = self._open()
        self.format: str = self._image.format
        self.has_alpha: bool = self._image.has_transparency_data
        self.loop: int | None = self._image.info.get("loop")
        """How often an animation repeats, as its format counts it."""

    @cached_property
    def page_count(self) -> int:
        """The number of pages, or of an animation's frames."""
        with _decoding(self.name):
            return getattr(self._image, "n_frames", 1)

    def __iter__(self) -> Iterator[Page]:
        return map(self.page, range(self.page_count))

    def picture(self, index: int | None = None) -> Picture:
        """Give a page for a detector. A JPEG is decoded later, so that a large one can be decoded smaller."""
        if self.format != "JPEG" or self._image.mode not in ("RGB", "L"):
            return Picture(self.page(index).image)
        check_size(self._image.width, self._image.height, self.name)
        return _JpegPicture(self._contents(), self.name, self._image.size, _orientation_of(self._image))

    @property
    def milliseconds(self) -> float | None:
        """For how long the page that was last asked for shows, if it is a frame of an animation."""
        return self._image.info.get("duration")

    def page(self, index: int | None = None, max_pixels: int = MAX_PIXELS) -> Page:
        """Decode a page: by default the main one, which is the first in all formats but HEIF."""
        image = self._image
        with _decoding(self.name):
            if index is not None:
                with _room_for(image):
                    image.seek(index)
            check_size(image.width, image.height, self.name, max_pixels)
            encoding, is_full_range = _encoding_of(image), _is_full_range(image)
            if self.format == "TIFF":
                check_tiff(image, self._stream)
            elif self.format == "PNG" and not index:
                check_png(self._stream)
            elif self.format == "AVIF" and not index:
                check_avif(self._contents(), max_pixels, with_animation=index == 0)
            if self.format == "JPEG":
                pixels = self._decode_jpeg()
            elif _has_deep_colour(image):  # of which Pillow would keep the top byte only
                samples = self._decode_with_opencv(cv2.IMREAD_UNCHANGED)
                pixels = to_8_bits(samples, is_full_range=is_full_range)
            else:
                with _room_for(image):
                    image.load()
                pixels = _pixels_of(image, self.name, is_full_range)
            if self.format == "AVIF":
                pixels = self._cropped(pixels)
            return _page_of(image, pixels, encoding)

    def _open(self) -> Any:
        """Open the file with its format's plugin. `Image.open` has a lower size limit, for the whole process."""
        self._stream.seek(0)
        start = self._stream.read(16)
        for name, plugin in _PLUGINS.items():
            importlib.import_module(f"PIL.{plugin}ImagePlugin")
            reader, accepts = Image.OPEN[name]
            if name == "JPEG":  # further pictures in a JPEG are previews and gain maps, not pages
                reader = JpegImagePlugin.JpegImageFile
            self._stream.seek(0)
            if accepts and accepts(start) is True:
                try:
                    return reader(self._stream, "")
                except SyntaxError:
                    if name != "AVIF":  # which shares its signature with HEIF
                        raise
        if start[4:8] == b"ftyp":
            with importing("pi-heif"):
                from pi_heif import HeifImageFile
            self._stream.seek(0)
            return HeifImageFile(self._stream, "")
        raise ImageError(
            f"{self.name} is not an image, or its header is damaged. Use JPEG, PNG, HEIC, WebP or TIFF."
        )

    def _contents(self) -> bytes:
        self._stream.seek(0)
        return self._stream.read()

    def _cropped(self, pixels: Array) -> Array:
        """Apply an AVIF's clean aperture, which Pillow ignores. FFmpeg reads it as it does a video's."""
        data = self._contents()
        if b"\0\0\0\x28clap" not in data:
            return pixels
        with importing("av"):
            import av

            from detsdk.media.video_crop import DisplayCrop
        with av.open(io.BytesIO(data), "r", metadata_errors="replace") as container:
            shown = DisplayCrop.of(container.streams.best("video")).shown(pixels)
        check_size(shown.shape[1], shown.shape[0], self.name)
        return np.ascontiguousarray(shown)

    def _decode_jpeg(self) -> Array:
        """Decode a JPEG to the same pixels as Pillow's, but checked for damage, and sooner."""
        pixels = decode_jpeg(self._contents())
        if self._image.mode == "CMYK":  # only Pillow applies the profile of its inks
            return _pixels_of(self._image, self.name, is_full_range=True)
        if pixels is None:
            return self._decode_with_opencv(cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        return pixels

    def _decode_with_opencv(self, flags: int) -> Array:
        """Decode the current page with OpenCV's `flags`."""
        data, index = np.frombuffer(self._contents(), np.uint8), self._image.tell()
        if index:
            pixels = next(iter(cv2.imdecodemulti(data, flags, range=(index, index + 1))[1]), None)
        else:
            pixels = cv2.imdecode(data, flags)
        if pixels is None:
            raise OSError("its pixel data is incomplete")
        return pixels


class _JpegPicture(Picture):
    """A JPEG's bytes. libjpeg can skip most of its work when a half, a quarter or an eighth of the size will do."""

    def __init__(self, data: bytes, name: str, stored: Size, orientation: Orientation) -> None:
        self._data, self._name, self._stored, self._orientation = data, name, stored, orientation
        self.size = self._turned(stored)

    @cached_property
    def image(self) -> Array:
        """Every pixel, decoded on first use."""
        return self._decoded((0, 0))

    def enough_for(self, size: Size) -> Array:
        """Decode no more pixels than a resize to `size` needs, if the picture is larger than a video's frame."""
        if math.prod(self._stored) <= _MOST_PIXELS_DECODED_WHOLE:
            return self.image
        return self._decoded(least_decoded_size(self._stored, self._turned(size)))

    def _decoded(self, size: Size) -> Array:
        with _decoding(self._name):
            pixels = decode_jpeg(self._data, size)
        if pixels is None:
            return ImageFile(io.BytesIO(self._data), self._name).page().image
        return turned(pixels, *self._orientation)

    def _turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self._orientation.quarter_turns % 2 else size


def from_pillow(image: Image.Image, max_pixels: int) -> Page:
    """Convert the current frame of an image that the caller opened or made."""
    check_size(*image.size, "The image", max_pixels)
    with _decoding("The Pillow image"):
        is_full_range = _is_full_range(image)
        image.load()
        return _page_of(image, _pixels_of(image, "The Pillow image", is_full_range), {})


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Turn whatever a damaged picture raises into an ImageError."""
    try:
        yield
    except (*_DAMAGE, zlib.error, cv2.error, Image.DecompressionBombError) as error:
        raise ImageError(
            f"{name} cannot be decoded: it is truncated, damaged or of a rare kind ({str(error).strip()}). "
            "Copy it again, or save it as JPEG or PNG."
        ) from error


@contextmanager
def _room_for(image: Image.Image) -> Iterator[None]:
    """Lift Pillow's size limit while a larger TIFF or GIF decodes, since those check it again."""
    pixels = image.width * image.height
    with _limit_lock:
        limit = Image.MAX_IMAGE_PIXELS
        if limit is not None and pixels > limit and image.format in ("TIFF", "GIF"):
            Image.MAX_IMAGE_PIXELS = pixels
            try:
                yield
            finally:
                Image.MAX_IMAGE_PIXELS = limit
            return
    yield


def _page_of(image: Image.Image, pixels: Array, encoding: dict[str, Any]) -> Page:
    """Make an upright page of the `pixels` of `image`."""
    colour, alpha = split_alpha(turned(pixels, *_orientation_of(image)))
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    return Page(colour, alpha, image.mode, profile, image.info.get("duration"), encoding)


def _pixels_of(image: Image.Image, name: str, is_full_range: bool) -> Array:
    """Convert a Pillow image to 8-bit grey, BGR or BGRA."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        samples = np.asarray(image)
        grey = to_8_bits(samples, is_full_range=is_full_range)
        if "transparency" not in image.info:
            return grey
        return np.dstack([grey, grey, grey, np.uint8(255) * (samples != image.info["transparency"])])
    if image.mode in ("I", "F"):
        raise ImageError(f"{name} has mode {image.mode}, which has no known white. Use 8 or 16 bits.")
    if image.has_transparency_data:
        return cv2.cvtColor(_array_in(image, "RGBA"), cv2.COLOR_RGBA2BGRA)
    if image.mode in ("1", "L"):
        return _array_in(image, "L")
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _from_print_profile(image)
    return cv2.cvtColor(_array_in(image, "RGB"), cv2.COLOR_RGB2BGR)


def _array_in(image: Image.Image, mode: str) -> Array:
    """Return the pixels in `mode`, without the copy that `convert` makes when it has that already."""
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _from_print_profile(image: Image.Image) -> Image.Image:
    """Convert CMYK to sRGB by its profile. A damaged profile is ignored, as viewers ignore it."""
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError):
        inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    return image


def _has_deep_colour(image: Any) -> bool:
    """True for a colour picture with 16 bits a channel."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        is_interleaved = image.tag_v2.get(ExifTags.Base.PlanarConfiguration, 1) == 1
        return is_interleaved and 16 in image.tag_v2[ExifTags.Base.BitsPerSample]
    if image.format == "PNG":
        return not image.is_animated and any(";16" in tile.args for tile in image.tile)
    return image.format == "PPM" and any(tile.args[-1] == 0xFFFF for tile in image.tile)


def _is_full_range(image: Image.Image) -> bool:
    """True if a colour space, or a PGM's own maximum, fixes what white is. Ask before the pixels are loaded."""
    is_rescaled = any(
        tile.codec_name.startswith("ppm") and isinstance(tile.args, tuple) and tile.args[-1] != 0xFFFF
        for tile in getattr(image, "tile", ())
    )
    return is_rescaled or bool(image.info.get("icc_profile")) or "srgb" in image.info


def _orientation_of(image: Image.Image) -> Orientation:
    """Read the orientation from EXIF.

    Pillow restates AVIF's own rotation as EXIF. TIFF and HEIF are already turned by their decoders.
    """
    exif = Image.Exif()
    with suppress(*_DAMAGE):  # viewers show a picture whose EXIF is broken as it is stored
        exif.load(image.info.get("exif", b""))
        return Orientation.from_exif(exif.get(ExifTags.Base.Orientation))
    return Orientation()


def _encoding_of(image: Any) -> dict[str, Any]:
    """Collect the options that decide the file's size and look. None says who took it, when or where."""
    dpi = image.info.get("dpi")
    options: dict[str, Any] = {"dpi": dpi} if dpi and all(1 <= float(each) < 0xFFFF for each in dpi) else {}
    if image.format == "JPEG":
        options["progressive"] = "progressive" in image.info
        if image.mode != "CMYK":
            tables = [image.quantization[number] for number in sorted(image.quantization)]
            options |= {"qtables": tables, "subsampling": JpegImagePlugin.get_sampling(image)}
    elif image.format == "TIFF":
        compression = image.info.get("compression")
        options["compression"] = compression if compression in _TIFF_COMPRESSIONS else "tiff_adobe_deflate"
        if image.tag_v2.get(ExifTags.Base.Predictor) == 2 and image.mode != "P":
            options["tiffinfo"] = {ExifTags.Base.Predictor: 2}
    elif image.format == "PNG":
        options["pnginfo"] = _colour_chunks(image.info)
    return options


def _colour_chunks(info: dict[str, Any]) -> Any:
    """Rebuild the chunks with which a PNG can describe its colours in place of a profile."""
    from PIL.PngImagePlugin import PngInfo

    chunks = PngInfo()
    for chunk, key in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
        if isinstance(info.get(key), float | tuple):
            chunks.add(chunk, np.round(np.multiply(info[key], 100_000)).astype(">u4").tobytes())
    if isinstance(info.get("srgb"), int):
        chunks.add(b"sRGB", bytes([info["srgb"]]))
    return chunks
