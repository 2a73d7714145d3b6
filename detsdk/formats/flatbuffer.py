"""Reads and edits a FlatBuffer without its schema's classes. Tables are positions, and fields go by their number.

An offset that leads outside the data raises one of DAMAGE.
"""

import struct
from typing import Any

import numpy as np

from detsdk.arrays import Array

DAMAGE = (struct.error, ValueError, IndexError)
_WIDEST_ALIGNMENT = 16  # that of LiteRT's buffers


class Flatbuffer:
    """The bytes of a FlatBuffer. `root` is the position of its first table."""

    def __init__(self, data: bytes | bytearray) -> None:
        self.data = data
        self.root = self.follow(0)

    def follow(self, position: int) -> int:
        """Give the position that the offset at `position` leads to."""
        return position + self._at(position, "<I")

    def slot(self, table: int, field: int) -> int:
        """Where a field is, or 0 if it or its table is absent."""
        if not table:
            return 0
        vtable, entry = table - self._at(table, "<i"), 4 + 2 * field
        offset = self._at(vtable + entry, "<H") if entry < self._at(vtable, "<H") else 0
        return table + offset if offset else 0

    def child(self, table: int, field: int) -> int:
        """Where a field's table, vector or string is, or 0."""
        position = self.slot(table, field)
        return position and self.follow(position)

    def number(self, table: int, field: int, form: str, default: int = 0) -> Any:
        """Read a scalar field, whose type `form` is in the notation of `struct`."""
        position = self.slot(table, field)
        return self._at(position, form) if position else default

    def numbers(self, table: int, field: int, dtype: str) -> Array:
        """A view of a vector, which can be written to if the data can."""
        vector = self.child(table, field)
        return np.frombuffer(self.data, dtype, vector and self._at(vector, "<I"), vector + 4)

    def tables(self, table: int, field: int) -> list[int]:
        """List the positions of the tables or strings in a vector."""
        offsets = self.numbers(table, field, "<u4")
        return (offsets + (self.child(table, field) + 4 + 4 * np.arange(len(offsets)))).tolist()

    def text(self, table: int, field: int) -> str:
        """Read a string field, which is empty if it is absent."""
        return self.numbers(table, field, "u1").tobytes().decode()

    def text_at(self, position: int) -> str:
        """Read the string at one of the positions that `tables` gives."""
        return self.data[position + 4 : position + 4 + self._at(position, "<I")].decode()

    def set_vector(self, table: int, field: int, values: Array) -> None:
        """Point a field that is present to a new vector."""
        padding = bytes(-(len(self.data) + 4) % _WIDEST_ALIGNMENT)
        self._append(table, field, padding, struct.pack("<I", len(values)) + values.tobytes())

    def set_table(self, table: int, field: int, vtable: bytes, content: bytes) -> None:
        """Point a field that is present to a new table, whose `content` starts with the length of its `vtable`."""
        self._append(table, field, bytes(-(len(self.data) + len(vtable)) % 4) + vtable, content)

    def _append(self, table: int, field: int, before: bytes, target: bytes) -> None:
        """Point a field to `target`. That goes at the end, since offsets lead only forwards."""
        assert isinstance(self.data, bytearray)
        self.data += before
        slot = self.slot(table, field)
        struct.pack_into("<I", self.data, slot, len(self.data) - slot)
        self.data += target

    def _at(self, position: int, form: str) -> Any:
        """Read one number at `position`."""
        if position < 0:  # struct would count from the end
            raise ValueError("an offset points before the start")
        return struct.unpack_from(form, self.data, position)[0]
