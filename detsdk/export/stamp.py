"""Puts into a written export's spec what only the finished file can tell: its own outputs and its checksum."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from detsdk.backends import open_backend
from detsdk.backends.base import RunOptions
from detsdk.formats.identity import model_files, seal
from detsdk.identify import Given, adopt, embedded_spec, stored_spec
from detsdk.runner import Runner
from detsdk.spec import ModelSpec, spec_path


def with_room(check: dict[str, Any]) -> dict[str, Any]:
    """A spec inside a binary file cannot grow, so this keeps room for values that take more digits."""
    return check | {"room": " " * (len(json.dumps(check)) // 2)}


def open_unsealed(path: Path) -> Runner:
    """A model that has just been written, whose checksum is still blank."""
    spec = stored_spec(path)
    backend = open_backend(
        path, RunOptions(1, precision="bf16" if spec and spec.precision == "bf16" else "fp32")
    )
    spec = spec or embedded_spec(path, backend)
    assert spec is not None
    return Runner(path, backend, adopt(spec, backend, Given()))


def stamp(path: Path, spec: ModelSpec, check: Mapping[str, Any] | None) -> None:
    """`spec` is the one that the model at `path` holds now. `check` replaces its own."""
    old = spec.to_json().encode()
    holder = spec_path(path)
    if not holder.exists():
        holder = next(file for file in model_files(path) if old in file.read_bytes())
    if check is not None:
        new = replace(spec, check=check).to_json().encode()
        assert len(new) <= len(old)
        holder.write_bytes(
            new if holder == spec_path(path) else holder.read_bytes().replace(old, new.ljust(len(old)))
        )
    seal(path, holder)
