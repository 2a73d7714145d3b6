"""Reads the metadata in an MNN file."""

import re
import struct
from pathlib import Path

from detsdk.errors import ModelFileError
from detsdk.formats.identity import BLANK_CHECKSUM
from detsdk.formats.spec_file import spec_inside
from detsdk.spec import METADATA_KEY, ModelSpec

BIZ_CODE_KEY = "bizCode"
_CHECKSUM_LINE = re.compile(r"detsdk-sha256:.{64}\n")
_CONVOLUTION, _FLOAT16_KERNEL = 9, 3  # values of OpParameter and of IDSTQuan.type


def biz_code(spec_json: str) -> str:
    """The `bizCode` to convert with: a line for the checksum, then the spec."""
    return f"{BLANK_CHECKSUM.partition('/')[0]}\n{spec_json}"


def read(path: Path) -> tuple[None, ModelSpec | None]:
    return None, spec_inside(read_metadata(path))


def read_metadata(path: Path) -> dict[str, str]:
    """`bizCode` and whatever the converter copied from ONNX, which MNN's Session API does not expose."""
    data = path.read_bytes()
    try:
        metadata = _Flatbuffer(data).metadata()
    except (struct.error, ValueError) as error:
        raise ModelFileError(f"{path} is truncated, damaged or not an MNN model. Copy it again.") from error
    if match := _CHECKSUM_LINE.match(metadata[BIZ_CODE_KEY]):
        metadata[METADATA_KEY] = metadata.pop(BIZ_CODE_KEY)[match.end() :]
    return metadata


def stored_precision(path: Path) -> str:
    """Of a file that MNN has loaded, and so has verified."""
    return _Flatbuffer(path.read_bytes()).precision()


class _Flatbuffer:
    """Just enough of MNN's schema: Net.bizCode, the attributes in Net.extraInfo, and how kernels are stored."""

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

    def precision(self) -> str:
        operators = self._field(self._follow(0), 3)
        for index in range(self._u32(operators)):
            operator = self._follow(operators + 4 + 4 * index)
            if self._byte(operator, 1) == _CONVOLUTION and (
                packed := self._field(self._field(operator, 2), 3)
            ):
                return "fp16" if self._byte(packed, 2) == _FLOAT16_KERNEL else "int8"
        return "fp32"

    def _u32(self, position: int) -> int:
        return struct.unpack_from("<I", self._data, position)[0]

    def _follow(self, position: int) -> int:
        return position + self._u32(position)

    def _slot(self, table: int, slot: int) -> int:
        """Where a field is, or 0 if it or its table is absent."""
        if not table:
            return 0
        vtable = table - struct.unpack_from("<i", self._data, table)[0]
        entry = 4 + 2 * slot
        if entry >= struct.unpack_from("<H", self._data, vtable)[0]:
            return 0
        (offset,) = struct.unpack_from("<H", self._data, vtable + entry)
        return table + offset if offset else 0

    def _field(self, table: int, slot: int) -> int:
        position = self._slot(table, slot)
        return position and self._follow(position)

    def _byte(self, table: int, slot: int) -> int:
        position = self._slot(table, slot)
        return position and self._data[position]

    def _string(self, position: int) -> str:
        return self._data[position + 4 : position + 4 + self._u32(position)].decode() if position else ""
