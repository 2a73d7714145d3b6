"""Tells a video file that was cut short, which a decoder takes for one that simply ends."""

import struct
from pathlib import Path
from typing import BinaryIO

_MATROSKA = b"\x1a\x45\xdf\xa3"


def is_cut_short(path: Path) -> bool:
    """Whether a top-level part of an MP4, MOV, AVI, Matroska or WebM file runs past the file's end."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        start = stream.read(8)
        position = 0
        while position + 16 <= size:
            stream.seek(position)
            if not (length := _part_length(stream, start)):
                return False
            position += length
    return position > size


def _part_length(stream: BinaryIO, start: bytes) -> int | None:
    """With its header. None if it is open-ended, as while recording, or not a part at all."""
    head = stream.read(16)
    if start[4:] == b"ftyp" and head[4:8].isalpha():
        short, _, long = struct.unpack(">I4sQ", head)
        return long if short == 1 else short
    if start[:4] == head[:4] == b"RIFF":
        (length,) = struct.unpack_from("<I", head, 4)
        return 8 + length if 0 < length < 0xFFFFFFFF else None
    if (
        start[:4] == _MATROSKA and head[0] >> 4 == 1 and head[4]
    ):  # a four-byte id, then a variable-length size
        width = 9 - head[4].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[4 : 4 + width]) & unknown
        return None if length == unknown else 4 + width + length
    return None
