"""A target is one module with a `TARGET`, and one entry here."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from detsdk.errors import OptionError
from detsdk.extras import EXTRAS, require, require_extras
from detsdk.spec import ModelSpec

if TYPE_CHECKING:
    import onnx_ir as ir

TARGETS = ("onnx", "ncnn", "mnn", "nnie", "tnn", "tensorrt", "coreml", "torchscript")


@dataclass(frozen=True)
class Job:
    graph: "ir.Model"
    """The writer's own copy, cut at the heads, with shapes inferred at `spec.size`. See `add_layout`."""
    spec: ModelSpec
    """What the result must be, with its stored check."""
    folder: Path
    """Empty and temporary. All that is left in it is moved to `destination` once verified."""
    stem: str
    """Every name in `folder` must start with this, so that exports can share a destination."""
    destination: Path
    calibration: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Written:
    path: Path
    """The file that Detector.from_file loads."""
    notes: tuple[str, ...] = ()
    """What the user should know or run next."""
    facts: dict[str, object] = field(default_factory=dict)
    """Further measurements for the report."""


@dataclass(frozen=True)
class Target:
    write: Callable[[Job], Written]
    layouts: tuple[str, ...]
    """The first is the default."""
    precisions: tuple[str, ...] = ("fp32",)
    """The first is the default."""
    fixed_size: bool = False
    calibrated: tuple[str, ...] = ()
    """The precisions that use calibration images."""
    stores_float: bool = False
    """Set if the files hold float32 at every precision, because a later tool quantises them."""


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise OptionError(f"There is no target {name!r}. Choose one of: {', '.join(TARGETS)}.")
    # A target that needs packages of its own has an extra of its name.
    extras = ["export", name] if name in EXTRAS else ["export"]
    require_extras(f"Exporting for {name}", extras, pnnx=name == "ncnn")
    require("onnxscript", "export")
    return importlib.import_module(f"{__name__}.{name}").TARGET
