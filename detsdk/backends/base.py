"""The seam between detsdk and a runtime: tensors in, tensors out."""

import logging
import platform
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np

from detsdk.arrays import Array, Size
from detsdk.errors import InferenceError, OptionError

log = logging.getLogger("detsdk")

CLOSED = "The model has been closed. Load it again."
_HALF_MACHINES = ("arm", "aarch", "riscv")


@dataclass(frozen=True)
class RunOptions:
    """How the caller wants a model to be run."""

    threads: int
    device: str = "cpu"
    precision: str = "fp32"
    """The arithmetic asked of the runtime, as opposed to what the file stores."""


@dataclass(frozen=True)
class Runtime:
    """What really runs a model."""

    name: str
    version: str
    device: str
    threads: int
    precision: str = "fp32"
    emulates: str | None = None
    """Set when this runtime stands in for another."""

    def __str__(self) -> str:
        actual = (
            f"{self.name} {self.version} ({self.device}, {self.threads} thread{'s' * (self.threads != 1)})"
        )
        if self.emulates is None:
            return actual
        estimate = "" if self.precision == "fp32" else f" {self.precision}, an estimate,"
        return f"{self.emulates}{estimate} emulated by {actual}"


@dataclass(frozen=True)
class InputInfo:
    """The shape and type of the image tensor that a model takes."""

    shape: tuple[int | None, ...]
    """None marks an axis that the file leaves free."""
    dtype: np.dtype
    channel_order: Literal["rgb", "bgr"] | None = None
    """Set where the runtime or the file itself settles it."""
    quantised: bool = False
    """Set where its bytes stand for 0 to 1, so that it takes the channel order that its family does."""
    reverses_channels: bool = False
    """Set where the backend reverses the last axis for its runtime. That is free for a reversed view."""

    @property
    def channels_last(self) -> bool:
        """True for (N, H, W, C), as opposed to (N, C, H, W)."""
        return self.shape[3] in (1, 3) and self.shape[1] not in (1, 3)

    @property
    def channels(self) -> int:
        """The number of colour channels, which is 3 if the file leaves it free."""
        return self.shape[3 if self.channels_last else 1] or 3

    @property
    def sides(self) -> tuple[int | None, int | None]:
        """The width and the height, each None if it is free."""
        height, width = self.shape[1:3] if self.channels_last else self.shape[2:4]
        return width, height

    @property
    def fixed_size(self) -> Size | None:
        """The width and the height, if the file fixes both."""
        width, height = self.sides
        return (width, height) if width and height else None


@dataclass(frozen=True)
class SparseRequest:
    """Asks for feature maps only at the cells where a few channels are high."""

    levels: tuple[tuple[str, ...], ...]
    """Groups of outputs that share a grid."""
    screen: int
    """Which output of each group has those channels."""
    channels: tuple[int, ...]
    depths: tuple[int, ...]
    """The channels of each output of a group."""
    channels_last: bool
    maps: tuple[str, ...] = ()
    """Further outputs, which are wanted whole, but only if some cell is high."""

    @property
    def is_one_wide_map(self) -> bool:
        """True if each level is one output, so wide that computing it costs more than picking its cells does."""
        return len(self.depths) == 1 and not self.channels_last and self.depths[0] >= 24 * len(self.channels)


SparseRun: TypeAlias = Callable[[Array, float], list[Any]]
"""From a batch of one, and the value that counts as high, to the `Cells` of each output, then each map or None."""


@runtime_checkable
class Quantising(Protocol):
    """A backend that emulates a chip's precision. Until it has seen typical inputs, it runs in float."""

    def calibrate(self, tensors: Iterable[Array]) -> None:
        """Measure the ranges of values on these inputs, and compute at the chip's precision from now on."""


