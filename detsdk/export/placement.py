"""Moves a verified export into its folder: all of it or none, and over nothing but an earlier export."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from detsdk.errors import OutputError
from detsdk.files import refuse_to_overwrite
from detsdk.spec import spec_path

_EXPORT_MARK = b'"check": {"source"'
"""Only the spec of an export holds this, whether it is inside the model or beside it."""


def place(staged_model: Path, destination: Path, inputs: Sequence[Path]) -> list[Path]:
    """Move all that is beside `staged_model` into `destination`, and return the new paths."""
    names = sorted(path.name for path in staged_model.parent.iterdir())
    model = destination / staged_model.name
    # A spec saved for the model being replaced would no longer be true.
    in_the_way = [path for name in {*names, spec_path(model).name} if (path := destination / name).exists()]
    for path in in_the_way:
        refuse_to_overwrite(
            path, [*inputs, *(parent for item in inputs for parent in item.resolve().parents)]
        )
    if in_the_way and not (_is_marked(model) or _is_marked(spec_path(model))):
        raise OutputError(
            f"{min(in_the_way)} exists and detsdk did not export it. Move it, or choose another folder."
        )
    try:
        destination.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".detsdk-", dir=destination) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            shutil.copytree(
                staged_model.parent, new
            )  # onto the destination's file system, where renaming is atomic
            old.mkdir()
            _rename_all(
                [(path, old / path.name) for path in in_the_way]
                + [(new / name, destination / name) for name in names]
            )
    except OSError as error:
        raise OutputError(f"Cannot write to {destination}: {error}. Choose another folder.") from error
    return [destination / name for name in names]


def _rename_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for origin, goal in moves:
            origin.replace(goal)
            done.append((goal, origin))
    except BaseException:
        for goal, origin in reversed(done):
            goal.replace(origin)
        raise


def _is_marked(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else [path]
    return any(file.is_file() and _EXPORT_MARK in file.read_bytes() for file in files)
