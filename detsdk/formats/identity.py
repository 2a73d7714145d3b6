"""A model's identity: which files it is made of, and one digest of them all."""

import hashlib
from pathlib import Path

from detsdk.files import beside, sha256_of

_WEIGHTS_SUFFIXES = {".param": ".bin", ".prototxt": ".caffemodel", ".tnnproto": ".tnnmodel"}


def model_files(path: Path) -> list[Path]:
    """Every file that decides what the network computes, in an order that renaming the model keeps."""
    suffix = path.suffix.lower()
    if path.is_dir():
        inside = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
        return [path / file for file in sorted(inside, key=Path.as_posix) if not file.name.startswith(".")]
    if suffix == ".onnx" and b"location" in path.read_bytes():  # or else it need not be parsed
        from detsdk.formats.onnx_file import external_files

        return [path, *sorted(external_files(path), key=Path.as_posix)]
    return [path, beside(path, _WEIGHTS_SUFFIXES[suffix])] if suffix in _WEIGHTS_SUFFIXES else [path]


def model_digest(path: Path) -> str:
    """The SHA-256 of a model's one file, or of the digests of its several."""
    first, *more = map(sha256_of, model_files(path))
    return hashlib.sha256("".join([first, *more]).encode()).hexdigest() if more else first
