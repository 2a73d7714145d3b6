"""Brings every kind of image that users hold to one form: upright 8-bit BGR."""

import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import imagesize
import numpy as np

from detsdk.arrays import Array
from detsdk.errors import ImageError
from detsdk.files import PathLike
from detsdk.outputs import write_bytes

ImageLike: TypeAlias = Array | PathLike | bytes | Any
"""An array, a path, encoded bytes or a Pillow image."""

MAX_PIXELS = 250_000_000
IMAGE_SUFFIXES = frozenset(
    {".heic", ".heif"}  # OpenCV cannot decode these, but a folder of them must say so
    | {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".jp2"}
    | {".pbm", ".pgm", ".ppm"}
)
_HEADER_BYTES = 4096


def load_image(image: ImageLike) -> Array:
    """An (H, W, 3) uint8 BGR array. One that is already in that form is returned as it is."""
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if isinstance(image, str | os.PathLike):
        try:
            with Path(image).open("rb") as stream:
                return _from_encoded(stream, os.fspath(image))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ImageError(
                f"Cannot read {os.fspath(image)}: {reason}. Give the path of an image."
            ) from error
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_image(bytes(image), "The data")
    pillow = sys.modules.get("PIL.Image")
    if pillow is not None and isinstance(image, pillow.Image):
        return _from_pillow(image)
    hint = " cv2.imread returns None when it fails: pass the path instead." if image is None else ""
    given = "None" if image is None else type(image).__name__
    raise ImageError(f"An image must be a uint8 array, a Pillow image, a path or bytes, not {given}.{hint}")


def decode_image(data: bytes, name: str) -> Array:
    """Like `load_image` for encoded bytes, with the name that an error should use."""
    return _from_encoded(io.BytesIO(data), name)


def save_image(path: PathLike, image: Array) -> None:
    """Write in the format that the suffix names."""
    path = Path(path)
    try:
        written, data = cv2.imencode(path.suffix.lower(), image)
    except cv2.error:
        written = False
    if not written:
        raise ImageError(f"Cannot encode {path.name}. Use a suffix such as .jpg or .png.")
    write_bytes(path, data.tobytes())


def walk_images(folder: Path) -> Iterator[Path]:
    """The images below `folder` in name order. Hidden files, such as macOS's `._` twins, are left out."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # links can form a loop
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in IMAGE_SUFFIXES:
                yield Path(parent, name)


def list_images(folder: PathLike) -> list[Path]:
    """Like `walk_images`, but a folder without any is an error. One file stands for itself."""
    found = [Path(folder)] if Path(folder).is_file() else list(walk_images(Path(folder)))
    if not found:
        raise ImageError(f"There are no images in {folder}. Give a folder of JPEG or PNG files.")
    return found


def _check_size(width: int, height: int, subject: str) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError(
            f"{subject} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Shrink or split it."
        )
    if width * height == 0:
        raise ImageError(f"{subject} is empty ({width}x{height}). Check the crop that made it.")


def _from_array(image: Array) -> Array:
    if image.dtype != np.uint8:
        raise ImageError(f"The image's dtype is {image.dtype}. Convert it to uint8, from 0 to 255.")
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ImageError(
            f"The image's shape is {image.shape}. Give (height, width) or (height, width, 1, 3 or 4 channels)."
        )
    _check_size(image.shape[1], image.shape[0], "The image")
    if image.shape[2:] == (3,):
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGRA2BGR if image.shape[2:] == (4,) else cv2.COLOR_GRAY2BGR)


def _from_encoded(stream: io.BufferedIOBase, subject: str) -> Array:
    header = stream.read(_HEADER_BYTES)
    if not header:
        raise ImageError(f"{subject} is empty. Copy the image again.")
    stream.seek(0)
    width, height = imagesize.get(stream)
    if width < 0 or height < 0:
        raise ImageError(f"{subject} is not an image, or its header is damaged. Use JPEG, PNG, WebP or TIFF.")
    _check_size(width, height, subject)
    stream.seek(0)
    try:
        # Unlike imread, imdecode refuses a JPEG that was cut short.
        image = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise ImageError(
            f"{subject} cannot be decoded: it is truncated, damaged or of a format that OpenCV lacks. "
            "Copy it again, or save it as JPEG or PNG."
        )
    return _turn_avif_upright(image, header) if header[4:8] == b"ftyp" else image


def _turn_avif_upright(image: Array, header: bytes) -> Array:
    """OpenCV applies EXIF rotation but not AVIF's own: quarter turns anticlockwise, then a mirror."""
    if turn := re.search(rb"\0\0\0\x09irot(.)", header, re.DOTALL):
        image = np.rot90(image, turn[1][0] & 3)
    if mirror := re.search(rb"\0\0\0\x09imir(.)", header, re.DOTALL):
        image = np.flip(image, mirror[1][0] & 1)
    return np.ascontiguousarray(image)


def _from_pillow(image: Any) -> Array:
    from PIL import ImageOps

    _check_size(image.width, image.height, "The image")
    if image.mode in ("I", "F"):
        raise ImageError(f"The Pillow image's mode is {image.mode}, which has no known white. Use RGB or L.")
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # Pillow would clip these; OpenCV keeps the top byte
            return _from_array((np.asarray(upright) >> 8).astype(np.uint8))
        return cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)
    except (OSError, ValueError) as error:
        raise ImageError(f"The Pillow image cannot be decoded: {error}. Open a whole file.") from error