class Backend(ABC):
    """One loaded model. It is safe to share between threads, and its results are the caller's to keep."""

    runtime: Runtime
    input: InputInfo
    output_names: tuple[str, ...]
    metadata: Mapping[str, str]
    batch = 1
    """How many pictures its sparse pass is best given at once. It then gives the outputs of each in turn."""
    splits_anywhere = False
    """Whether its sparse pass can end at tensors inside the graph."""
    _closed = False
    _sparse_runs: tuple[SparseRun, ...] = ()
    _sparse_requests: tuple[SparseRequest, ...] = ()
    """What each of those answers, so that runners which share the backend share them too."""

    @cached_property
    def computes_in_half(self) -> bool:
        """True if the tensors between layers are float16, and not only the weights. A backend may set it."""
        return self.runtime.precision == "fp16"

    @property
    def compiles_each_shape(self) -> bool:
        """True if a new shape of input takes as long as many runs, as it does on accelerators."""
        return self.runtime.device != "cpu"

    def run(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        """Run the model, and give the outputs called `names`, each with its batch axis."""
        if missing := [name for name in names if name not in self.output_names]:
            raise InferenceError(f"The model has no output {missing[0]!r}, only {list(self.output_names)}.")
        return self._run(self._checked(tensor), names)

    def sparse(self, request: SparseRequest) -> SparseRun | None:
        """Prepare a pass that computes only the cells that `request` asks for. None if that would be no faster."""
        if request not in self._sparse_requests:
            if (run := self._open_sparse(request)) is None:
                return None
            self._sparse_runs += (run,)  # kept here and not by the caller, so that closing frees it
            self._sparse_requests += (request,)
        return partial(self._run_sparse, self._sparse_requests.index(request))

    def _open_sparse(self, request: SparseRequest) -> SparseRun | None:
        """Open this runtime's sparse pass, which is given only checked tensors. See `backends.sparse`."""
        return None

    def _run_sparse(self, index: int, tensor: Array, cutoff: float) -> list[Any]:
        """Check `tensor`, and run the sparse pass that was opened at `index`."""
        runs = self._sparse_runs  # held, in case another thread closes the model
        tensor = self._checked(tensor)
        return runs[index](tensor, cutoff)

    def _checked(self, tensor: Array) -> Array:
        """Give `tensor` as the contiguous array that the runtime takes, or raise if it does not suit the model."""
        if self._closed:
            raise InferenceError(CLOSED)
        # Native runtimes answer a wrong tensor with garbage or a crash.
        if not _fits(tensor.shape, self.input.shape):
            raise InferenceError(f"The model takes the shape {self.input.shape}, not {tensor.shape}.")
        if tensor.dtype.kind != self.input.dtype.kind:
            raise InferenceError(f"The model takes {self.input.dtype}, not {tensor.dtype}.")
        return np.ascontiguousarray(
            tensor[..., ::-1] if self.input.reverses_channels else tensor, self.input.dtype
        )

    def scaling_bytes(self, gain: Array, offset: Array) -> "Backend":
        """Hand over to a backend that takes bytes and scales each channel so, if the device is faster at that."""
        return self

    def stored_precision(self) -> str:
        """Say which precision the file holds its weights in. It may read the file again."""
        return "fp32"

    def close(self) -> None:
        """Free the runtime's resources. Closing twice is harmless."""
        if not self._closed:
            self._closed, self._sparse_runs = True, ()
            self._release()

    @abstractmethod
    def _run(self, tensor: Array, names: Sequence[str]) -> list[Array]:
        """Run the model on a tensor that has been checked."""

    @abstractmethod
    def _release(self) -> None:
        """Free what the runtime holds. It is called once."""


@lru_cache(maxsize=64)
def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    """True if `shape` is `wanted`, in which None matches any positive side."""
    return len(shape) == len(wanted) and all(
        side > 0 and expected in (None, side) for side, expected in zip(shape, wanted, strict=True)
    )


def distinct_names(outputs: Sequence[tuple[str, int]]) -> tuple[str, ...]:
    """Name the outputs, each given as a name and a number. A name that several share gets the number after a #."""
    names = [name for name, _ in outputs]
    return tuple(name if names.count(name) == 1 else f"{name}#{number}" for name, number in outputs)


def check_precision(options: RunOptions, runtime: str, offered: Sequence[str] = ("fp32",)) -> None:
    """Raise unless the precision asked for is one that `runtime` offers."""
    if options.precision not in offered:
        raise OptionError(
            f"{runtime} cannot be told to run at {options.precision!r}. Choose {' or '.join(offered)}, "
            "or set the precision when exporting."
        )


def as_computed(options: RunOptions, runtime: str, offered: Sequence[str]) -> RunOptions:
    """Check the precision, and give the options that will really hold: fp16 becomes fp32 on a CPU that lacks it."""
    check_precision(options, runtime, offered)
    if options.precision != "fp16" or options.device != "cpu" or _has_half_arithmetic():
        return options
    log.warning(
        "%s has no float16 arithmetic for this CPU, so it computes in float32 here. It has on ARMv8.2 and later.",
        runtime,
    )
    return replace(options, precision="fp32")


def _has_half_arithmetic() -> bool:
    """True if this CPU can compute in float16."""
    machine = platform.machine().lower()
    if sys.platform == "linux" and machine.startswith(("arm", "aarch")):  # a Raspberry Pi 4 has none
        return "asimdhp" in Path("/proc/cpuinfo").read_text()
    return machine.startswith(_HALF_MACHINES)
