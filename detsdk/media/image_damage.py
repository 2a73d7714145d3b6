"""Finds damage in the middle of a PNG, a TIFF or an AVIF, which Pillow decodes into wrong pixels without an error."""

import io
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

from PIL import ExifTags, PngImagePlugin

from detsdk.extras import importing
from detsdk.media.jpeg import END_OF_IMAGE, decode_jpeg

_MOST_BYTES_A_PIXEL, _MOST_TILE_PADDING = 8, 1 << 24


def check_png(stream: IO[bytes]) -> None:
    """Raise `SyntaxError` if the checksum of any pixels is wrong. Pillow skips those as it decodes."""
    position = stream.tell()
    stream.seek(0)
    try:
        PngImagePlugin.PngImageFile(stream).verify()
    except (OSError, SyntaxError) as error:
        if re.search("IDAT|fdAT", str(error)):  # viewers forgive the other chunks, and a missing end
            raise
    stream.seek(position)


def check_tiff(image: Any, stream: IO[bytes]) -> None:
    """Raise `ValueError` or `zlib.error` if the current page is damaged in a way that libtiff passes over."""
    compression = image.info.get("compression")
    if compression not in ("jpeg", "tiff_adobe_deflate", "tiff_deflate"):
        return
    budget = _MOST_BYTES_A_PIXEL * image.width * image.height + _MOST_TILE_PADDING
    tables = image.tag_v2.get(ExifTags.Base.JPEGTables, b"").removesuffix(END_OF_IMAGE)
    for strip in _strips_of(image, stream):
        if compression == "jpeg":
            pixels = decode_jpeg(tables + strip[2:] if tables else strip)  # each begins with the same marker
            budget -= 0 if pixels is None else pixels.size
        else:
            inflater = zlib.decompressobj()
            budget -= len(inflater.decompress(strip, budget))
            if budget > 0 and not inflater.eof:
                raise ValueError("a strip is incomplete")
        if budget <= 0:
            return


def check_avif(data: bytes, max_pixels: int, *, with_animation: bool) -> None:
    """Raise `ValueError` if a tile of AV1 does not end as it must. dav1d looks at that only when FFmpeg asks it to."""
    with importing("av"):
        import av
    try:
        container = av.open(io.BytesIO(data), "r", metadata_errors="replace")
    except av.FFmpegError:  # it lacks some rare kinds, such as layered pictures
        return
    with container:
        streams = [stream for stream in container.streams.video if with_animation or stream.frames <= 1]
        streams = [stream for stream in streams if stream.codec_context and stream.codec.name == "libdav1d"]
        for stream in streams:
            stream.codec_context.options = {"strict": "strict", "max_pixels": str(max_pixels)}
            stream.codec_context.thread_count = 1  # with more, an error in the last frames is lost
        try:
            for _ in container.decode(streams) if streams else ():
                pass
        except av.FFmpegError as error:
            raise ValueError("its pixel data does not end where it should") from error


def _strips_of(image: Any, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the bytes of each strip or tile of a TIFF page. An empty one stands for blank pixels."""
    tags, names = image.tag_v2, ExifTags.Base
    offsets = tags.get(names.TileOffsets) or tags.get(names.StripOffsets, ())
    sizes = tags.get(names.TileByteCounts) or tags.get(names.StripByteCounts, ())
    end = stream.seek(0, io.SEEK_END)
    for offset, size in dict(zip(offsets, sizes, strict=False)).items():
        if size:
            stream.seek(offset)
            yield stream.read(min(size, end))
