"""Opens the two containers that torch.save writes, and gives their tensors as NumPy arrays."""

import io
import math
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from detsdk.arrays import Floats
from detsdk.errors import ModelFileError, UnsupportedModelError
from detsdk.formats.checkpoint.inert_pickle import Record, load_inert

MAX_BYTES = 4 << 30
# Weights hardly compress, so a large archive that unpacks to many times its size is not a model.
_MAX_EXPANSION = 20
_ALWAYS_ALLOWED_BYTES = 64 << 20
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "Half": "<f2", "Float": "<f4", "Double": "<f8", "BFloat16": "<u2", "Long": "<i8", "Int": "<i4",
    "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "u1",
}  # fmt: skip


class Archive:
    """`root` is the saved object, with a `Record` wherever PyTorch would have built something."""

    def __init__(self, path: Path, scripted: bool = False) -> None:
        """With `scripted`, TorchScript is opened too, and `read_entry` gives its other files."""
        self._path = path
        self._scripted = scripted
        self._kinds: dict[str, str] = {}
        size = path.stat().st_size
        self.byte_budget = min(MAX_BYTES, max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * size))
        self._check_size(size)
        stream = io.BytesIO(path.read_bytes())
        self._read_storage: Callable[[str], bytes]
        self.root = self._open_zip(stream) if stream.getvalue()[:2] == b"PK" else self._open_legacy(stream)

    def tensor(self, record: Record) -> Floats:
        while record.name.rpartition(".")[2].startswith("_rebuild_parameter"):
            record = record.arguments[0]
        key, offset, shape, strides = record.arguments[:4]
        kind = self._kinds[key]
        storage = np.frombuffer(self._read_storage(key), _STORAGE_TYPES[kind])
        if len(shape) > 8 or not all(type(item) is int and item >= 0 for item in (offset, *shape, *strides)):
            raise ValueError("a tensor has an impossible shape")
        last = offset + sum((side - 1) * step for side, step in zip(shape, strides, strict=True))
        if not 0 < math.prod(shape) <= len(storage) or last >= len(storage):
            raise ValueError(f"a tensor of size {shape} does not fit the {len(storage)} values stored for it")
        steps = [step * storage.itemsize for step in strides]
        values = np.lib.stride_tricks.as_strided(storage[offset:], shape, steps, writeable=False)
        if kind == "BFloat16":  # the top half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        if not np.isfinite(values).all():
            raise ValueError("its weights hold NaN or infinity, so training diverged")
        return values.astype(np.float32, order="C")

    def _resolve(self, reference: tuple[Any, ...]) -> Any:
        if reference[0] == "module":  # the old container stores each class with its source
            return reference[1]
        _, kind, key, *_ = reference
        if not isinstance(key, str):
            raise ValueError("a storage has no name")
        self._kinds[key] = kind.name.removeprefix("torch.").removeprefix("cuda.").removesuffix("Storage")
        return key

    def _check_size(self, size: int) -> None:
        if size > self.byte_budget:
            raise ModelFileError(
                f"{self._path.name} unpacks to {size:,} bytes, over the limit of {self.byte_budget:,} "
                "for a file of its size. It is too large to be a YOLOv5 checkpoint."
            )

    def _open_zip(self, stream: io.BytesIO) -> Any:
        archive = zipfile.ZipFile(stream)
        self._check_size(sum(entry.file_size for entry in archive.infolist()))
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}

        def read(name: str) -> bytes:
            with archive.open(entries[name]) as entry:  # bounded, in case the stated size is a lie
                return entry.read(entries[name].file_size)

        self.read_entry = read
        if "constants.pkl" in entries and not self._scripted:
            raise UnsupportedModelError(
                f"{self._path.name} is TorchScript, which holds code. Use the training checkpoint (best.pt)."
            )
        if "byteorder" in entries and read("byteorder") != b"little":
            raise ValueError("it was saved on a big-endian machine")
        self._read_storage = lambda key: read(f"data/{key}")
        return load_inert(io.BytesIO(read("data.pkl")), self._resolve)

    def _open_legacy(self, stream: io.BytesIO) -> Any:
        """Five pickles (magic, version, platform, object, storage keys), then each storage with its length."""
        if load_inert(stream, self._resolve) != _LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        *_, root, keys = (load_inert(stream, self._resolve) for _ in range(4))
        storages = {}
        for key in filter(lambda key: isinstance(key, str), keys):
            (count,) = struct.unpack("<Q", stream.read(8))
            storages[key] = stream.read(count * np.dtype(_STORAGE_TYPES[self._kinds[key]]).itemsize)
        self._read_storage = storages.__getitem__
        return root
