"""ModelSpec: everything that turns a model's tensors into boxes, as versioned JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeAlias

from detsdk.arrays import Size
from detsdk.errors import ModelFileError

FORMAT = 2
METADATA_KEY = "detsdk"
DEFAULT_LONG_SIDE = 640
MAX_CANVAS_SIDE = 8192

Anchors: TypeAlias = tuple[tuple[tuple[float, float], ...], ...]
"""Per stride and per anchor, a width and a height in canvas pixels."""

PER_STRIDE_LAYOUTS = ("planes", "rows", "cells")
RAW_LAYOUTS = (*PER_STRIDE_LAYOUTS, "stacked")
_CHOICES = {
    "family": ("yolov5", "yolov8"),
    "layout": (*RAW_LAYOUTS, "decoded", "columns"),
    "activation": ("logits", "sigmoid", "sigmoid_except_landmarks"),
    "channel_order": ("rgb", "bgr"),
    "pixel_max": (1, 255),
    "channels": (1, 3),
    "precision": ("fp32", "fp16", "bf16", "int8", "int16"),
}


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """What a model takes and gives. docs/spec.md describes each field."""

    family: str = "yolov5"
    names: tuple[str, ...]
    landmarks: int
    strides: tuple[int, ...]
    anchors: Anchors | None
    layout: str
    activation: str = "logits"
    outputs: tuple[str, ...]
    size: Size | None = None
    long_side: int = DEFAULT_LONG_SIDE
    channel_order: str = "rgb"
    pixel_max: int = 1
    channels: int = 3
    precision: str = "fp32"
    sha256: str | None = None
    checksum: str | None = None
    check: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    sources: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Where each fact came from. It describes one load, so it is not stored."""

    @property
    def values_per_anchor(self) -> int:
        return 5 + 2 * self.landmarks + len(self.names)

    @property
    def alignment(self) -> int:
        """What a canvas's sides must be multiples of. A backbone reaches 32 even if no head is there."""
        return max(*self.strides, 32)

    def to_dict(self) -> dict[str, Any]:
        stored = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "sources"}
        return {"format": FORMAT, **stored}

    def to_json(self) -> str:
        """ASCII JSON with one field a line."""
        lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in self.to_dict().items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def to_metadata(self) -> dict[str, str]:
        """`stride` and `names` are there for loaders that were written for upstream's export."""
        names = repr(dict(enumerate(self.names)))
        return {METADATA_KEY: self.to_json(), "stride": str(self.alignment), "names": names}

    @classmethod
    def from_json(cls, text: str, origin: str) -> "ModelSpec":
        """Parse and validate a stored spec. `origin` says where it was found."""
        try:
            stored = json.loads(text)
            if not isinstance(stored, dict) or not _is_whole(stored.get("format"), 1):
                raise ValueError("it has no format number")
            if stored.pop("format") > FORMAT:
                raise ModelFileError(f"The {origin} was written by a newer detsdk. Upgrade detsdk.")
            known = {item.name: item for item in fields(cls) if item.name != "sources"}
            if unknown := stored.keys() - known.keys():
                raise ValueError(f"unknown field {min(unknown)!r}")
            for name, item in known.items():
                if item.default is MISSING and name not in stored:
                    raise ValueError(f"{name!r} is missing")
            spec = cls(
                **{name: _as_tuples(value) for name, value in stored.items()},
                sources=dict.fromkeys(known, origin),
            )
            if fault := spec.fault():
                raise ValueError(fault)
        except (ValueError, RecursionError) as error:
            raise ModelFileError(f"The {origin} is damaged: {error}. Mend it, or export again.") from error
        return spec

    def fault(self) -> str | None:
        """The first reason why these facts cannot describe a model."""
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                return f"{name!r} must be one of {choices}"
        for name in ("names", "outputs"):
            if not _is_tuple_of(getattr(self, name), lambda item: isinstance(item, str)):
                return f"{name!r} must be a list of strings"
        if not _is_whole(self.landmarks, 0):
            return "'landmarks' must be a count"
        if not _is_tuple_of(self.strides, _is_side) or list(self.strides) != sorted(set(self.strides)):
            return "'strides' must be whole numbers in rising order"
        if not _is_side(self.long_side):
            return f"'long_side' must be from 1 to {MAX_CANVAS_SIDE}"
        if self.size is not None and not (_is_tuple_of(self.size, _is_side) and len(self.size) == 2):
            return f"'size' must be null, or a width and a height from 1 to {MAX_CANVAS_SIDE}"
        digests = (self.sha256, self.checksum)
        if not all(isinstance(item, str | None) for item in digests) or not isinstance(
            self.check, Mapping | None
        ):
            return "'sha256' and 'checksum' must be strings, and 'check' an object"
        if len(self.outputs) != (len(self.strides) if self.layout in PER_STRIDE_LAYOUTS else 1):
            return f"{len(self.outputs)} outputs do not suit the {self.layout} layout"
        if self.anchors is None:
            return "raw heads need 'anchors'" if self.layout in RAW_LAYOUTS else None
        well_formed = _is_tuple_of(self.anchors, lambda level: _is_tuple_of(level, _is_anchor))
        if not well_formed or len(self.anchors) != len(self.strides) or len(set(map(len, self.anchors))) > 1:
            return "'anchors' must hold the same number of positive [width, height] pairs for each stride"
        return None


def spec_path(model: Path) -> Path:
    """Where the spec of a model that cannot hold its own is kept."""
    return model.with_name(f"{model.name}.spec.json")


def head_names(strides: tuple[int, ...]) -> tuple[str, ...]:
    """The names that detsdk gives to per-stride outputs."""
    return tuple(f"det_stride_{stride}" for stride in strides)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _is_tuple_of(value: Any, accepts: Any) -> bool:
    return isinstance(value, tuple) and len(value) > 0 and all(map(accepts, value))


def _is_whole(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def _is_side(value: Any) -> bool:
    return _is_whole(value, 1) and value <= MAX_CANVAS_SIDE


def _is_anchor(pair: Any) -> bool:
    return (
        _is_tuple_of(pair, lambda side: type(side) in (int, float) and 0 < side < math.inf) and len(pair) == 2
    )
