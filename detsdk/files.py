"""Reads and writes files so that nothing is misread, overwritten or left half written."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from detsdk.errors import DetsdkError, OutputError

PathLike: TypeAlias = str | os.PathLike[str]


def read_text(path: Path, failure: type[DetsdkError]) -> str:
    """Read UTF-8 text, with or without a BOM and with any line ending."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise failure(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except OSError as error:
        raise failure(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def beside(path: Path, suffix: str) -> Path:
    """`path` with `suffix`, which is in upper case only if that is the one that exists."""
    lower, upper = path.with_suffix(suffix), path.with_suffix(suffix.upper())
    return upper if upper.exists() and not lower.exists() else lower


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cache_folder() -> Path:
    """Where downloads and compiled engines are kept: $DETSDK_CACHE, or the user's cache."""
    import pooch

    return Path(os.environ.get("DETSDK_CACHE") or pooch.os_cache("detsdk"))


def refuse_to_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    """Fail if `output` is one of `inputs`, under any spelling or link."""
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise OutputError(f"Writing {output} would overwrite an input. Choose another destination.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which becomes `path` only if the block succeeds."""
    scratch = path.parent / f".{uuid.uuid4().hex[:12]}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}. Choose another destination.") from error


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)
