"""Reads the metadata in an MNN file, and keeps the file's own checksum inside it."""

import hashlib
import re
import struct
from pathlib import Path

from detsdk.errors import ModelFileError
from detsdk.spec import METADATA_KEY

BIZ_CODE_KEY = "bizCode"
_SEAL = re.compile(rb"detsdk-sha256:([0-9a-f]{64})\n")
_BLANK_DIGEST = b"0" * 64


def unsealed_biz_code(spec_json: str) -> str:
    """The `bizCode` to convert with: room for the checksum, then the spec."""
    return f"detsdk-sha256:{_BLANK_DIGEST.decode()}\n{spec_json}"


def seal(data: bytes) -> bytes:
    """Fill in the checksum, which covers the whole file with the checksum itself blank."""
    match = _SEAL.search(data)
    assert match is not None
    before, after = data[: match.start(1)], data[match.end(1) :]
    return before + hashlib.sha256(before + _BLANK_DIGEST + after).hexdigest().encode() + after


def read_metadata(path: Path) -> dict[str, str]:
    """`bizCode` and whatever the converter copied from ONNX, which MNN's Session API does not expose."""
    data = path.read_bytes()
    try:
        metadata = _Flatbuffer(data).metadata()
    except (struct.error, ValueError) as error:
        raise ModelFileError(f"{path} is truncated, damaged or not an MNN model. Copy it again.") from error
    if match := _SEAL.match(metadata[BIZ_CODE_KEY].encode()):
        if seal(data) != data:
            raise ModelFileError(f"{path} fails its checksum: it is truncated or altered. Export it again.")
        metadata[METADATA_KEY] = metadata.pop(BIZ_CODE_KEY)[match.end() :]
    return metadata


class _Flatbuffer:
    """Just enough of MNN's schema: Net.bizCode, and Net.extraInfo.buffer, a nested table of attributes."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def metadata(self) -> dict[str, str]:
        net = self._follow(0)
        found = {BIZ_CODE_KEY: self._string(self._field(net, 0))}
        extra = self._field(self._field(net, 2), 0)
        if extra and self._u32(extra) and (attributes := self._field(self._follow(extra + 4), 3)):
            for index in range(self._u32(attributes)):
                attribute = self._follow(attributes + 4 + 4 * index)
                found[self._string(self._field(attribute, 3))] = self._string(self._field(attribute, 0))
        return found

    def _u32(self, position: int) -> int:
        return struct.unpack_from("<I", self._data, position)[0]

    def _follow(self, position: int) -> int:
        return position + self._u32(position)

    def _field(self, table: int, slot: int) -> int:
        """Where a reference field points, or 0 if it or its table is absent."""
        if not table:
            return 0
        vtable = table - struct.unpack_from("<i", self._data, table)[0]
        entry = 4 + 2 * slot
        if entry >= struct.unpack_from("<H", self._data, vtable)[0]:
            return 0
        (offset,) = struct.unpack_from("<H", self._data, vtable + entry)
        return self._follow(table + offset) if offset else 0

    def _string(self, position: int) -> str:
        return self._data[position + 4 : position + 4 + self._u32(position)].decode() if position else ""
